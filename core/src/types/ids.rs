//! The ids of consumers, clients, queues and messages.

use std::num::NonZeroU64;
use std::ops::{AddAssign, SubAssign};

use serde::{Deserialize, Serialize};

use super::shard_id::ShardId;

/// Names a consumer, or the holder of one fetched message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ConsumerId(NonZeroU64);

impl ConsumerId {
    pub(crate) const MAX_SLOTS: usize = 1 << 24;

    // From the low end: a bit that is always set, the shard, the slot and the generation.
    const SLOT_SHIFT: u32 = 1 + ShardId::BITS;
    const GENERATION_SHIFT: u32 = Self::SLOT_SHIFT + Self::MAX_SLOTS.ilog2();

    /// The generation tells apart the consumers that have used one slot. Only its low 25 bits count.
    pub(crate) fn new(shard: ShardId, slot: usize, generation: u32) -> Self {
        let bits = u64::from(generation) << Self::GENERATION_SHIFT
            | (slot as u64) << Self::SLOT_SHIFT
            | u64::from(shard.0) << 1;
        Self(NonZeroU64::MIN | bits)
    }

    /// The id under which a client knows the consumers of all partitions of a super stream. No shard gives it out.
    pub(crate) fn of_super_stream(number: NonZeroU64) -> Self {
        Self(number.saturating_add(number.get()))
    }

    pub(crate) fn shard(self) -> ShardId {
        ShardId((self.0.get() >> 1) as u16 & ((1 << ShardId::BITS) - 1))
    }

    pub(crate) fn slot(self) -> usize {
        (self.0.get() >> Self::SLOT_SHIFT) as usize & (Self::MAX_SLOTS - 1)
    }
}

/// Names a queue in the log and the index. Never reused.
pub(crate) type QueueId = u64;

/// The sequence number of an entry in its lane.
pub(crate) type Seq = u64;

/// Identifies one of a queue's lanes. In a queue it is a priority. A topic has extra lanes for delayed and half
/// messages.
pub(crate) type LaneId = u8;

/// The number of one of a topic's partitions, from 0.
pub(crate) type PartitionId = u16;

impl From<QueueKey> for QueueId {
    fn from(key: QueueKey) -> Self {
        key.id
    }
}

/// Identifies a client within a broker. Never reused.
pub(crate) type ClientId = u64;

/// The client id of all forwarders. Real clients start above it.
pub(crate) const FORWARDER: u64 = 0;

/// Finds a queue in its shard without hashing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "QueueId", into = "QueueId")]
pub(crate) struct QueueKey {
    pub id: QueueId,
    pub slot: u32,
}

impl QueueKey {
    /// The slot of a key that has only the queue's id. Slots differ from node to node, so a cluster uses ids.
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

/// The hash of an order key, or zero for none. The low half is never zero, and picks a bucket. The high half tells the
/// keys in one bucket apart. It is zero in entries of format 1, which match any key of their bucket.
pub(crate) type KeyHash = u64;

#[inline]
pub(crate) fn key_bucket(key: KeyHash) -> u32 {
    key as u32
}

#[inline]
pub(crate) fn is_same_key(a: KeyHash, b: KeyHash) -> bool {
    a == b || (key_bucket(a) == key_bucket(b) && a.min(b) >> 32 == 0)
}

/// Enough about an entry to settle it without reading the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct MessageRef {
    pub lane_id: LaneId,
    pub seq: Seq,
    pub body_len: u32,
    pub key: KeyHash,
    pub transient: bool,
}

impl MessageRef {
    pub(crate) fn byte_counts(&self) -> ByteCounts {
        let bytes = u64::from(self.body_len);
        ByteCounts { bytes, transient_bytes: if self.transient { bytes } else { 0 } }
    }
}

/// The total body size of a set of messages.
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

/// Saturates at zero, because a stream's reader starts with zero bytes wherever it is positioned.
impl SubAssign for ByteCounts {
    fn sub_assign(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_sub(other.bytes);
        self.transient_bytes = self.transient_bytes.saturating_sub(other.transient_bytes);
    }
}
