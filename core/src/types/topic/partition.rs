//! What a pull returns, and the reports on partitions.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Stored;

/// The most partitions that a topic can have.
pub const MAX_PARTITIONS: u16 = 1024;

/// The header by which a sender in any protocol chooses a partition of a topic that is declared with a count.
pub(crate) const PARTITION: &str = "x-partition";

#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pulled {
    pub messages: Vec<PulledMessage>,
    /// Where the next pull begins. It is also past the messages that were left out.
    pub next: u64,
    /// The partition's offsets. Retention may have removed some of the first since they were last looked up.
    pub offsets: Range<u64>,
    /// The offset asked for lies outside the partition, or the group has been reset. It must go on from `next`.
    pub is_moved: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PulledMessage {
    /// Its offset in the partition. The one in `message` is the whole topic's.
    pub offset: u64,
    /// How often the group has failed at it.
    pub retries: u32,
    pub message: Stored,
}

/// What becomes of a pulled message that its consumer has failed at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SendBack {
    /// It comes again after `delay`, or is dead-lettered if it has had `max_retries`. Both default to the group's.
    Retry {
        delay: Option<Duration>,
        max_retries: Option<u32>,
    },
    DeadLetter,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PartitionReport {
    /// The offsets that can be read.
    pub offsets: Range<u64>,
    /// When the last message arrived, in milliseconds since the Unix epoch.
    pub last_arrival: Option<u64>,
    /// Where the group that was asked about goes on.
    pub committed: Option<u64>,
    /// When the last message before that arrived.
    pub committed_arrival: Option<u64>,
    /// The connection of the group's member that has last pulled from it, unless that member has gone.
    pub owner: Option<u64>,
}
