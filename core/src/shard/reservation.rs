//! Knowing after a crash which messages may have been delivered, without logging each delivery.
//!
//! A reader logs a bound a little ahead of its deliveries, and stays below the last one that a crash cannot undo. After
//! a restart, what lies below the bound is flagged as redelivered. The bound moves by about a second's worth at a time.

use super::reader::Role;
use super::{Command, Context, Level, Queue, QueueKey, ReaderId, Seq, Slot};
use crate::time::{Millis, Timestamp};

const STEP_TIME: Millis = 1000;
const SMALLEST_STEP: u32 = 32;
const LARGEST_STEP: u32 = 1 << 17;

#[derive(Default)]
pub(crate) struct Reservation {
    /// The last bound in the log.
    pub logged: Seq,
    /// Entries below this may be delivered.
    safe: Seq,
    /// Entries below this need no thought.
    unchecked: Seq,
    step: u32,
    moved_at: Timestamp,
}

impl Reservation {
    pub(super) fn restored(bound: Seq) -> Self {
        Self { logged: bound, safe: bound, ..Self::default() }
    }

    fn set_safe(&mut self, safe: Seq) {
        self.safe = safe;
        self.unchecked = safe.min(self.logged.saturating_sub(u64::from(self.step / 2)));
    }
}

/// A bound that waits for its sync.
pub(crate) struct PendingBound {
    pub queue: QueueKey,
    reader: ReaderId,
    level: Level,
    bound: Seq,
}

impl Queue {
    /// If not, the queue is served again when it may.
    #[inline]
    pub(super) fn may_deliver(&mut self, reader: ReaderId, slot: Slot, cx: &mut Context) -> bool {
        slot.transient
            || slot.seq < self.track(reader, slot.level).reservation.unchecked
            || self.reserve(reader, slot.level, slot.seq, cx)
    }

    #[cold]
    fn reserve(&mut self, reader: ReaderId, level: Level, seq: Seq, cx: &mut Context) -> bool {
        if !cx.journal.durable || self.reader(reader).role == Role::Private {
            self.track_mut(reader, level).reservation.unchecked = Seq::MAX;
            return true;
        }
        let reservation = &mut self.track_mut(reader, level).reservation;
        if seq + u64::from(reservation.step / 2) >= reservation.logged {
            let is_brisk = cx.now < reservation.moved_at + STEP_TIME;
            reservation.step =
                (if is_brisk { 4 * reservation.step } else { reservation.step / 2 }).clamp(SMALLEST_STEP, LARGEST_STEP);
            reservation.moved_at = cx.now;
            let (bound, first_new) =
                (reservation.logged.max(seq + u64::from(reservation.step)), reservation.safe.max(seq));
            self.commit(Command::Reserve { reader, level, bound }, cx);

            // An entry that is not in the log before this frame cannot survive a crash without the bound.
            let lane = self.lane(level);
            let is_atomic =
                first_new >= lane.end() || lane.get(first_new).is_some_and(|entry| entry.position >= cx.journal.head);
            let queue = self.key;
            let reservation = &mut self.track_mut(reader, level).reservation;
            if is_atomic {
                reservation.set_safe(bound);
            } else {
                reservation.set_safe(reservation.safe);
                cx.new_bounds.push(PendingBound { queue, reader, level, bound });
            }
        }
        seq < self.track(reader, level).reservation.safe
    }

    /// Lets all priorities share the sync that one of them waits for, so that their messages leave together.
    #[cold]
    pub(super) fn reserve_in_every_lane(&mut self, reader: ReaderId, cx: &mut Context) {
        for level in self.levels() {
            if let Some(seq) = self.next_seq(reader, level)
                && seq >= self.track(reader, level).reservation.logged
            {
                self.reserve(reader, level, seq, cx);
            }
        }
    }

    pub(super) fn handle_bound_synced(&mut self, pending: &PendingBound, cx: &mut Context) {
        // The group may have been reset or deleted since.
        if let Some(track) = self.reader_mut(pending.reader).tracks.get_mut(usize::from(pending.level)) {
            let reservation = &mut track.reservation;
            reservation.set_safe(reservation.safe.max(pending.bound.min(reservation.logged)));
            self.touch(cx);
        }
    }

    /// Lowers the bounds of a reader that has lost its last consumer to what was really delivered.
    pub(super) fn give_back_reservations(&mut self, reader: ReaderId, cx: &mut Context) {
        for level in 0..self.reader(reader).tracks.len() {
            let track = self.track(reader, level as Level);
            let (bound, reservation) = (track.delivered_below(), &track.reservation);
            if bound < reservation.logged && reservation.safe == reservation.logged {
                self.commit(Command::Reserve { reader, level: level as Level, bound }, cx);
                self.track_mut(reader, level as Level).reservation = Reservation::restored(bound);
            }
        }
    }
}
