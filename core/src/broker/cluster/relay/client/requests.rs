//! The requests that a relay has not had an answer to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::broker::cluster::relay::payload::Payload;
use crate::broker::cluster::relay::protocol::{RelayRequest, RequestFrame, RequestHeader, StreamTime};
use crate::shard::BatchAck;
use crate::types::delivery::Fetched;
use crate::types::error::Result;
use crate::types::ids::{ConsumerId, FORWARDER};
use crate::types::mailbox::Mailbox;
use crate::types::time::millis;

/// Publishers are throttled while the unanswered requests are larger than this.
const MAX_BYTES: usize = 8 << 20;

/// How long clients wait for a shard that has no leader.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// A call that destroys messages may be on its way for this long. After that it is sent again if its caller still waits.
const TRANSIT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Requests {
    last_number: u64,
    /// The number of the last request that was sent on the current stream.
    sent_through: u64,
    pub unanswered: BTreeMap<u64, Pending>,
    /// The numbers of the batches among them.
    batches: BTreeSet<u64>,
    bytes: usize,
    throttled: Vec<Arc<Mailbox>>,
}

pub(super) struct Pending {
    pub request: RelayRequest,
    pub catalog: u64,
    pub since: Instant,
    pub on_reply: OnReply,
}

/// What to do when a request is answered or fails.
pub(super) enum OnReply {
    /// Nobody waits for the reply. The request is sent until it is answered.
    Nothing,
    Acknowledge(Arc<BatchAck>),
    /// A publish without a confirm. If it fails, its client is disconnected, which is the only way to report that.
    EvictOnFailure(Arc<Mailbox>),
    Respond(oneshot::Sender<Result<Payload>>),
    Subscribed(ConsumerId, oneshot::Sender<Result<bool>>),
    Fetched(ConsumerId, oneshot::Sender<Result<Option<Option<Fetched>>>>),
}

impl Pending {
    /// What the broker moves itself, such as dead letters, waits for a leader indefinitely.
    pub(super) fn can_time_out(&self) -> bool {
        let is_brokers = matches!(&self.request, RelayRequest::Batch { batch, .. } if batch.client == FORWARDER);
        !is_brokers && !matches!(self.on_reply, OnReply::Nothing)
    }

    pub(super) fn is_abandoned(&self) -> bool {
        matches!(&self.on_reply, OnReply::Respond(reply) if reply.is_closed())
    }

    pub(super) fn is_destructive(&self) -> bool {
        matches!(&self.request, RelayRequest::Call(_, call) if call.is_destructive())
    }

    /// For how much longer it may take effect.
    fn time_left(&self) -> Option<Duration> {
        match &self.request {
            RelayRequest::Batch { .. } if self.can_time_out() => {
                Some(REQUEST_TIMEOUT.saturating_sub(self.since.elapsed()))
            }
            _ => self.is_destructive().then_some(TRANSIT_TIMEOUT),
        }
    }
}

impl Requests {
    pub(super) fn push(&mut self, pending: Pending) -> u64 {
        self.last_number += 1;
        self.bytes += pending.request.size();
        if matches!(pending.request, RelayRequest::Batch { .. }) {
            self.batches.insert(self.last_number);
        }
        self.unanswered.insert(self.last_number, pending);
        self.last_number
    }

    pub(super) fn remove(&mut self, number: u64) -> Option<Pending> {
        let pending = self.unanswered.remove(&number)?;
        self.batches.remove(&number);
        self.bytes -= pending.request.size();
        if self.bytes <= MAX_BYTES / 2 {
            self.throttled.drain(..).for_each(|mailbox| mailbox.notify_now());
        }
        Some(pending)
    }

    pub(super) fn numbers_where(&self, is_wanted: impl Fn(&Pending) -> bool) -> Vec<u64> {
        self.unanswered.iter().filter(|(_, pending)| is_wanted(pending)).map(|(&number, _)| number).collect()
    }

    /// Whether publishers should wait. If so, `mailbox` is notified when they may continue.
    pub(super) fn throttle(&mut self, mailbox: &Arc<Mailbox>) -> bool {
        let is_congested = self.bytes > MAX_BYTES;
        if is_congested && !self.throttled.iter().any(|waiting| Arc::ptr_eq(waiting, mailbox)) {
            self.throttled.push(mailbox.clone());
        }
        is_congested
    }

    /// Makes all requests count as unsent, and drops those that concerned the last stream alone.
    pub(super) fn begin_stream(&mut self) {
        self.sent_through = 0;
        for number in self.numbers_where(|pending| matches!(pending.request, RelayRequest::Collected { .. })) {
            self.remove(number);
        }
    }

    /// `leaders_time` is no later than the leader's clock now.
    pub(super) fn take_unsent(&mut self, leaders_time: StreamTime) -> Vec<RequestFrame> {
        let first = std::mem::replace(&mut self.sent_through, self.last_number) + 1;
        let answered_below = self.batches.first().map_or(self.last_number + 1, |&oldest| oldest);
        let wanted = self.unanswered.range(first..).filter(|(_, it)| !(it.is_abandoned() && it.is_destructive()));
        let frame = |(&number, pending): (&u64, &Pending)| {
            let deadline = pending.time_left().map(|left| StreamTime(leaders_time.0 + millis(left)));
            (RequestHeader { number, catalog: pending.catalog, answered_below, deadline }, pending.request.clone())
        };
        wanted.map(frame).collect()
    }
}
