//! What has changed in a shard since its last checkpoint.

use std::mem;

use crate::types::ids::{QueueId, QueueKey};

/// A checkpoint rewrites each changed queue, so it waits for this many more entries for each. Otherwise every message
/// of a wide fan-out would cause one.
const ENTRIES_PER_QUEUE: usize = 8;

/// That allowance is at most this many times the usual number of items, which bounds its memory.
const MAX_ALLOWANCE: usize = 16;

#[derive(Default)]
pub(crate) struct Unsaved {
    changed: Vec<QueueKey>,
    dropped: Vec<QueueId>,
    /// How many queues the checkpoint in progress has.
    saving: usize,
    /// Entries in the lanes' tails, which stay in memory until a checkpoint has them.
    entries: usize,
    /// The journal's byte count at the last checkpoint.
    saved_bytes: u64,
    is_requested: bool,
}

impl Unsaved {
    #[inline]
    pub(crate) fn add_changed(&mut self, queue: QueueKey) {
        self.changed.push(queue);
    }

    pub(crate) fn add_dropped(&mut self, queue: QueueId) {
        self.dropped.push(queue);
    }

    pub(crate) fn has_queues(&self) -> bool {
        !self.changed.is_empty() || !self.dropped.is_empty()
    }

    pub(crate) fn queues(&self) -> usize {
        self.changed.len().max(self.saving)
    }

    /// How many entries one checkpoint takes on top of the usual number of items.
    pub(crate) fn allowance(&self, usual: usize) -> usize {
        (self.queues().saturating_sub(1) * ENTRIES_PER_QUEUE).min(usual.saturating_mul(MAX_ALLOWANCE))
    }

    pub(crate) fn entries(&self) -> usize {
        self.entries
    }

    /// One queue's count of entries in memory has changed.
    pub(crate) fn recount_entries(&mut self, before: usize, now: usize) {
        self.entries = self.entries + now - before;
    }

    pub(crate) fn log_bytes(&self, total_bytes: u64) -> u64 {
        total_bytes - self.saved_bytes
    }

    /// Returns true only once for each checkpoint, so that the checkpointer is woken once.
    pub(crate) fn request_checkpoint(&mut self) -> bool {
        !mem::replace(&mut self.is_requested, true)
    }

    /// Returns the queues that have changed, and those that were dropped.
    pub(crate) fn begin_checkpoint(&mut self, total_bytes: u64) -> (Vec<QueueKey>, Vec<QueueId>) {
        self.saved_bytes = total_bytes;
        self.saving = self.changed.len();
        (mem::take(&mut self.changed), mem::take(&mut self.dropped))
    }

    pub(crate) fn end_checkpoint(&mut self) {
        self.is_requested = false;
        self.saving = 0;
    }
}
