//! Who waits for the shard's log: for a write, for an fsync, or for the disk to catch up.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::Waker;

use crate::types::hash::HashMap;

use super::entry::Position;
use super::journal::Journal;
use crate::shard::reader::reservation::PendingBound;
use crate::types::ids::{QueueKey, Seq};
use crate::types::mailbox::Mailbox;

pub(crate) enum FsyncWaiter {
    /// A client with confirms to send.
    Client(Arc<Mailbox>),
    /// A reader that may deliver further once its bound is safe.
    Bound(PendingBound),
    /// A stream, whose readers may then see the entries below this one.
    Stream(QueueKey, Seq),
    /// The intents up to this one, whose parts may then be sent.
    Intents(u64),
}

#[derive(Default)]
pub(crate) struct Waiters {
    /// Bounds whose frame is still open, so that its end is not known yet.
    new_bounds: Vec<PendingBound>,
    /// Likewise the last intent.
    new_intent: Option<u64>,
    /// The waiters for an fsync, ordered by log position.
    for_fsync: VecDeque<(Position, FsyncWaiter)>,
    /// Queues whose next message has left the cache and is not in a file yet.
    for_write: Vec<QueueKey>,
    /// Publishers, by the address of their mailbox.
    throttled: HashMap<usize, Arc<Mailbox>>,
    /// Publishers that wait for dedup ids to expire, likewise.
    throttled_for_ids: HashMap<usize, Arc<Mailbox>>,
}

impl Waiters {
    pub(crate) fn add_bound(&mut self, bound: PendingBound) {
        self.new_bounds.push(bound);
    }

    pub(crate) fn add_intent(&mut self, id: u64) {
        self.new_intent = Some(id);
    }

    pub(super) fn handle_frame_closed(&mut self, journal: &mut Journal) {
        if let Some(id) = self.new_intent.take() {
            self.for_fsync.push_back((journal.request_fsync(), FsyncWaiter::Intents(id)));
        }
        for bound in self.new_bounds.drain(..) {
            self.for_fsync.push_back((journal.request_fsync(), FsyncWaiter::Bound(bound)));
        }
    }

    pub(super) fn await_fsync(&mut self, position: Position, waiter: FsyncWaiter) {
        self.for_fsync.push_back((position, waiter));
    }

    pub(super) fn pop_synced(&mut self, end: Position) -> Option<FsyncWaiter> {
        self.for_fsync.pop_front_if(|(position, _)| *position <= end).map(|(_, waiter)| waiter)
    }

    pub(super) fn await_write(&mut self, queue: QueueKey) {
        self.for_write.push(queue);
    }

    pub(super) fn take_written(&mut self) -> Vec<QueueKey> {
        mem::take(&mut self.for_write)
    }

    pub(super) fn throttle(&mut self, publisher: &Arc<Mailbox>) {
        self.throttled.entry(Arc::as_ptr(publisher).addr()).or_insert_with(|| publisher.clone());
    }

    pub(super) fn throttle_for_ids(&mut self, publisher: &Arc<Mailbox>) {
        // The wait can be as long as a dedup window, so those who have left are forgotten before the table grows.
        if self.throttled_for_ids.len() == self.throttled_for_ids.capacity() {
            self.throttled_for_ids.retain(|_, mailbox| Arc::strong_count(mailbox) > 1);
            self.throttled_for_ids.reserve(self.throttled_for_ids.len());
        }
        self.throttled_for_ids.insert(Arc::as_ptr(publisher).addr(), publisher.clone());
    }

    pub(super) fn is_throttled_for_ids(&self, publisher: &Arc<Mailbox>) -> bool {
        !self.throttled_for_ids.is_empty() && self.throttled_for_ids.contains_key(&Arc::as_ptr(publisher).addr())
    }

    #[inline]
    pub(crate) fn release_throttled_for_ids(&mut self) -> impl Iterator<Item = Waker> {
        let throttled = (!self.throttled_for_ids.is_empty()).then(|| mem::take(&mut self.throttled_for_ids));
        throttled.into_iter().flat_map(HashMap::into_values).filter_map(|mailbox| mailbox.notify())
    }

    pub(crate) fn has_throttled(&self) -> bool {
        !self.throttled.is_empty()
    }

    pub(crate) fn release_throttled(&mut self) -> impl Iterator<Item = Waker> {
        mem::take(&mut self.throttled).into_values().filter_map(|mailbox| mailbox.notify())
    }
}
