//! Entries, and their positions in the log.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use crate::shard::time::clock::ShardClock;
use crate::types::ids::PartitionId;
use crate::types::ids::{KeyHash, LaneId, MessageRef, Seq};
use crate::types::time::{NEVER, Timestamp};

/// The index of a reader within its queue.
pub(crate) type ReaderId = u32;

/// The reader whose progress decides what a queue keeps. Only streams have others.
pub(crate) const MAIN: ReaderId = 0;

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
#[serde(from = "StoredEntry", into = "StoredEntry")]
pub(crate) struct Entry {
    pub position: Position,
    pub arrival: Timestamp,
    pub deadline: Option<NonZeroU64>,
    pub record_len: u32,
    pub body_len: u32,
    /// The hash of its order key, or zero. Of a delayed message, that of its id, and of a half message its producer's.
    pub key: KeyHash,
    /// Dropped at a restart.
    pub transient: bool,
    /// Zero unless it is in a topic whose partitions are indexed.
    pub partition: PartitionId,
}

/// An entry's fields in their order. The last number has `transient` in its lowest bit, and the partition above it, so
/// that an entry without a partition is no larger for it.
type StoredEntry = (Position, Timestamp, Option<NonZeroU64>, u32, u32, KeyHash, u16);

impl From<Entry> for StoredEntry {
    #[inline]
    fn from(it: Entry) -> Self {
        let last = it.partition << 1 | u16::from(it.transient);
        (it.position, it.arrival, it.deadline, it.record_len, it.body_len, it.key, last)
    }
}

impl From<StoredEntry> for Entry {
    #[inline]
    fn from((position, arrival, deadline, record_len, body_len, key, last): StoredEntry) -> Self {
        Self { position, arrival, deadline, record_len, body_len, key, transient: last & 1 == 1, partition: last >> 1 }
    }
}

impl Entry {
    pub(crate) fn deadline(&self) -> Timestamp {
        self.deadline.map_or(NEVER, NonZeroU64::get)
    }

    /// Turns the shard's times into dates, for showing the entry outside the shard.
    pub(crate) fn with_dates(self, clock: &ShardClock) -> Self {
        let deadline = self.deadline.and_then(|deadline| NonZeroU64::new(clock.date_of(deadline.get())));
        Self { arrival: clock.date_of(self.arrival), deadline, ..self }
    }

    pub(crate) fn message_ref(&self, lane_id: LaneId, seq: Seq) -> MessageRef {
        MessageRef { lane_id, seq, body_len: self.body_len, key: self.key, transient: self.transient }
    }
}
