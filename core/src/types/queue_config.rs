//! The parsed configuration of a queue, as its shard uses it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::flow::FlowConfig;
use super::ids::PartitionId;
use super::ids::{LaneId, QueueId};
use super::names::{DEAD_LETTERS_OF, UNDECIDED_OF};
use super::time::Millis;
use super::topic::Flush;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum QueueKind {
    #[default]
    Classic,
    /// Syncs every message and counts failed deliveries.
    Quorum,
    /// Keeps messages after they are read.
    Stream,
    /// Holds the messages of a delayed exchange. They leave by expiring.
    Delay,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Overflow {
    #[default]
    DropHead,
    Reject,
    RejectAndDeadLetter,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DeadLetterRoute {
    pub exchange: String,
    pub routing_key: Option<String>,
    /// Keep a dead letter that no queue takes, and try again.
    pub at_least_once: bool,
}

/// How a queue behaves, with its arguments and policies already merged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct QueueConfig {
    pub queue_id: QueueId,
    pub vhost: Arc<str>,
    /// The queue's name. For the queue of a delayed exchange, the exchange's name.
    pub name: Arc<str>,
    pub kind: QueueKind,
    pub auto_delete: bool,
    pub exclusive: bool,
    pub max_priority: Option<u8>,
    pub message_ttl: Option<Millis>,
    pub expires: Option<Millis>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub max_age: Option<Millis>,
    pub flush: Flush,
    /// The count of partitions that a stream is declared with.
    pub partitions: Option<PartitionId>,
    pub overflow: Overflow,
    pub dead_letter: Option<DeadLetterRoute>,
    pub single_active_consumer: bool,
    pub delivery_limit: Option<u64>,
    pub consumer_timeout: Option<Millis>,
    pub dedup_window: Option<Millis>,
    pub retry_delays: Option<Vec<Millis>>,
    pub order_key: Option<Arc<str>>,
    /// `None` if it has neither a fair key nor a limit on deliveries.
    pub flow: Option<Arc<FlowConfig>>,
}

impl QueueConfig {
    #[inline]
    pub(crate) fn lane_for(&self, priority: u8) -> LaneId {
        match self.max_priority {
            Some(max) => priority.min(max),
            None => LaneId::from(self.kind == QueueKind::Quorum && priority > 4),
        }
    }

    /// How many partitions take a stream's new messages, once they are indexed.
    #[inline]
    pub(crate) fn partition_count(&self) -> PartitionId {
        let is_for_failures = || self.name.starts_with(DEAD_LETTERS_OF) || self.name.starts_with(UNDECIDED_OF);
        self.partitions.unwrap_or_else(|| if is_for_failures() { 1 } else { 4 })
    }

    /// A quorum queue without `max_priority` has a normal and a high priority, and serves them one to two.
    pub(crate) fn shares_between_priorities(&self) -> bool {
        self.kind == QueueKind::Quorum && self.max_priority.is_none()
    }

    /// Whether messages that leave unacknowledged go to the forwarder.
    pub(crate) fn forwards(&self) -> bool {
        self.dead_letter.is_some() || self.kind == QueueKind::Delay
    }

    pub(crate) fn has_limit(&self) -> bool {
        self.max_length.is_some() || self.max_bytes.is_some()
    }

    pub(crate) fn exceeded_by(&self, messages: u64, bytes: u64) -> bool {
        self.max_length.is_some_and(|max| messages > max) || self.max_bytes.is_some_and(|max| bytes > max)
    }
}

/// What a full queue does with one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Room {
    AsConfigured,
    /// It refuses the message, whatever it does with others. No message is then dropped to make room.
    Required,
    /// It takes the message, because it had room when the sender asked.
    Promised,
}
