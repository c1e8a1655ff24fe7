//! The events that a client receives, and the ways to settle a delivery.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ids::{ConsumerId, MessageRef};
use super::message::{Amendment, Message, Reason, Value};
use super::queue_config::{QueueConfig, QueueKind};
use crate::types::names;

/// What the broker has to tell a client.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Event {
    Delivery(Delivery),
    /// The messages published with these tokens are as safe as their queues promise. Tokens may finish out of order.
    Confirmed(Range<u64>),
    /// A full queue turned away the message published with this token. Other queues may have taken it.
    Refused(u64),
    /// The consumer's queue was deleted.
    Cancelled(ConsumerId),
    /// The consumer held a message for longer than this many milliseconds. It has ended, and all it held is requeued.
    TimedOut(ConsumerId, u64),
    /// The broker is short of disk space or memory, and will stop taking this client's messages.
    Blocked,
    Unblocked,
    /// The connection must close, for this reason.
    Evicted(String),
    /// A client with the same client id has connected to another node, and waits for this one to close.
    Replaced,
    /// The consumer has had all that was ready for the draining [`Credit`](crate::Credit) with this total.
    Drained(ConsumerId, u64),
}

impl Event {
    pub(crate) fn mark_as_redelivered(&mut self) {
        if let Self::Delivery(delivery) = self {
            delivery.redelivered = true;
        }
    }
}

/// Identifies one delivery, for settling it. Using it does nothing once it is settled or its message has been requeued.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lease {
    pub(crate) consumer: ConsumerId,
    /// Counts the consumer's deliveries. For a super stream's consumer, the top bits have that one's own number.
    pub(crate) number: u64,
}

impl Lease {
    pub(crate) const NUMBER_BITS: u32 = 44;

    #[inline]
    pub fn consumer(&self) -> ConsumerId {
        NonZeroU64::new(self.number >> Self::NUMBER_BITS).map_or(self.consumer, ConsumerId::of_super_stream)
    }

    /// The lease as its shard gave it out.
    #[inline]
    pub(crate) fn in_shard(self) -> Self {
        Self { number: self.number & ((1 << Self::NUMBER_BITS) - 1), ..self }
    }
}

/// What becomes of a delivered message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Outcome {
    Ack,
    /// Return it to its position in the queue, after the queue's retry delay if there is one.
    Requeue,
    /// Dead-letter it, or drop it if its queue has no dead-letter exchange.
    Reject,
    /// Return it to its position at once, without counting an attempt, because the consumer has not tried it.
    Release,
}

#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Delivery {
    pub lease: Lease,
    pub message: Message,
    /// Whether a consumer may have seen it before.
    pub redelivered: bool,
    /// Its number among the messages of its queue and priority, which lasts across restarts. In a stream, its offset.
    pub sequence: u64,
    /// When it expires. In a stream, where nothing does, when it arrived.
    pub(crate) date: Option<NonZeroU64>,
    pub(crate) amendments: Option<Arc<Vec<Amendment>>>,
    pub(crate) attempts: u32,
    pub(crate) queue_kind: QueueKind,
    /// Set only on deliveries to the forwarder, which moves dead letters and delayed messages.
    #[serde(skip)]
    pub(crate) forwarding: Option<Box<Forwarding>>,
}

/// Why a message goes to the forwarder, and from where.
#[derive(Debug)]
pub(crate) struct Forwarding {
    pub reason: Reason,
    pub source: Arc<QueueConfig>,
    pub reader: u32,
    pub message_ref: MessageRef,
}

impl Delivery {
    /// When it expires, in milliseconds since the Unix epoch.
    pub fn expires_at(&self) -> Option<u64> {
        self.date.filter(|_| !self.is_from_stream()).map(NonZeroU64::get)
    }

    /// When it arrived in its stream, in milliseconds since the Unix epoch.
    #[inline]
    pub fn arrived_at(&self) -> Option<u64> {
        self.date.filter(|_| self.is_from_stream()).map(NonZeroU64::get)
    }

    #[inline]
    pub fn is_from_stream(&self) -> bool {
        self.queue_kind == QueueKind::Stream
    }

    /// How many deliveries have failed, in a queue that counts them.
    #[inline]
    pub fn failed_attempts(&self) -> u32 {
        self.attempts
    }

    /// Whether a consumer has set headers on it in this queue.
    #[inline]
    pub fn is_amended(&self) -> bool {
        self.amendments.is_some()
    }

    /// The headers that consumers have set on it, in this queue and in those that have dead-lettered it.
    pub fn amendments(&self) -> Vec<Amendment> {
        let mut all = self.message.parts().annotations().map(|it| it.amendments).unwrap_or_default();
        Amendment::merge(&mut all, self.amendments.as_deref().cloned().unwrap_or_default());
        all
    }

    /// False if the sender's properties can be passed on as they are.
    #[inline]
    pub fn may_have_added_headers(&self) -> bool {
        self.attempts > 0 || self.is_from_stream() || self.is_amended() || self.message.parts().is_annotated()
    }

    /// Headers that the broker adds, in the place of any with the same names: `x-death` and its companions,
    /// `x-delivery-count`, `x-stream-offset` and the [amendments](Self::amendments).
    pub fn added_headers(&self) -> Vec<(String, Value)> {
        let mut headers = self.message.parts().annotations().map(|found| found.headers()).unwrap_or_default();
        for Amendment { name, value, .. } in self.amendments.iter().flat_map(|all| all.iter()) {
            headers.retain(|(other, _)| other != name);
            headers.push((name.clone(), value.clone()));
        }
        if self.attempts > 0 {
            headers.push((names::DELIVERY_COUNT.into(), Value::Int(self.attempts.into())));
        }
        if self.is_from_stream() {
            headers.push((names::STREAM_OFFSET.into(), Value::Int(self.sequence as i64)));
        }
        headers
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fetched {
    pub delivery: Delivery,
    /// Messages still ready in the queue.
    pub remaining: u64,
}
