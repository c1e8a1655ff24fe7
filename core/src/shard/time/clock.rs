//! A shard's own time, in which its arrivals and deadlines are stored.
//!
//! It runs with the monotonic clock, and never steps back. The log and the checkpoints record how far the wall clock is
//! from it, so it goes on after a restart where it would have been. A new leader goes on in the same way, by the date
//! that the cluster has agreed on. Until then, a replica trusts only the log.

use serde::{Deserialize, Serialize};

use crate::shard::context::Context;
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
    /// Added to the process's steady time to give the shard's time.
    pub shift: i64,
    /// Added to the shard's time to give the wall-clock date.
    offset: i64,
    /// False for a new shard, and for one that format 1 wrote.
    pub is_anchored: bool,
    /// On a follower: the latest time in the log, and its leader's offset.
    leaders: Option<Anchor>,
}

impl ShardClock {
    /// Never steps back.
    #[inline]
    pub(crate) fn now(&self) -> Timestamp {
        self.last_reading.steady.saturating_add_signed(self.shift)
    }

    /// The present, as a deadline that is a date.
    pub(crate) fn date_deadline(&self) -> Timestamp {
        self.last_reading.date | DATE
    }

    /// The wall-clock time of an arrival or a deadline.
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
            Some(date) => date.saturating_add_signed(difference(self.now(), self.last_reading.date)),
            None => deadline,
        }
    }

    pub(crate) fn anchor(&self) -> Anchor {
        self.leaders.unwrap_or(Anchor { time: self.now(), offset: self.offset })
    }

    fn set_time(&mut self, time: Timestamp) {
        self.shift = difference(time, self.last_reading.steady);
        self.offset = difference(self.last_reading.date, time);
    }

    /// Takes a reading of the clocks. Returns whether the wall clock has stepped, which the log must record.
    pub(crate) fn read(&mut self, now: Now) -> bool {
        // Threads read the clocks before they wait for the lock, so a reading can be older than the last.
        if now.steady < self.last_reading.steady {
            return false;
        }
        self.last_reading = now;
        let offset = difference(now.date, self.now());
        let has_stepped = offset.abs_diff(self.offset) >= SMALLEST_STEP;
        if has_stepped {
            self.offset = offset;
        }
        has_stepped && self.is_anchored
    }

    /// Takes a follower to its leader's time. It then runs a little behind, by how long the log took to arrive.
    pub(crate) fn follow(&mut self, anchor: Anchor) {
        self.leaders = Some(anchor);
        self.is_anchored = true;
        self.set_time(anchor.time);
    }

    /// Sets the time of a replica that begins to lead. Without an anchor, its time is the date.
    pub(crate) fn lead(&mut self) {
        let anchor = self.leaders.take();
        self.resume(anchor.unwrap_or_default());
        self.is_anchored = anchor.is_some();
    }

    /// Goes on from a stored time. The wall clock alone can tell how long the broker has been down since.
    pub(crate) fn resume(&mut self, Anchor { time, offset }: Anchor) {
        let resumed = time.max(self.last_reading.date.saturating_add_signed(-offset));
        // Without a step the two clocks agree, and rounding must not part them.
        if resumed.abs_diff(self.last_reading.steady) <= 1 {
            self.shift = 0;
            self.offset = difference(self.last_reading.date, self.last_reading.steady);
            self.offset *= i64::from(self.offset.abs() > 1);
        } else {
            self.set_time(resumed);
        }
        self.is_anchored = true;
    }

    /// Moves on to a time that the log shows to have passed.
    pub(crate) fn advance_to(&mut self, time: Timestamp) {
        if let Some(leaders) = &mut self.leaders {
            leaders.time = leaders.time.max(time);
        }
        if time > self.now() {
            self.set_time(time);
        }
    }
}

impl Context {
    pub(crate) fn log_clock(&mut self) {
        self.clock.is_anchored = true;
        self.journal.record(CATALOG, &Command::Clock(self.clock.anchor()));
    }
}
