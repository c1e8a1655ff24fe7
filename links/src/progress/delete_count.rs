//! The count for `src-delete-after`, after which a shovel deletes itself.
//!
//! A source that loses its connection or crashes may miss the last acknowledgements, and redelivers those messages.
//! They must not count twice.

use std::collections::VecDeque;

use crossdock_amqp::client::Message;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::fingerprint;
use crate::spec::DeleteAfter;

/// Twice the largest prefetch.
const MAX_REMEMBERED: usize = 1 << 17;

#[derive(Serialize, Deserialize)]
pub(crate) struct DeleteCount {
    total: u64,
    is_queue_length: bool,
    moved: u64,
    /// Messages that were moved, but not counted because they looked like redeliveries.
    repeated: u64,
    /// Messages in the backlog that will count once they are confirmed.
    #[serde(skip)]
    taken: u64,
    /// The fingerprints of the most recently moved messages.
    #[serde(skip)]
    recent: VecDeque<u64>,
    /// How often each of those fingerprints may still be redelivered on this connection.
    #[serde(skip)]
    expected: HashMap<u64, u32>,
    /// The tail of `recent`, stored for use after a restart.
    stored_recent: Vec<u64>,
}

#[derive(Clone, Copy)]
pub(super) enum CountedAs {
    /// A message that counts, with its fingerprint.
    New(u64),
    Repeat,
}

impl DeleteCount {
    /// `ready` is the length of the source queue.
    pub(crate) fn new(delete_after: DeleteAfter, ready: u64) -> Option<Self> {
        let total = match delete_after {
            DeleteAfter::Never => return None,
            DeleteAfter::QueueLength => ready,
            DeleteAfter::Count(count) => count,
        };

        let is_queue_length = delete_after == DeleteAfter::QueueLength;
        Some(Self {
            total,
            is_queue_length,
            moved: 0,
            repeated: 0,
            taken: 0,
            recent: VecDeque::new(),
            expected: HashMap::default(),
            stored_recent: Vec::new(),
        })
    }

    pub(super) fn is_for(&self, delete_after: DeleteAfter) -> bool {
        delete_after == if self.is_queue_length { DeleteAfter::QueueLength } else { DeleteAfter::Count(self.total) }
    }

    pub(crate) fn left(&self) -> u64 {
        self.total.saturating_sub(self.moved)
    }

    /// Whether the count would be reached if the presumed redeliveries were new messages. If so, the shovel ends once
    /// the source is empty.
    pub(crate) fn may_be_reached(&self) -> bool {
        self.repeated >= self.left()
    }

    pub(super) fn wants_more(&self) -> bool {
        self.taken < self.left()
    }

    /// Fills `stored_recent`. A source that outlives this broker misses at most one prefetch of acknowledgements.
    pub(super) fn prepare_to_store(&mut self, prefetch: usize) {
        self.stored_recent = self.recent.range(self.recent.len().saturating_sub(prefetch)..).copied().collect();
    }

    pub(super) fn note_restart(&mut self) {
        self.recent = std::mem::take(&mut self.stored_recent).into();
    }

    /// Call this for each new connection to the source.
    pub(super) fn resume(&mut self) {
        self.taken = 0;
        self.expected.clear();
        for &fingerprint in &self.recent {
            *self.expected.entry(fingerprint).or_default() += 1;
        }
    }

    pub(super) fn take(&mut self, message: &Message) -> CountedAs {
        let fingerprint = fingerprint(message);
        if message.redelivered
            && let Some(count) = self.expected.get_mut(&fingerprint).filter(|count| **count > 0)
        {
            *count -= 1;
            return CountedAs::Repeat;
        }
        self.taken += 1;
        CountedAs::New(fingerprint)
    }

    pub(super) fn settle(&mut self, counted_as: CountedAs) {
        let CountedAs::New(fingerprint) = counted_as else {
            self.repeated += 1;
            return;
        };
        self.taken -= 1;
        self.moved += 1;
        if self.recent.len() == MAX_REMEMBERED {
            self.recent.pop_front();
        }
        self.recent.push_back(fingerprint);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn move_one(delete_count: &mut DeleteCount, body: &str, redelivered: bool) {
        let mut message = Message::default();
        message.body = body.into();
        message.redelivered = redelivered;
        let counted_as = delete_count.take(&message);
        delete_count.settle(counted_as);
    }

    #[test]
    fn message_that_comes_again_after_a_break_counts_once() {
        let mut delete_count = DeleteCount::new(DeleteAfter::QueueLength, 3).unwrap();
        move_one(&mut delete_count, "a", false);
        delete_count.resume();
        move_one(&mut delete_count, "a", true);
        move_one(&mut delete_count, "b", true);
        assert_eq!(delete_count.left(), 1);
        move_one(&mut delete_count, "a", false);
        assert_eq!(delete_count.left(), 0);
    }
}
