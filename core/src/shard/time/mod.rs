//! A shard's clock and timers. The caller supplies every reading of the time.

pub(super) mod clock;
pub(super) mod schedule;
pub(super) mod timers;
