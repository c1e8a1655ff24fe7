//! Which entries a reader has settled, deferred or failed at. This is what a checkpoint stores.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::amendments::Amendments;
use crate::shard::queue::seqs::{Counts, Seqs};
use crate::types::ids::{ByteCounts, MessageRef, Seq};

/// How far one reader has come in one lane: the part that survives a restart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct AckState {
    /// The lowest entry that is not settled.
    pub ack_floor: Seq,
    /// The settled entries above the floor.
    settled: Seqs,
    /// The size of all that is not settled.
    pub bytes_held: ByteCounts,
    /// Hidden until their retry is due.
    pub deferred: Seqs,
    pub deferred_bytes: ByteCounts,
    /// Failed deliveries.
    pub attempts: Counts,
    /// Entries below this may have been delivered before the last restart.
    pub delivered_below: Seq,
    /// In a topic, how often an entry's hidden time was changed. A checkpoint stores it with the topic.
    #[serde(skip)]
    pub renewals: Counts,
    /// In a topic, how often a poll has taken an entry. Stored likewise.
    #[serde(skip)]
    pub polled: Counts,
    /// In a topic, what tells a group from its past before a reset. Stored likewise.
    #[serde(skip)]
    pub epoch: u32,
    /// A checkpoint stores these beside the ack states.
    #[serde(skip)]
    pub amendments: Amendments,
}

impl AckState {
    pub(crate) fn starting_at(ack_floor: Seq) -> Self {
        Self { ack_floor, ..Self::default() }
    }

    #[inline]
    pub(crate) fn is_settled(&self, seq: Seq) -> bool {
        seq < self.ack_floor || self.settled.contains(seq)
    }

    #[inline]
    pub(crate) fn unsettled_in(&self, range: Range<Seq>) -> u64 {
        let range = range.start.max(self.ack_floor)..range.end;
        range.end.saturating_sub(range.start) - self.settled.count_in(range)
    }

    /// `end` is the end of the lane.
    #[inline]
    pub(crate) fn unsettled(&self, end: Seq) -> u64 {
        end.saturating_sub(self.ack_floor + self.settled.len())
    }

    #[inline]
    pub(crate) fn next_unsettled(&self, from: Seq) -> Seq {
        self.settled.next_absent(from.max(self.ack_floor))
    }

    #[inline]
    pub(crate) fn settle(&mut self, range: Range<Seq>, bytes_held: ByteCounts) {
        self.bytes_held -= bytes_held;
        self.attempts.clear_range(range.clone());
        self.renewals.clear_range(range.clone());
        self.polled.clear_range(range.clone());
        self.amendments.clear_range(range.clone());
        // Only in a topic is an entry settled while it is hidden.
        self.deferred.remove_range(range.clone());
        if range.start > self.ack_floor {
            self.settled.insert_range(range);
        } else {
            self.raise_floor(range.end);
        }
    }

    #[inline]
    fn raise_floor(&mut self, to: Seq) {
        self.ack_floor = self.next_unsettled(to);
        self.settled.remove_range(0..self.ack_floor);
    }

    pub(crate) fn remove_settled_from(&self, seqs: &mut Seqs) {
        seqs.remove_range(0..self.ack_floor);
        seqs.remove_all(&self.settled);
    }

    pub(crate) fn unsettle(&mut self, seq: Seq) {
        self.settled.insert_range(seq + 1..self.ack_floor);
        self.settled.remove(seq);
        self.ack_floor = self.ack_floor.min(seq);
    }

    pub(crate) fn unsettle_all(&mut self, seqs: &Seqs) {
        let Some(first) = seqs.min() else { return };
        self.unsettle(first);
        self.settled.remove_all(seqs);
    }

    /// Settles the entries in `range` that have no failed attempt.
    pub(crate) fn settle_unless_failed(&mut self, range: Range<Seq>) {
        let mut from = range.start.max(self.ack_floor);
        while from < range.end {
            let failed = self.attempts.next_counted(from).unwrap_or(Seq::MAX).min(range.end);
            if from < failed {
                self.settle(from..failed, ByteCounts::default());
            }
            from = failed + 1;
        }
    }

    /// Differs each time that the entry is deferred, so that only its latest timer counts.
    pub(crate) fn timer_mark(&self, seq: Seq) -> u32 {
        [&self.attempts, &self.renewals, &self.polled]
            .iter()
            .fold(self.epoch, |mark, counts| mark.wrapping_add(counts.get(seq)))
    }

    pub(crate) fn defer(&mut self, message_ref: MessageRef) {
        if !self.deferred.contains(message_ref.seq) {
            self.deferred.insert(message_ref.seq);
            self.deferred_bytes += message_ref.byte_counts();
        }
    }

    pub(crate) fn undefer(&mut self, message_ref: MessageRef) -> bool {
        let was_deferred = self.deferred.remove(message_ref.seq);
        if was_deferred {
            self.deferred_bytes -= message_ref.byte_counts();
        }
        was_deferred
    }

    pub(crate) fn undefer_all(&mut self) {
        self.deferred = Seqs::default();
        self.deferred_bytes = ByteCounts::default();
    }

    /// Settles everything below `end` but `kept`.
    pub(crate) fn purge(&mut self, end: Seq, kept: &[MessageRef]) {
        self.settled.insert_range(self.ack_floor..end);
        self.bytes_held = ByteCounts::default();
        self.undefer_all();
        for message_ref in kept {
            self.settled.remove(message_ref.seq);
            self.bytes_held += message_ref.byte_counts();
        }
        self.attempts.clear_all(&self.settled);
        self.amendments.clear_where(0..end, |seq| self.settled.contains(seq));
        self.raise_floor(self.ack_floor);
    }

    /// Settles entries that are neither deferred nor in the byte counts.
    pub(crate) fn settle_all(&mut self, seqs: &Seqs) {
        self.settled.add_all(seqs);
        self.raise_floor(self.ack_floor);
    }

    pub(crate) fn drop_transient(&mut self, transient: &Seqs) {
        self.settle_all(transient);
        self.deferred.remove_all(transient);
        self.attempts.clear_all(transient);
        self.amendments.clear_where(0..Seq::MAX, |seq| transient.contains(seq));
        self.bytes_held.drop_transient();
        self.deferred_bytes.drop_transient();
    }

    pub(crate) fn compress(&mut self) {
        self.settled.compress();
        self.deferred.compress();
    }
}
