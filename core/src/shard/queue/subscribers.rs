//! The consumers that are attached to one queue, named by their slots in the shard's table of consumers.

use crate::types::hash::HashSet;

use crate::shard::consumer::absence::Absent;
use crate::types::time::Timestamp;

#[derive(Default)]
pub(crate) struct Subscribers {
    /// All that hold or may get a message: subscribers, fetchers, forwarders and those that are leaving.
    pub attached: HashSet<usize>,
    /// The consumers whose messages are still to be requeued.
    pub returning: Vec<usize>,
    /// The nodes whose consumers the queue waits for. Boxed, since nearly every queue has none.
    #[allow(clippy::box_collection)]
    pub absent: Option<Box<Vec<Absent>>>,
    count: usize,
    last_used: Timestamp,
}

impl Subscribers {
    /// How many are subscribed, which is what clients know as the consumer count.
    pub(crate) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn join(&mut self, slot: usize) {
        self.attached.insert(slot);
        self.count += 1;
    }

    /// The consumer stays attached until it holds nothing.
    pub(crate) fn leave(&mut self, now: Timestamp) {
        self.count -= 1;
        self.mark_used(now);
    }

    pub(crate) fn mark_used(&mut self, now: Timestamp) {
        self.last_used = now;
    }

    /// Since when the queue has been unused, if it has no subscriber.
    pub(crate) fn unused_since(&self) -> Option<Timestamp> {
        (self.count == 0 && self.absent.is_none()).then_some(self.last_used)
    }
}
