//! Limiting what a client may send before it has logged in. tungstenite buffers a whole message before the adapter sees
//! any of it, so an unauthenticated client could otherwise make it buffer a lot.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use crossdock_core::Transport;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A stream that fails after so many bytes have been read, unless the limit is lifted first.
pub(super) struct ReadLimit<S> {
    stream: S,
    left: Option<usize>,
}

impl<S> ReadLimit<S> {
    pub(super) fn new(stream: S, bytes: usize) -> Self {
        Self { stream, left: Some(bytes) }
    }

    pub(super) fn lift(&mut self) {
        self.left = None;
    }
}

impl<S: Transport> AsyncRead for ReadLimit<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.left == Some(0) {
            return Poll::Ready(Err(io::Error::other("too much was sent before logging in")));
        }
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        self.left = self.left.map(|left| left.saturating_sub(buf.filled().len() - before));
        Poll::Ready(Ok(()))
    }
}

impl<S: Transport> AsyncWrite for ReadLimit<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
