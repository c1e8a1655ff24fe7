//! A shard's own time, in which its arrivals and deadlines are stored.
//!
//! It runs with the monotonic clock, and never steps back. The log and the checkpoints record how far the wall clock is
//! from it, so it goes on after a restart where it would have been, and a replica never falls behind its leader's.

use serde::{Deserialize, Serialize};

use crate::shard::Shard;
use crate::shard::log::command::Command;
use crate::shard::queues::CATALOG;
use crate::types::time::{Now, Timestamp, difference};

/// Marks a deadline that is a date, and so follows the wall clock. It sorts after all others.
pub(crate) const DATE: Timestamp = 1 << 62;

/// A smaller difference between two readings is not a step of the wall clock: the thread may have been preempted.
const SMALLEST_STEP: u64 = 100;

/// The shard's time at some moment, and how far the wall clock was ahead of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Anchor {
    time: Timestamp,
    offset: i64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct ShardClock {
    last_reading: Now,
    /// From the steady time of the process to the shard's.
    pub shift: i64,
    /// From the shard's time to the date.
    offset: i64,
    /// False for a new shard, and for one that format 1 wrote.
    pub is_anchored: bool,
}

impl ShardClock {
    fn time(&self) -> Timestamp {
        self.last_reading.steady.saturating_add_signed(self.shift)
    }

    /// The present, as a deadline that is a date.
    pub(crate) fn date_deadline(&self) -> Timestamp {
        self.last_reading.date | DATE
    }

    /// For an arrival or a deadline.
    #[inline]
    pub(crate) fn date_of(&self, time: Timestamp) -> Timestamp {
        if time >= DATE { time - DATE } else { time.saturating_add_signed(self.offset) }
    }

    pub(crate) fn time_of(&self, date: Timestamp) -> Timestamp {
        date.saturating_add_signed(-self.offset)
    }

    /// A deadline of either kind in the shard's time.
    pub(crate) fn due_at(&self, deadline: Timestamp) -> Timestamp {
        match deadline.checked_sub(DATE) {
            Some(date) => date.saturating_add_signed(difference(self.time(), self.last_reading.date)),
            None => deadline,
        }
    }

    pub(crate) fn anchor(&self) -> Anchor {
        Anchor { time: self.time(), offset: self.offset }
    }

    fn set_time(&mut self, time: Timestamp) {
        self.shift = difference(time, self.last_reading.steady);
        self.offset = difference(self.last_reading.date, time);
    }
}

impl Shard {
    pub(crate) fn clock(&self) -> ShardClock {
        self.cx.clock
    }

    pub(crate) fn read_clock(&mut self, now: Now) {
        let (cx, clock) = (&mut self.cx.now, &mut self.cx.clock);
        // Threads read the clocks before they wait for the lock, so a reading can be older than the last.
        if now.steady < clock.last_reading.steady {
            return;
        }
        clock.last_reading = now;
        *cx = clock.time();
        let offset = difference(now.date, clock.time());
        if offset.abs_diff(clock.offset) >= SMALLEST_STEP {
            clock.offset = offset;
            if clock.is_anchored && self.cx.journal.is_serving() {
                self.log_clock();
            }
        }
    }

    pub(crate) fn log_clock(&mut self) {
        self.cx.clock.is_anchored = true;
        self.cx.journal.record(CATALOG, &Command::Clock(self.cx.clock.anchor()));
    }

    /// Goes on from a stored time. The wall clock alone can tell how long the broker has been down since.
    pub(crate) fn resume_clock(&mut self, Anchor { time, offset }: Anchor) {
        let clock = &mut self.cx.clock;
        if clock.is_anchored && self.cx.journal.replication.is_some() {
            // The leader's wall clock says nothing about this node's.
            return self.advance_clock_to(time);
        }
        let resumed = time.max(clock.last_reading.date.saturating_add_signed(-offset));
        // Without a step the two clocks agree, and rounding must not part them.
        let is_unstepped = resumed.abs_diff(clock.last_reading.steady) <= 1;
        clock.set_time(if is_unstepped { clock.last_reading.steady } else { resumed });
        clock.offset = if is_unstepped { 0 } else { clock.offset };
        clock.is_anchored = true;
        self.cx.now = clock.time();
    }

    /// For a time that the log shows to have passed.
    pub(crate) fn advance_clock_to(&mut self, time: Timestamp) {
        if time > self.cx.now {
            self.cx.clock.set_time(time);
            self.cx.now = time;
        }
    }
}
