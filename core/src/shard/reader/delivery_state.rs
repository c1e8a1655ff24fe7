//! Which entries a reader can deliver next. A restart rebuilds this from the ack state.

use super::ack_state::AckState;
use super::reservation::Reservation;
use crate::shard::queue::seqs::Seqs;
use crate::types::ids::{MessageRef, Seq};

/// Where each unsettled entry of one lane stands for one reader.
///
/// An entry is *ready* (at or past the cursor, returned, or waiting for its order key), *out* (leased, or on its way
/// to the dead-letter exchange) or *deferred*.
#[derive(Default)]
pub(crate) struct DeliveryState {
    pub acks: AckState,
    pub cursor: Seq,
    /// Behind the cursor, and to be delivered before it moves on.
    pub returned: Seqs,
    /// Passed over because their key was busy, and not delivered since. Also in `returned` once their turn comes.
    pub waiting: Seqs,
    /// Ahead of the cursor, but out.
    pub taken: Seqs,
    /// Ahead of the cursor, but delivered before. Only a fair queue delivers there, and only below `reached`.
    pub seen: Seqs,
    reached: Seq,
    /// In a fair queue: the entries that have become ready again, or are out, and whose tenant is still to be read.
    pub strays: Option<Seqs>,
    /// For a reader with a filter: it has judged the unsettled entries below this.
    pub filtered_below: Seq,
    /// Those of them that it has rejected. Each is settled only when its turn comes, since the filter may change.
    pub rejected: Seqs,
    /// Deferred because a poll has taken them in this run of the broker. Only their timeout counts as a failure.
    pub leased: Seqs,
    /// Behind the cursor, and not to be delivered, because a consumer on an absent node may hold them.
    pub withheld: Seqs,
    /// Out, because they cannot be read.
    pub damaged: Seqs,
    pub damaged_bytes: u64,
    pub reservation: Reservation,
    pub out: u64,
    pub out_bytes: u64,
}

impl DeliveryState {
    pub(crate) fn new(mut acks: AckState) -> Self {
        let reservation = Reservation::restored(std::mem::take(&mut acks.delivered_below));
        Self { cursor: acks.ack_floor, acks, reservation, ..Self::default() }
    }

    /// No entry from here on has been delivered, but for those of [`Self::delivered_ahead`].
    pub(crate) fn delivered_below(&self) -> Seq {
        self.acks.delivered_below.max(self.cursor)
    }

    /// A fair queue has delivered this entry.
    #[inline]
    pub(crate) fn reach(&mut self, seq: Seq) {
        self.reached = self.reached.max(seq + 1);
    }

    /// No entry from here on has been delivered.
    pub(crate) fn reached(&self) -> Seq {
        self.delivered_below().max(self.reached)
    }

    /// The unsettled entries that a fair queue has delivered ahead of the cursor.
    pub(crate) fn delivered_ahead(&mut self) -> Seqs {
        self.acks.remove_settled_from(&mut self.seen);
        let mut seqs = self.seen.clone();
        if self.reached > self.cursor {
            seqs.add_all(&self.taken);
            seqs.add_all(&self.acks.deferred);
            seqs.remove_range(0..self.cursor);
            seqs.compress();
        }
        seqs
    }

    pub(crate) fn add_delivered_ahead(&mut self, seqs: &Seqs) {
        self.seen.add_all(seqs);
        self.reached = self.reached.max(seqs.max().map_or(0, |last| last + 1));
    }

    #[inline]
    pub(crate) fn first_stray(&self) -> Option<Seq> {
        self.strays.as_ref()?.min()
    }

    pub(crate) fn add_stray(&mut self, seq: Seq) {
        self.strays.iter_mut().for_each(|strays| strays.insert(seq));
    }

    pub(crate) fn remove_stray(&mut self, seq: Seq) {
        self.strays.iter_mut().for_each(|strays| _ = strays.remove(seq));
    }

    /// The number of ready messages and the size of their bodies. `end` is the end of the lane.
    #[inline]
    pub(crate) fn ready(&self, end: Seq) -> (u64, u64) {
        let acks = &self.acks;
        (
            acks.unsettled(end).saturating_sub(self.out + acks.deferred.len()),
            acks.bytes_held.bytes.saturating_sub(self.out_bytes + acks.deferred_bytes.bytes),
        )
    }

    pub(crate) fn is_ready(&self, seq: Seq) -> bool {
        if seq < self.cursor {
            return self.returned.contains(seq) || self.waiting.contains(seq);
        }
        !(self.acks.is_settled(seq) || self.taken.contains(seq) || self.acks.deferred.contains(seq))
    }

    /// Moves the cursor to the next entry that is ready, or with `stop_at_deferred` to a deferred one before it.
    #[inline]
    pub(crate) fn advance(&mut self, stop_at_deferred: bool) -> Seq {
        loop {
            let mut next = self.taken.next_absent(self.acks.next_unsettled(self.cursor));
            if !stop_at_deferred {
                next = self.acks.deferred.next_absent(next);
            }
            if next == self.cursor {
                return next;
            }
            self.cursor = next;
        }
    }

    /// For a fair queue, which takes most entries ahead of the cursor. It keeps the set of those small.
    #[inline]
    pub(crate) fn advance_past_taken(&mut self) {
        let before = self.cursor;
        if self.advance(false) > before {
            self.taken.remove_range(0..self.cursor);
        }
    }

    /// Marks a ready entry as out. Returns whether a consumer may have seen it before.
    #[inline]
    pub(crate) fn take(&mut self, message_ref: MessageRef) -> bool {
        let seq = message_ref.seq;
        self.out += 1;
        self.out_bytes += u64::from(message_ref.body_len);
        let mut was_delivered = self.seen.remove(seq) | (seq < self.acks.delivered_below);
        if seq == self.cursor {
            self.cursor += 1;
        } else if seq > self.cursor {
            self.taken.insert(seq);
        } else {
            was_delivered |= self.returned.remove(seq) & !self.waiting.remove(seq);
        }
        was_delivered
    }

    /// The entry is no longer out. The caller settles, defers or returns it.
    #[inline]
    pub(crate) fn take_back(&mut self, message_ref: MessageRef) {
        self.out = self.out.saturating_sub(1);
        self.out_bytes = self.out_bytes.saturating_sub(message_ref.body_len.into());
        self.taken.remove(message_ref.seq);
    }

    /// Passes over the next ready entry, because its key is busy.
    pub(crate) fn wait_for_key(&mut self, seq: Seq) {
        if !self.returned.remove(seq) {
            self.cursor = seq + 1;
        }
        self.waiting.insert(seq);
    }

    pub(crate) fn make_ready(&mut self, seq: Seq) {
        if self.acks.is_settled(seq) {
            return;
        }
        if seq < self.cursor {
            self.returned.insert(seq);
        } else if seq < self.reached {
            self.seen.insert(seq);
        }
        self.add_stray(seq);
    }

    /// Moves the cursor past all that an earlier leader may have delivered.
    pub(crate) fn withhold_reserved(&mut self) {
        let mut passed = Seqs::default();
        passed.insert_range(self.cursor..self.delivered_below());
        passed.remove_all(&self.taken);
        passed.remove_all(&self.acks.deferred);
        self.withheld.add_all(&passed);
        self.cursor = self.delivered_below();
    }

    pub(crate) fn return_withheld(&mut self) {
        let mut withheld = std::mem::take(&mut self.withheld);
        self.acks.remove_settled_from(&mut withheld);
        self.returned.add_all(&withheld);
        self.strays.iter_mut().for_each(|strays| strays.add_all(&withheld));
    }

    /// The ready entries in the order of their delivery, for reading ahead.
    pub(crate) fn upcoming(&self, end: Seq) -> impl Iterator<Item = Seq> {
        let from_cursor = std::iter::successors(Some(self.cursor), |seq| Some(self.acks.next_unsettled(seq + 1)));
        self.returned.iter().chain(from_cursor.take_while(move |&seq| seq < end))
    }
}
