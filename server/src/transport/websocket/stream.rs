//! A WebSocket's messages as the stream of bytes that adapters expect.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use crossdock_core::Transport;
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tokio_tungstenite::tungstenite::{Error, Message, Utf8Bytes};

use super::Framing;
use super::read_limit::ReadLimit;

/// The most bytes that one write takes. tungstenite's buffer stays as large as the most that it was ever given.
const WRITE_SIZE: usize = 64 << 10;

/// The head of a control frame from a client, with its mask.
const CONTROL_HEAD: usize = 6;

pub(crate) struct ByteStream<S> {
    socket: WebSocketStream<ReadLimit<S>>,
    framing: Framing,
    unread: Bytes,
    /// Reading waits for the pong, or a client that pings and never reads would pile them up.
    pong_pending: bool,
    /// Set once nothing more can be read, with the code to close with.
    ended: Option<CloseCode>,
    sent_close: bool,
    /// How much is left of a large frame, which goes out in fragments.
    frame_left: usize,
}

impl<S: Transport> ByteStream<S> {
    pub(super) fn new(socket: WebSocketStream<ReadLimit<S>>, framing: Framing) -> Self {
        Self {
            socket,
            framing,
            unread: Bytes::new(),
            pong_pending: false,
            ended: None,
            sent_close: false,
            frame_left: 0,
        }
    }

    /// Reads one message. An error ends the input like a close, so the adapter still handles what came before it.
    fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.pong_pending {
            let _ = ready!(self.socket.poll_flush_unpin(cx));
            self.pong_pending = false;
        }
        let message = ready!(self.socket.poll_next_unpin(cx));
        match &message {
            // A control frame may come between the fragments of a message, so it takes away only its own bytes.
            Some(Ok(Message::Ping(data) | Message::Pong(data))) => {
                self.socket.get_mut().discount(data.len() + CONTROL_HEAD)
            }
            Some(Ok(message)) if !message.is_empty() => {}
            _ => self.socket.get_mut().finish_message(),
        }
        match (message, self.framing) {
            (Some(Ok(Message::Binary(bytes))), _) => self.unread = bytes,
            (Some(Ok(Message::Text(text))), Framing::Frames(_)) => self.unread = text.into(),
            (Some(Ok(Message::Text(_))), Framing::Binary) => self.ended = Some(CloseCode::Unsupported),
            (Some(Ok(Message::Ping(_))), _) => self.pong_pending = true,
            (Some(Ok(Message::Pong(_) | Message::Frame(_))), _) => {}
            (Some(Ok(Message::Close(_))) | None, _) => {
                // Send the close reply that tungstenite has queued.
                let _ = self.socket.poll_flush_unpin(cx);
                self.ended = Some(CloseCode::Normal);
            }
            (Some(Err(error)), _) => {
                tracing::debug!(%error, "a WebSocket failed");
                self.ended = Some(match error {
                    Error::Capacity(_) => CloseCode::Size,
                    Error::Utf8(_) => CloseCode::Invalid,
                    _ => CloseCode::Protocol,
                });
            }
        }
        Poll::Ready(())
    }

    /// Queues a prefix of `bytes`, and returns its length. tungstenite accepts it even when the socket is full.
    /// If `bytes` end with the head of a frame, `following` is its body.
    fn queue(&mut self, bytes: &[u8], following: &[u8]) -> Result<usize, Error> {
        let Framing::Frames(frame_len) = self.framing else {
            let len = bytes.len().min(WRITE_SIZE);
            return self.socket.start_send_unpin(Message::Binary(Bytes::copy_from_slice(&bytes[..len]))).map(|()| len);
        };
        if self.frame_left > 0 {
            return self.queue_fragment(bytes, Data::Continue);
        }
        let mut start = 0;
        let mut end = frame_len(bytes);
        if end > bytes.len().min(WRITE_SIZE) {
            self.frame_left = end;
            let parts = bytes.get(..end).map_or([bytes, following], |whole| [whole, &[]]);
            let is_text = parts.iter().all(|part| str::from_utf8(part).is_ok());
            return self.queue_fragment(bytes, if is_text { Data::Text } else { Data::Binary });
        }
        let batch = Bytes::copy_from_slice(&bytes[..bytes.len().min(WRITE_SIZE)]);
        while start < end && end <= batch.len() {
            let text = Utf8Bytes::try_from(batch.slice(start..end));
            self.socket
                .start_send_unpin(text.map_or_else(|_| Message::Binary(batch.slice(start..end)), Message::Text))?;
            start = end;
            end = end + frame_len(&bytes[end..]);
        }
        Ok(start)
    }

    fn queue_fragment(&mut self, bytes: &[u8], kind: Data) -> Result<usize, Error> {
        let len = bytes.len().min(self.frame_left).min(WRITE_SIZE);
        self.frame_left -= len;
        let frame = Frame::message(Bytes::copy_from_slice(&bytes[..len]), OpCode::Data(kind), self.frame_left == 0);
        self.socket.start_send_unpin(Message::Frame(frame)).map(|()| len)
    }
}

impl<S: Transport> AsyncRead for ByteStream<S> {
    /// Takes all messages that have arrived, so that the adapter handles them as one batch.
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let room = buf.remaining();
        while buf.remaining() > 0 {
            if !self.unread.is_empty() {
                let len = self.unread.len().min(buf.remaining());
                buf.put_slice(&self.unread.split_to(len));
                if self.unread.is_empty() {
                    self.unread = Bytes::new();
                    self.socket.get_mut().finish_message();
                }
            } else if self.ended.is_some() && self.sent_close {
                self.socket.get_mut().finish_message();
                // Keep reading after the close. Unread input would make the kernel send a reset instead.
                return Pin::new(self.socket.get_mut()).poll_read(cx, buf);
            } else if self.ended.is_some() {
                break;
            } else if self.poll_message(cx).is_pending() {
                return if buf.remaining() < room { Poll::Ready(Ok(())) } else { Poll::Pending };
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: Transport> AsyncWrite for ByteStream<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let [bytes, following] = [0, 1].map(|index| slices.get(index).map_or(&[][..], |slice| slice));
        self.socket.get_mut().lift();
        ready!(self.socket.poll_flush_unpin(cx)).map_err(io::Error::other)?;
        Poll::Ready(self.queue(bytes, following).map_err(io::Error::other))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_flush_unpin(cx).map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.sent_close, true) {
            let close = CloseFrame { code: *self.ended.get_or_insert(CloseCode::Normal), reason: Utf8Bytes::default() };
            // This fails harmlessly if the client closed first and has had its reply.
            let _ = self.socket.start_send_unpin(Message::Close(Some(close)));
        }
        let _ = ready!(self.socket.poll_flush_unpin(cx));
        Pin::new(self.socket.get_mut()).poll_shutdown(cx)
    }
}
