//! The small values that shards pass around.

use std::num::NonZeroU64;
use std::ops::{AddAssign, SubAssign};

use serde::{Deserialize, Serialize};

use crate::time::{NEVER, Timestamp};

/// Names a queue in the log and the index. Never reused.
pub(crate) type QueueId = u64;

/// Numbers the entries of a lane.
pub(crate) type Seq = u64;

/// Which of a queue's lanes: its priority.
pub(crate) type LaneId = u8;

/// Which of a queue's readers.
pub(crate) type ReaderId = u32;

/// The reader whose progress decides what a queue keeps. Only streams have others.
pub(crate) const MAIN: ReaderId = 0;

/// Finds a queue in its shard without hashing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "QueueId", into = "QueueId")]
pub(crate) struct QueueKey {
    pub id: QueueId,
    pub slot: u32,
}

impl QueueKey {
    /// Slots differ from node to node.
    pub(crate) const UNKNOWN_SLOT: u32 = u32::MAX;

    pub(crate) const fn by_id(id: QueueId) -> Self {
        Self { id, slot: Self::UNKNOWN_SLOT }
    }
}

impl From<QueueId> for QueueKey {
    fn from(id: QueueId) -> Self {
        Self::by_id(id)
    }
}

impl From<QueueKey> for QueueId {
    fn from(key: QueueKey) -> Self {
        key.id
    }
}

/// A place in a shard's log: the segment in the high half, the offset in the low.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position(pub u64);

impl Position {
    pub(crate) fn new(segment: u32, offset: u32) -> Self {
        Self(u64::from(segment) << 32 | u64::from(offset))
    }

    pub(crate) fn segment(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub(crate) fn offset(self) -> u32 {
        self.0 as u32
    }

    pub(crate) fn plus(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}

/// One message in one lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub position: Position,
    pub arrival: Timestamp,
    pub deadline: Option<NonZeroU64>,
    pub record_len: u32,
    pub body_len: u32,
    /// The hash of its order key, or zero. Of a delayed message, that of its id, and of a half message its producer's.
    pub key: u32,
    /// Dropped at a restart.
    pub transient: bool,
}

impl Entry {
    pub(crate) fn deadline(&self) -> Timestamp {
        self.deadline.map_or(NEVER, NonZeroU64::get)
    }

    /// For showing it outside the shard.
    pub(crate) fn with_dates(self, clock: &super::ShardClock) -> Self {
        let deadline = self.deadline.and_then(|deadline| NonZeroU64::new(clock.date_of(deadline.get())));
        Self { arrival: clock.date_of(self.arrival), deadline, ..self }
    }

    pub(crate) fn message_ref(&self, lane_id: LaneId, seq: Seq) -> MessageRef {
        MessageRef { lane_id, seq, body_len: self.body_len, key: self.key, transient: self.transient }
    }
}

/// Enough about an entry to settle it without reading the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct MessageRef {
    pub lane_id: LaneId,
    pub seq: Seq,
    pub body_len: u32,
    pub key: u32,
    pub transient: bool,
}

impl MessageRef {
    pub(crate) fn byte_counts(&self) -> ByteCounts {
        let bytes = u64::from(self.body_len);
        ByteCounts { bytes, transient_bytes: if self.transient { bytes } else { 0 } }
    }
}

/// The size of some messages' bodies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ByteCounts {
    pub bytes: u64,
    /// The part of `bytes` that a restart drops.
    pub transient_bytes: u64,
}

impl ByteCounts {
    pub(crate) fn drop_transient(&mut self) {
        *self = Self { bytes: self.bytes.saturating_sub(self.transient_bytes), transient_bytes: 0 };
    }
}

impl AddAssign for ByteCounts {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.transient_bytes += other.transient_bytes;
    }
}

/// Stops at zero, because a stream's readers start with no weight wherever they stand.
impl SubAssign for ByteCounts {
    fn sub_assign(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_sub(other.bytes);
        self.transient_bytes = self.transient_bytes.saturating_sub(other.transient_bytes);
    }
}
