//! Names for shards, and sets of them.

use std::fmt;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// The most shards of each kind, durable and scratch, on one node.
pub const MAX_SHARDS: usize = 128;

/// Names a shard within a broker, or within a whole cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ShardId(pub u16);

impl ShardId {
    /// Holds the retained messages and the wills, and on a single node the catalog.
    pub(crate) const FIRST: Self = Self(0);

    /// The width of the largest id. A consumer's id contains its shard's.
    pub(crate) const BITS: u32 = 14;

    pub(crate) fn from_index(index: usize) -> Self {
        debug_assert!(index < 1 << Self::BITS);
        Self(index as u16)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }
}

impl fmt::Display for ShardId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The shards that one client uses. That is mostly one or two, which need no allocation.
#[derive(Clone, Default)]
pub(crate) struct ShardSet(SmallVec<[ShardId; 8]>);

impl ShardSet {
    #[inline]
    pub(crate) fn insert(&mut self, shard: ShardId) {
        if !self.0.contains(&shard) {
            self.0.push(shard);
        }
    }

    pub(crate) fn insert_all(&mut self, other: &Self) {
        for shard in other.iter() {
            self.insert(shard);
        }
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(ShardId) -> bool) {
        self.0.retain(|shard| keep(*shard));
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = ShardId> {
        self.0.iter().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::codec;

    #[test]
    fn ids_of_format_1_are_stored_as_their_one_byte() {
        for id in 0..64 {
            assert_eq!(codec::encode(&ShardId(id)), [id as u8]);
        }
    }
}
