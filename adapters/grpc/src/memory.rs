//! Counting a connection's unfinished requests and unread responses against the memory budget.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use crossdock_core::{Charge, Intake, LARGE_MESSAGE, MemoryBudget, MemoryUse, StallWatch};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tonic::Status;

use crate::connection::ConnectionState;

/// A message starts with a flag and its length.
const PREFIX_LEN: usize = 5;

pub(crate) struct Holdings {
    /// One for all calls. They share the connection's window, so one that waited alone could hold up the rest.
    intake: Mutex<(Intake, usize)>,
    unsent: AtomicUsize,
    has_grown: Notify,
}

impl Holdings {
    pub(crate) fn new(budget: &MemoryBudget) -> Self {
        Self { intake: Mutex::new((Intake::new(budget), 0)), unsent: AtomicUsize::new(0), has_grown: Notify::new() }
    }
}

/// Returns once the connection must close, because it has stalled while memory is short.
pub(crate) async fn stalled(connection: &ConnectionState) {
    let Holdings { intake, unsent, has_grown } = &connection.holdings;
    let budget = connection.broker.memory_budget();
    loop {
        has_grown.notified().await;
        let mut reading = StallWatch::new(connection.received.load(Relaxed));
        let mut writing = StallWatch::new(connection.sent.load(Relaxed));
        loop {
            poll_fn(|cx| writing.poll_due(cx)).await;
            let unsent = unsent.load(Relaxed);
            let (held, is_waiting) = {
                let (intake, _) = &*intake.lock();
                (intake.held(), intake.is_waiting())
            };
            if reading.must_close(budget, if is_waiting { 0 } else { held }, connection.received.load(Relaxed))
                || writing.must_close(budget, unsent, connection.sent.load(Relaxed))
            {
                return;
            }
            if held + unsent == 0 {
                break;
            }
        }
    }
}

/// A call's requests. Large ones are read only as the budget allows.
pub(crate) struct PacedRequests {
    body: Incoming,
    connection: Arc<ConnectionState>,
    prefix: [u8; PREFIX_LEN],
    /// How much of the current message has arrived, with its prefix.
    arrived: usize,
    /// How much of that the connection's intake knows of.
    counted: usize,
}

impl PacedRequests {
    pub(crate) fn new(body: Incoming, connection: Arc<ConnectionState>) -> Self {
        Self { body, connection, prefix: [0; PREFIX_LEN], arrived: 0, counted: 0 }
    }

    /// Follows the bounds of messages. Returns whether one has ended.
    fn advance(&mut self, mut data: &[u8]) -> bool {
        let mut has_ended = false;
        while let Some(&byte) = data.first() {
            let step = match self.prefix.get_mut(self.arrived) {
                Some(place) => {
                    *place = byte;
                    1
                }
                None => data.len().min(self.message_len() - self.arrived),
            };
            data = &data[step..];
            self.arrived += step;
            if self.arrived == self.message_len() {
                (self.arrived, has_ended) = (0, true);
            }
        }
        has_ended
    }

    fn message_len(&self) -> usize {
        let [_, len @ ..] = self.prefix;
        PREFIX_LEN.saturating_add(u32::from_be_bytes(len) as usize)
    }

    /// Returns what all calls of the connection hold, or zero if that has not changed.
    fn count(&mut self, has_ended: bool) -> usize {
        let bytes = if self.arrived >= LARGE_MESSAGE { self.arrived } else { 0 };
        let before = std::mem::replace(&mut self.counted, bytes);
        if bytes == before {
            return 0;
        }
        let holdings = &self.connection.holdings;
        let (intake, total) = &mut *holdings.intake.lock();
        *total = *total - before + bytes;
        intake.hold(*total);
        if before == 0 {
            holdings.has_grown.notify_one();
        } else if has_ended {
            intake.end_turn();
        }
        *total
    }
}

impl Body for PacedRequests {
    type Data = Bytes;
    type Error = tonic::codegen::StdError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        if self.counted > 0 {
            ready!(self.connection.holdings.intake.lock().0.poll_room(cx));
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?;
        if let Some(data) = frame.as_ref().and_then(Frame::data_ref) {
            let has_ended = self.advance(data);
            let limit = self.connection.broker.memory_budget().limit() / 2;
            if self.count(has_ended) > limit {
                let problem = format!("the unfinished requests of this connection hold more than {limit} bytes");
                return Poll::Ready(Some(Err(Status::resource_exhausted(problem).into())));
            }
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for PacedRequests {
    fn drop(&mut self) {
        self.arrived = 0;
        self.count(true);
    }
}

/// A call's responses. Large ones count until HTTP/2 has written them.
pub(crate) struct CountedResponses {
    pub body: tonic::body::Body,
    pub connection: Arc<ConnectionState>,
}

struct Unsent {
    data: Bytes,
    connection: Arc<ConnectionState>,
    _charge: Charge,
}

impl Unsent {
    fn count(data: Bytes, connection: &Arc<ConnectionState>) -> Bytes {
        if data.len() < LARGE_MESSAGE {
            return data;
        }
        if connection.holdings.unsent.fetch_add(data.len(), Relaxed) == 0 {
            connection.holdings.has_grown.notify_one();
        }
        let charge = connection.broker.memory_budget().charge(MemoryUse::Outgoing, data.len());
        Bytes::from_owner(Self { data, connection: connection.clone(), _charge: charge })
    }
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.connection.holdings.unsent.fetch_sub(self.data.len(), Relaxed);
    }
}

impl Body for CountedResponses {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        Pin::new(&mut self.body).poll_frame(cx).map_ok(|frame| frame.map_data(|it| Unsent::count(it, &self.connection)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
