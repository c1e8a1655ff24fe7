//! Looking inside queues, and putting things right: [`Client::browse`](crate::Client::browse) and
//! [`Client::act`](crate::Client::act).
//!
//! Each call does a bounded share of the work and returns a [`Cursor`] to go on from, so a long search is cancelled by
//! not asking again.

mod cursor;
mod removal;
mod search;
mod selection;
mod trace;

use serde::{Deserialize, Serialize};

pub use self::cursor::{Cursor, MessagePosition};
pub(crate) use self::removal::{Delete, MovedMessage, Transfer};
pub(crate) use self::search::Search;
pub use self::selection::Selection;
pub(crate) use self::trace::{ReadTrace, StopTrace, TraceSpec, Traces};
pub use self::trace::{Scope, Trace, TraceEvent, TraceRecord, TraceRecords};
use crate::message::{Message, Value};
use crate::shard::MessageRef;

/// What holds the messages.
#[derive(Clone, Copy, Debug)]
pub enum BrowseSource<'a> {
    /// A queue or a stream.
    Queue(&'a str),
    /// The messages that wait in this delayed exchange.
    Delayed(&'a str),
    /// The messages that wait for their time in this topic.
    DelayedInTopic(&'a str),
}

/// Which messages one call is about.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BrowseQuery {
    pub selection: Selection,
    pub after: Option<Cursor>,
    /// Starts this many offsets before the end of each priority.
    pub last: Option<u64>,
    /// The most messages to show, or to act on.
    pub limit: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MessageState {
    Ready,
    Unacked,
    /// It waits for its retry delay to pass.
    Retrying,
    /// It is on its way to the dead-letter exchange, or out of a delayed one.
    Leaving,
    Delayed,
    /// Its record cannot be read, so it is shown empty.
    Damaged,
}

/// A message as it was at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BrowsedMessage {
    pub state: MessageState,
    /// In milliseconds since the Unix epoch.
    pub arrived_at: u64,
    /// When it expires, or if it is delayed when it is due.
    pub deadline: Option<u64>,
    /// Failed deliveries, in a queue that counts them.
    pub attempts: u32,
    /// With its body cut as asked.
    pub message: Message,
    pub(crate) slot: MessageRef,
    last_death: Option<crate::message::Death>,
}

/// The last time that a message was dead-lettered.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Death {
    pub queue: String,
    /// `rejected`, `expired`, `maxlen` or `delivery_limit`.
    pub reason: &'static str,
    /// How often it has died there for that reason.
    pub count: u64,
    /// When it first did, in milliseconds since the Unix epoch.
    pub time: u64,
    /// As it had been published.
    pub exchange: String,
    pub routing_keys: Vec<String>,
}

impl BrowsedMessage {
    pub fn position(&self) -> MessagePosition {
        MessagePosition { lane_id: self.slot.lane_id, seq: self.slot.seq }
    }

    /// The size of the whole body.
    pub fn body_len(&self) -> usize {
        self.slot.body_len as usize
    }

    /// `x-death` and its companions, which a consumer would get in the place of any headers with the same names.
    pub fn history(&self) -> Vec<(String, Value)> {
        self.message.parts().annotations().map(|found| found.headers()).unwrap_or_default()
    }

    pub fn death(&self) -> Option<Death> {
        let death = self.last_death.clone()?;
        Some(Death {
            queue: death.queue,
            reason: death.reason.name(),
            count: death.count,
            time: death.seconds.saturating_mul(1000),
            exchange: death.exchange,
            routing_keys: death.routing_keys,
        })
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Page {
    /// The highest priority first, then the oldest. There may be few or none although more follow.
    pub messages: Vec<BrowsedMessage>,
    /// How many were looked at.
    pub scanned: u64,
    /// `None` at the end.
    pub next: Option<Cursor>,
}

/// What to do with the chosen messages.
#[derive(Clone, Debug)]
pub enum Action {
    Delete,
    /// Each keeps its exchange, and its routing key unless one is given.
    MoveToQueue {
        queue: String,
        routing_key: Option<String>,
    },
    /// Each is routed by its own key unless one is given.
    MoveToExchange {
        exchange: String,
        routing_key: Option<String>,
    },
    /// Each goes to the queue in which it last died, and to no other, with the exchange and key that it had there.
    Redrive,
}

/// Why a chosen message stays where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SkipReason {
    /// A consumer holds it, or it is already leaving.
    Unacked,
    /// It has left by itself meanwhile.
    Gone,
    /// It was never dead-lettered.
    NoOrigin,
    Unroutable,
    /// Its target is full.
    Refused,
    /// The user may not publish with its routing key.
    Forbidden,
    Damaged,
}

impl SkipReason {
    pub const ALL: [Self; 7] =
        [Self::Unacked, Self::Gone, Self::NoOrigin, Self::Unroutable, Self::Refused, Self::Forbidden, Self::Damaged];
}

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ActionResult {
    pub done: u64,
    pub scanned: u64,
    /// `None` at the end. It remembers where the queue ended at the first call, so that no message is taken twice.
    pub next: Option<Cursor>,
    pub(crate) skipped: [u64; SkipReason::ALL.len()],
}

impl ActionResult {
    pub fn skipped(&self, why: SkipReason) -> u64 {
        self.skipped[why as usize]
    }

    pub(crate) fn count(&mut self, outcome: Result<(), SkipReason>) {
        match outcome {
            Ok(()) => self.done += 1,
            Err(why) => self.skipped[why as usize] += 1,
        }
    }
}
