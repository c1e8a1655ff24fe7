//! The count of a shovel that deletes itself.
//!
//! A source that loses its connection or crashes may not have had the last acknowledgements, and delivers those
//! messages again. They must not count twice.

use std::collections::VecDeque;

use crossdock_amqp::client::Message;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::fingerprint;
use crate::plan::DeleteAfter;

/// Twice the largest prefetch.
const MAX_REMEMBERED: usize = 1 << 17;

#[derive(Serialize, Deserialize)]
pub(crate) struct Quota {
    total: u64,
    is_queue_length: bool,
    moved: u64,
    /// Also moved, but taken for repeats.
    repeated: u64,
    /// Of those that count, how many are in the backlog.
    #[serde(skip)]
    taken: u64,
    /// The fingerprints of the last that were moved, and of those among them that may come again.
    #[serde(skip)]
    recent: VecDeque<u64>,
    #[serde(skip)]
    expected: HashMap<u64, u32>,
    /// The end of `recent`, for the time after a restart.
    stored_recent: Vec<u64>,
}

#[derive(Clone, Copy)]
pub(super) enum Share {
    /// With its fingerprint.
    Counts(u64),
    Repeat,
}

impl Quota {
    /// `ready` is the length of the source queue.
    pub(crate) fn new(delete_after: DeleteAfter, ready: u64) -> Option<Self> {
        let total = match delete_after {
            DeleteAfter::Never => return None,
            DeleteAfter::QueueLength => ready,
            DeleteAfter::Count(count) => count,
        };
        let (recent, expected) = Default::default();
        let is_queue_length = delete_after == DeleteAfter::QueueLength;
        Some(Self {
            total,
            is_queue_length,
            moved: 0,
            repeated: 0,
            taken: 0,
            recent,
            expected,
            stored_recent: Vec::new(),
        })
    }

    pub(super) fn is_for(&self, delete_after: DeleteAfter) -> bool {
        delete_after == if self.is_queue_length { DeleteAfter::QueueLength } else { DeleteAfter::Count(self.total) }
    }

    pub(crate) fn left(&self) -> u64 {
        self.total.saturating_sub(self.moved)
    }

    /// Whether it is reached, if what was taken for repeats was not. It is, once the source has nothing more.
    pub(crate) fn may_be_reached(&self) -> bool {
        self.repeated >= self.left()
    }

    pub(super) fn wants_more(&self) -> bool {
        self.taken < self.left()
    }

    /// A source that outlives this broker lacks at most a prefetch of acknowledgements.
    pub(super) fn prepare_to_store(&mut self, prefetch: usize) {
        self.stored_recent = self.recent.range(self.recent.len().saturating_sub(prefetch)..).copied().collect();
    }

    pub(super) fn note_restart(&mut self) {
        self.recent = std::mem::take(&mut self.stored_recent).into();
    }

    /// For a new connection to the source.
    pub(super) fn resume(&mut self) {
        self.taken = 0;
        self.expected.clear();
        for &fingerprint in &self.recent {
            *self.expected.entry(fingerprint).or_default() += 1;
        }
    }

    pub(super) fn take(&mut self, message: &Message) -> Share {
        let fingerprint = fingerprint(message);
        if message.redelivered
            && let Some(count) = self.expected.get_mut(&fingerprint).filter(|count| **count > 0)
        {
            *count -= 1;
            return Share::Repeat;
        }
        self.taken += 1;
        Share::Counts(fingerprint)
    }

    pub(super) fn settle(&mut self, share: Share) {
        let Share::Counts(fingerprint) = share else {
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

    fn move_one(quota: &mut Quota, body: &str, redelivered: bool) {
        let mut message = Message::default();
        message.body = body.into();
        message.redelivered = redelivered;
        let share = quota.take(&message);
        quota.settle(share);
    }

    #[test]
    fn message_that_comes_again_after_a_break_counts_once() {
        let mut quota = Quota::new(DeleteAfter::QueueLength, 3).unwrap();
        move_one(&mut quota, "a", false);
        quota.resume();
        move_one(&mut quota, "a", true);
        move_one(&mut quota, "b", true);
        assert_eq!(quota.left(), 1);
        move_one(&mut quota, "a", false);
        assert_eq!(quota.left(), 0);
    }
}
