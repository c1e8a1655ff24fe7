//! Browsed messages, and the actions that an operator can apply to them.

use serde::{Deserialize, Serialize};

use super::position::{AsOf, Cursor, MessagePosition};
use super::state::MessageState;
use crate::types::ids::MessageRef;
use crate::types::message::{Message, Value};
use crate::types::stats::Holder;
use crate::types::topic::stored::Origin;

/// A message as it was at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BrowsedMessage {
    pub state: MessageState,
    /// When it arrived, in milliseconds since the Unix epoch.
    pub arrived_at: u64,
    /// When it expires, or if it is delayed when it is due.
    pub deadline: Option<u64>,
    /// Failed deliveries, in a queue that counts them.
    pub attempts: u32,
    /// Who holds it, if it is unacknowledged.
    pub holder: Option<Holder>,
    /// The message, with its body truncated as requested.
    pub message: Message,
    pub(crate) message_ref: MessageRef,
    pub(crate) last_death: Option<crate::types::message::Death>,
}

/// The last time that a message was dead-lettered.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Death {
    pub queue: String,
    /// `rejected`, `expired`, `maxlen` or `delivery_limit`.
    pub reason: &'static str,
    /// How often it was dead-lettered from that queue for that reason.
    pub count: u64,
    /// When that first happened, in milliseconds since the Unix epoch.
    pub time: u64,
    /// The exchange to which it had been published.
    pub exchange: String,
    pub routing_keys: Vec<String>,
}

impl BrowsedMessage {
    pub fn position(&self) -> MessagePosition {
        MessagePosition { lane_id: self.message_ref.lane_id, seq: self.message_ref.seq }
    }

    /// The size of the whole body.
    pub fn body_len(&self) -> usize {
        self.message_ref.body_len as usize
    }

    /// `x-death` and its companions, which a consumer would get in the place of any headers with the same names.
    pub fn history(&self) -> Vec<(String, Value)> {
        self.message.parts().annotations().map(|found| found.headers()).unwrap_or_default()
    }

    /// The topic and the group that have given up on it, if it is in a topic of dead letters.
    pub fn origin(&self) -> Option<Origin> {
        self.message.parts().annotations()?.origin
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
    /// How many messages were examined.
    pub scanned: u64,
    /// Where to continue, or `None` at the end of the queue.
    pub next: Option<Cursor>,
    pub as_of: AsOf,
    /// How many of the messages of that moment are still there, whether they match or not.
    pub total: u64,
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
    /// Returns each message to the queue that last dead-lettered it, and to no other, with the exchange and key that it
    /// had there.
    Redrive,
}
