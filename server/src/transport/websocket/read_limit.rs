//! Limiting what tungstenite reads, since it buffers a whole message before the adapter sees any of it. A client may
//! send little before it has logged in, and large messages count against the memory budget.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use crossdock_core::{Intake, MemoryBudget, StallWatch, Transport};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A stream that fails after so many bytes have been read, unless the limit is lifted first.
pub(super) struct ReadLimit<S> {
    stream: S,
    left: Option<usize>,
    budget: MemoryBudget,
    /// The bytes read since the adapter last had all that was whole.
    unfinished: usize,
    intake: Intake,
    watch: Option<Box<StallWatch>>,
}

impl<S> ReadLimit<S> {
    pub(super) fn new(stream: S, bytes: usize, budget: &MemoryBudget) -> Self {
        Self {
            stream,
            left: Some(bytes),
            budget: budget.clone(),
            unfinished: 0,
            intake: Intake::new(budget),
            watch: None,
        }
    }

    pub(super) fn lift(&mut self) {
        self.left = None;
    }

    /// Call it when the adapter has taken the whole of a message.
    pub(super) fn finish_message(&mut self) {
        (self.unfinished, self.watch) = (0, None);
        self.intake.hold(0);
    }

    pub(super) fn discount(&mut self, bytes: usize) {
        self.unfinished = self.unfinished.saturating_sub(bytes);
        self.intake.hold(self.unfinished);
    }

    fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.intake.held() > 0 {
            let progress = self.unfinished as u64;
            let held = if self.intake.is_waiting() { 0 } else { self.unfinished };
            let watch = self.watch.get_or_insert_with(|| Box::new(StallWatch::new(progress)));
            if watch.poll_due(cx).is_ready() && watch.must_close(&self.budget, held, progress) {
                tracing::warn!(held, "closing a stalled WebSocket, since the broker is short of memory");
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
        }
        self.intake.poll_room(cx).map(Ok)
    }
}

impl<S: Transport> AsyncRead for ReadLimit<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.left == Some(0) {
            return Poll::Ready(Err(io::Error::other("too much was sent before logging in")));
        }
        ready!(self.poll_room(cx))?;
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        self.left = self.left.map(|left| left.saturating_sub(buf.filled().len() - before));
        let unfinished = self.unfinished + (buf.filled().len() - before);
        self.unfinished = unfinished;
        self.intake.hold(unfinished);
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
