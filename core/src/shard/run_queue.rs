//! Which queues are to be served, now and later, and how much work one hold of the lock may still do.

use std::collections::{BTreeSet, VecDeque};

use crate::types::ids::QueueKey;
use crate::types::time::{NEVER, Timestamp};

#[derive(Default)]
pub(crate) struct RunQueue {
    /// Served before the lock is released.
    dirty: VecDeque<QueueKey>,
    /// Served at these times, if nothing else happens to them. A queue has at most one.
    wakes: BTreeSet<(Timestamp, QueueKey)>,
    work_left: usize,
}

impl RunQueue {
    /// Begins a hold of the lock, which may take this many steps.
    pub(super) fn allow_work(&mut self, steps: usize) {
        self.work_left = steps;
    }

    /// Counts one step. Returns false if this hold of the lock has done its share.
    #[inline]
    pub(super) fn spend_work(&mut self) -> bool {
        let allowed = self.work_left > 0;
        self.work_left -= usize::from(allowed);
        allowed
    }

    pub(super) fn is_out_of_work(&self) -> bool {
        self.work_left == 0
    }

    #[inline]
    pub(super) fn push_dirty(&mut self, queue: QueueKey) {
        self.dirty.push_back(queue);
    }

    pub(super) fn pop_dirty(&mut self) -> Option<QueueKey> {
        self.dirty.pop_front()
    }

    pub(super) fn add_wake(&mut self, queue: QueueKey, at: Timestamp) {
        self.wakes.insert((at, queue));
    }

    pub(super) fn cancel_wake(&mut self, queue: QueueKey, at: Timestamp) {
        self.wakes.remove(&(at, queue));
    }

    pub(super) fn next_wake(&self) -> Timestamp {
        self.wakes.first().map_or(NEVER, |&(at, _)| at)
    }

    pub(super) fn pop_due(&mut self, now: Timestamp) -> Option<QueueKey> {
        if self.next_wake() > now {
            return None;
        }
        self.wakes.pop_first().map(|(_, queue)| queue)
    }
}
