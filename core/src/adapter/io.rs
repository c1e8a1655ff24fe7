//! Buffered reading and writing for adapters. An idle connection holds no buffer, and no buffer is ever sized by
//! what a client has only announced.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;

use super::shared_bodies::SharedBodies;
use crate::types::budget::LARGE_MESSAGE;
use crate::types::peer::Transport;

pub(super) const READ_SIZE: usize = 128 << 10;

/// Output beyond this makes [`Output::is_full`] true.
const OUTPUT_LIMIT: usize = 512 << 10;

/// Output other than deliveries beyond this makes [`Output::is_overflowing`] true.
const REPLY_LIMIT: usize = 2 << 20;

/// How many pieces one write takes.
const MAX_SLICES: usize = 64;

/// How long a closing connection may take to read the rest of its output.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

thread_local! {
    /// The buffer that the last connection to run out of input gave up. The allocator is slow at this size.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// What has been read and not yet handled.
#[derive(Default)]
pub struct Input {
    buffer: Vec<u8>,
    start: usize,
    received: u64,
}

impl Input {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.start += len;
    }

    /// Bytes read so far.
    pub fn received(&self) -> u64 {
        self.received
    }

    /// Reads more, and returns how much. Zero is the end of the stream.
    pub fn poll_fill(&mut self, transport: &mut dyn Transport, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        self.poll_fill_up_to(READ_SIZE, transport, cx)
    }

    pub(super) fn poll_fill_up_to(
        &mut self,
        most: usize,
        transport: &mut dyn Transport,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        if self.buffer.capacity() < LARGE_MESSAGE {
            let rest = std::mem::replace(&mut self.buffer, SPARE.take());
            self.buffer.reserve_exact(READ_SIZE);
            self.buffer.extend_from_slice(&rest);
        }
        if self.buffer.capacity() - self.buffer.len() < READ_SIZE / 2 {
            // Doubling would leave up to half of a large message's buffer unused.
            let len = self.buffer.len();
            self.buffer.reserve_exact(if len <= READ_SIZE / 2 { READ_SIZE - len } else { READ_SIZE.max(len / 2) });
        }
        let mut room = bytes::BufMut::limit(&mut self.buffer, most);
        let read = tokio_util::io::poll_read_buf(Pin::new(transport), cx, &mut room);
        match read {
            Poll::Ready(Ok(len)) => self.received += len as u64,
            Poll::Pending if self.buffer.len() < LARGE_MESSAGE.max(self.buffer.capacity() / 4) => self.shrink(),
            _ => {}
        }
        read
    }

    /// Gives up the buffer if all of it is handled. Call it before a long wait that does not read.
    pub fn release_if_empty(&mut self) {
        if self.bytes().is_empty() {
            self.shrink();
        }
    }

    /// Keeps no more room than a little input takes. Call it before a wait that does not read.
    #[inline]
    pub(super) fn release_slack(&mut self) {
        if self.bytes().len() < LARGE_MESSAGE.min(self.buffer.capacity()) {
            self.shrink();
        }
    }

    /// Gives up the room that a large message has left behind.
    #[inline]
    pub(super) fn release_excess(&mut self) {
        if self.buffer.capacity() > 8 * READ_SIZE && self.bytes().len() < READ_SIZE {
            self.shrink();
        }
    }

    /// Keeps only the bytes that are not handled yet.
    fn shrink(&mut self) {
        let rest = self.bytes().to_vec();
        let mut spare = std::mem::replace(&mut self.buffer, rest);
        self.start = 0;
        if spare.capacity() == READ_SIZE {
            spare.clear();
            SPARE.set(spare);
        }
    }

    /// Like [`Self::poll_fill`], but the end of the stream is an error.
    pub async fn fill(&mut self, transport: &mut dyn Transport) -> io::Result<()> {
        match std::future::poll_fn(|cx| self.poll_fill(transport, cx)).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }
}

/// What has been encoded and not yet written.
#[derive(Default)]
pub struct Output {
    buffer: Vec<u8>,
    start: usize,
    shared: Option<Box<SharedBodies>>,
    /// The size of the last burst, which is likely that of the next.
    expected: u32,
    delivery_bytes: usize,
    needs_flush: bool,
    written: u64,
}

impl Output {
    /// The buffer to append frames to.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        if self.buffer.capacity() == 0 {
            self.buffer.reserve(self.expected as usize);
        }
        &mut self.buffer
    }

    /// Appends bytes without copying them. It is for bodies of [`LARGE_MESSAGE`] bytes or more,
    /// which many connections may be sending at once.
    pub fn append_shared(&mut self, bytes: Bytes) {
        if !bytes.is_empty() {
            self.shared.get_or_insert_default().push(self.buffer.len(), bytes);
        }
    }

    /// The bytes that are not written yet.
    #[inline]
    pub fn len(&self) -> usize {
        self.buffer.len() - self.start + self.shared.as_ref().map_or(0, |shared| shared.bytes())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The memory that it does not share.
    pub(super) fn own_memory(&self) -> usize {
        self.buffer.capacity()
    }

    /// While this holds, pause deliveries. Go on reading: a client may well finish writing before it reads.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.len() >= OUTPUT_LIMIT
    }

    /// Says that about this many of the buffered bytes are deliveries, which pausing keeps in bounds.
    #[inline]
    pub fn count_delivery(&mut self, bytes: usize) {
        self.delivery_bytes += bytes;
    }

    /// While this holds, handle no more input: the client does not read the answers that it asks for.
    #[inline]
    pub fn is_overflowing(&self) -> bool {
        self.len() >= REPLY_LIMIT + self.delivery_bytes
    }

    /// Bytes written so far.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// Puts what is left of `earlier` in front of this output, which has not been written from yet.
    pub(super) fn continue_from(&mut self, earlier: Self) {
        self.buffer.splice(..0, earlier.buffer[earlier.start..].iter().copied());
        if let Some(shared) = &mut self.shared {
            shared.shift((earlier.buffer.len() - earlier.start) as isize);
        }
        self.needs_flush = earlier.needs_flush;
        self.written = earlier.written;
    }

    /// Drops all that has not been written, and frees the buffer.
    pub fn discard(&mut self) {
        self.buffer = Vec::new();
        self.start = 0;
        self.shared = None;
        self.delivery_bytes = 0;
    }

    /// Ready once all is written.
    pub fn poll_flush(&mut self, transport: &mut dyn Transport, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.is_empty() {
            let Poll::Ready(written) = self.poll_write(transport, cx)? else {
                if self.start > self.buffer.len() / 2 {
                    if let Some(shared) = &mut self.shared {
                        shared.shift(-(self.start as isize));
                    }
                    self.buffer.drain(..std::mem::take(&mut self.start));
                }
                self.delivery_bytes = self.delivery_bytes.min(self.len());
                return Poll::Pending;
            };
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            match &mut self.shared {
                Some(shared) => shared.advance(&mut self.start, written),
                None => self.start += written,
            }
            self.written += written as u64;
            self.needs_flush = true;
        }
        if !self.buffer.is_empty() {
            self.expected = (self.buffer.len() + self.buffer.len() / 4).min(OUTPUT_LIMIT) as u32;
        }
        self.discard();
        if self.needs_flush {
            ready!(Pin::new(transport).poll_flush(cx))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn poll_write(&self, transport: &mut dyn Transport, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let Some(shared) = &self.shared else { return Pin::new(transport).poll_write(cx, &self.buffer[self.start..]) };
        let mut slices = [IoSlice::new(&[]); MAX_SLICES];
        let count = shared.gather(&self.buffer, self.start, &mut slices);
        Pin::new(transport).poll_write_vectored(cx, &slices[..count])
    }

    pub async fn flush(&mut self, transport: &mut dyn Transport) -> io::Result<()> {
        std::future::poll_fn(|cx| self.poll_flush(transport, cx)).await
    }

    /// Writes what is left and closes. Unread input would turn the close into a reset, which can discard the last
    /// frames at the client, so input is read and dropped for a moment.
    pub async fn close(&mut self, transport: &mut dyn Transport) {
        let closing = async {
            self.flush(transport).await?;
            std::future::poll_fn(|cx| Pin::new(&mut *transport).poll_shutdown(cx)).await?;
            while Input::default().fill(transport).await.is_ok() {}
            io::Result::Ok(())
        };
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, closing).await;
    }
}

/// A transport with its buffers, for the parts of a protocol that go step by step: the handshake and the close.
pub struct Socket {
    pub transport: Box<dyn Transport>,
    pub input: Input,
    pub output: Output,
}

impl Socket {
    pub fn new(transport: Box<dyn Transport>) -> Self {
        Self { transport, input: Input::default(), output: Output::default() }
    }

    /// Reads more input. The end of the stream is an error.
    pub async fn fill(&mut self) -> io::Result<()> {
        self.input.fill(&mut *self.transport).await?;
        // What was read may be a login, and thousands of those may wait at once.
        self.input.release_slack();
        Ok(())
    }

    /// Ready if the client has hung up and left no input to handle. Once there is input, this is never ready.
    pub fn poll_hangup(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let has_ended = self.input.bytes().is_empty()
            && matches!(self.input.poll_fill(&mut *self.transport, cx), Poll::Ready(Ok(0) | Err(_)));
        self.input.release_slack();
        if has_ended { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Writes all output.
    pub async fn flush(&mut self) -> io::Result<()> {
        self.output.flush(&mut *self.transport).await
    }

    /// Drops the input, and [closes](Output::close).
    pub async fn close(&mut self) {
        self.input.consume(self.input.bytes().len());
        self.input.shrink();
        self.output.close(&mut *self.transport).await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn shared_bodies_keep_their_places_however_the_writes_are_cut() {
        for room in [1, 7, 1000] {
            let (mut near, mut far) = tokio::io::duplex(room);
            let mut output = Output::default();
            let mut expected = Vec::new();
            for n in 0..200u8 {
                let (own, shared) = (vec![n; usize::from(n % 3) * 9], vec![!n; usize::from(n % 5) * 4]);
                expected.extend(own.iter().chain(&shared));
                output.buffer().extend(own);
                output.append_shared(shared.into());
            }
            assert_eq!(output.len(), expected.len());
            let mut read = vec![0; expected.len()];
            tokio::try_join!(output.flush(&mut near), far.read_exact(&mut read)).unwrap();
            assert_eq!(read, expected);
        }
    }
}
