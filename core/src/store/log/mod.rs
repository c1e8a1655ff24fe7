//! A shard's log on disk: the format of its segments, appending to them, reading from them, and reclaiming their space.

pub(super) mod frame;
pub(super) mod pack;
pub(super) mod reclaim;
pub(super) mod segments;
pub(super) mod writer;
