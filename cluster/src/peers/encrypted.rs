//! A stream that is encrypted with the keys of a finished Noise handshake.
//!
//! ```text
//! message: length u16, big-endian | ciphertext with its tag
//! ```

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use crossdock_core::Transport;
use snow::TransportState;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::{poll_read_buf, poll_write_buf};

const TAG_LEN: usize = 16;
const MAX_PLAIN_LEN: usize = u16::MAX as usize - TAG_LEN;

/// How much is encrypted before it is written without a flush.
const WRITE_BYTES: usize = 256 << 10;

const MIN_READ_BYTES: usize = 4 << 10;

pub(super) struct Encrypted {
    inner: Box<dyn Transport>,
    keys: TransportState,
    received: BytesMut,
    decrypted: BytesMut,
    unsent: BytesMut,
}

impl Encrypted {
    pub(super) fn new(inner: Box<dyn Transport>, keys: TransportState) -> Self {
        Self { inner, keys, received: BytesMut::new(), decrypted: BytesMut::new(), unsent: BytesMut::new() }
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            if ready!(poll_write_buf(Pin::new(&mut self.inner), cx, &mut self.unsent))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Encrypted {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while this.decrypted.is_empty() {
            let len = this.received.first_chunk().map_or(0, |&len| usize::from(u16::from_be_bytes(len)));
            if let Some(message) = this.received.get(2..2 + len) {
                this.decrypted.resize(len, 0);
                let plain_len = this.keys.read_message(message, &mut this.decrypted);
                this.decrypted.truncate(*plain_len.as_ref().unwrap_or(&0));
                plain_len.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error.to_string()))?;
                this.received.advance(2 + len);
                continue;
            }
            this.received.reserve((2 * len).max(MIN_READ_BYTES));
            if ready!(poll_read_buf(Pin::new(&mut this.inner), cx, &mut this.received))? == 0 {
                return Poll::Ready(if this.received.is_empty() {
                    Ok(())
                } else {
                    Err(io::ErrorKind::UnexpectedEof.into())
                });
            }
        }
        let len = this.decrypted.len().min(out.remaining());
        out.put_slice(&this.decrypted[..len]);
        this.decrypted.advance(len);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Encrypted {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        if this.unsent.len() >= WRITE_BYTES {
            ready!(this.poll_send(cx))?;
        }
        let plain = &bytes[..bytes.len().min(MAX_PLAIN_LEN)];
        this.unsent.extend_from_slice(&((plain.len() + TAG_LEN) as u16).to_be_bytes());
        let start = this.unsent.len();
        this.unsent.resize(start + plain.len() + TAG_LEN, 0);
        this.keys
            .write_message(plain, &mut this.unsent[start..])
            .map_err(|error| io::Error::other(error.to_string()))?;
        Poll::Ready(Ok(plain.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}
