//! A shard's part in the memory budget: what its queues keep about single messages, and how short the broker is.

/// How short of memory the broker is. The engine sets it for each hold of the lock.
#[derive(Clone, Copy, Default)]
pub(crate) struct MemoryPressure {
    /// Publishers are waiting for memory, so caches give theirs up.
    pub is_tight: bool,
    /// Queues keep so much about single messages that they must not take on more: consumers that hold very many
    /// messages get no more, and few dead letters wait in memory. This alone never makes publishers wait.
    pub has_much_queue_state: bool,
    /// They keep twice that, so those who add dedup ids wait until old ones have expired. Other publishers go on.
    pub has_no_room_for_ids: bool,
}

#[derive(Default)]
pub(crate) struct Memory {
    pub pressure: MemoryPressure,
    /// The forwarder holds many dead letters that cannot arrive, so each queue gives it only a few more.
    pub is_forwarder_full: bool,
    /// This hold of the lock has added dedup ids although there is no room for them.
    pub has_added_excess_ids: bool,
    bytes: usize,
}

impl Memory {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// One reader's share has changed.
    pub(super) fn recount(&mut self, before: usize, now: usize) {
        self.bytes = self.bytes + now - before;
    }
}
