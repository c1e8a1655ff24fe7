//! A shard's two sets of timers: one for durations, and one for dates.

use super::clock::{DATE, ShardClock};
use super::timers::{SavedTimers, Timer, TimerLoad, TimerRunKey, Timers};
use crate::shard::context::Context;
use crate::types::time::{NEVER, Timestamp};

/// The present for each set.
pub(super) type CurrentTimes = [Timestamp; 2];

pub(crate) struct Schedule([Timers; 2]);

impl Context {
    #[inline]
    pub(crate) fn current_times(&self) -> CurrentTimes {
        [self.clock.now(), self.clock.date_deadline()]
    }

    pub(crate) fn add_timer(&mut self, timer: Timer) {
        let set = usize::from(timer.due >= DATE);
        let times = self.current_times();
        self.timers.0[set].add(timer, times[set]);
    }
}

impl Schedule {
    pub(crate) fn new(first_stored: [Option<TimerRunKey>; 2], batch: usize) -> Self {
        Self(first_stored.map(|first| Timers::new(first, batch)))
    }

    fn set_of(&mut self, due: Timestamp) -> &mut Timers {
        &mut self.0[usize::from(due >= DATE)]
    }

    /// Changes since the last checkpoint.
    pub(crate) fn changes(&self) -> usize {
        self.0.iter().map(Timers::changes).sum()
    }

    pub(crate) fn need_saving(&self, times: CurrentTimes) -> bool {
        self.0.iter().zip(times).any(|(set, now)| set.need_saving(now))
    }

    /// The next timer to fire.
    pub(crate) fn first(&self, clock: &ShardClock) -> Option<Timer> {
        self.0.iter().filter_map(Timers::first).min_by_key(|timer| clock.due_at(timer.due)).copied()
    }

    /// `first` is what [`Self::first`] gave.
    pub(crate) fn pop(&mut self, first: &Timer) {
        self.set_of(first.due).pop(first);
    }

    /// When the first timer is due that has not fired, in memory or not.
    pub(crate) fn first_unfired(&self, clock: &ShardClock) -> Timestamp {
        self.0.iter().filter_map(Timers::first_unfired).map(|timer| clock.due_at(timer.due)).min().unwrap_or(NEVER)
    }

    pub(crate) fn next_wake(&self, clock: &ShardClock) -> Timestamp {
        let [durations, dates] = &self.0;
        durations.next_wake().min(clock.due_at(dates.next_wake().max(DATE)))
    }

    pub(crate) fn refire(&mut self) {
        for set in &mut self.0 {
            set.refire();
        }
    }

    pub(crate) fn poll_loads(&mut self, times: CurrentTimes) -> impl Iterator<Item = TimerLoad> {
        self.0.iter_mut().zip(times).filter_map(|(set, now)| set.poll_load(now))
    }

    pub(crate) fn handle_loaded(&mut self, load: &TimerLoad, found: Vec<Timer>, next: Option<TimerRunKey>) {
        self.set_of(load.from.0.due).handle_loaded(load, found, next);
    }

    pub(crate) fn save(&mut self, times: CurrentTimes, is_needed: impl Fn(&Timer) -> bool) -> [SavedTimers; 2] {
        [0, 1].map(|set| self.0[set].save(times[set], &is_needed))
    }

    pub(crate) fn handle_saved(&mut self) {
        for set in &mut self.0 {
            set.handle_saved();
        }
    }
}
