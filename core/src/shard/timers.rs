//! Timers for single messages. All are in the index after a checkpoint; only the nearest stay in memory.

use std::collections::BTreeSet;
use std::mem;

use super::{QueueId, ReaderId, Slot};
use crate::time::{Millis, NEVER, Timestamp};

/// How long before they are due stored timers are read.
const LEAD: Millis = 2000;

/// Ordered by when it is due. It fires once that time has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timer {
    pub due: Timestamp,
    pub queue: QueueId,
    pub reader: ReaderId,
    pub slot: Slot,
    /// The failed delivery whose back-off ends, or zero if the message expires.
    pub attempt: u32,
}

pub(crate) struct TimerLoad {
    pub from: Timer,
    pub count: usize,
    epoch: u64,
}

pub(crate) struct Timers {
    near: BTreeSet<Timer>,
    /// How many saved timers stay in memory.
    keep: usize,
    /// From here on, the index may have timers that `near` lacks.
    horizon: Option<Timer>,
    /// Changes when timers leave memory, which outdates a load in progress.
    epoch: u64,
    loading: bool,
    unsaved: Vec<Timer>,
    /// These stay in the index until their effect is logged, so that a crash makes them fire again.
    fired: Vec<Timer>,
    fired_since_save: usize,
}

impl Timers {
    pub(crate) fn new(first_stored: Option<Timer>, keep: usize) -> Self {
        let (near, unsaved, fired) = Default::default();
        Self { near, keep, horizon: first_stored, epoch: 0, loading: false, unsaved, fired, fired_since_save: 0 }
    }

    pub(crate) fn add(&mut self, timer: Timer) {
        self.near.insert(timer);
        self.unsaved.push(timer);
    }

    /// Changes since the last checkpoint.
    pub(crate) fn changes(&self) -> usize {
        self.unsaved.len() + self.fired_since_save
    }

    pub(crate) fn first(&self) -> Option<&Timer> {
        self.near.first().filter(|&first| self.horizon.is_none_or(|horizon| *first < horizon))
    }

    pub(crate) fn pop_first(&mut self) {
        self.fired.extend(self.near.pop_first());
        self.fired_since_save += 1;
    }

    pub(crate) fn next_wake(&self) -> Timestamp {
        let fire = self.first().map_or(NEVER, |timer| timer.due.saturating_add(1));
        fire.min(self.next_load().map_or(NEVER, |from| from.due.saturating_sub(LEAD)))
    }

    fn next_load(&self) -> Option<Timer> {
        let horizon = self.horizon.filter(|_| !self.loading)?;
        let crowded = self.near.len() > self.keep && self.first().is_some_and(|first| first.due + LEAD < horizon.due);
        let stocked = self.near.len() > 2 * self.keep && self.first().is_some();
        (!crowded && !stocked).then_some(horizon)
    }

    pub(crate) fn poll_load(&mut self, now: Timestamp) -> Option<TimerLoad> {
        let from = self.next_load().filter(|from| from.due <= now + LEAD)?;
        self.loading = true;
        Some(TimerLoad { from, count: self.keep, epoch: self.epoch })
    }

    /// `found` has at most `count` timers, and `next` is the one after them.
    pub(crate) fn handle_loaded(&mut self, load: &TimerLoad, found: Vec<Timer>, next: Option<Timer>) {
        self.loading = false;
        if load.epoch == self.epoch {
            self.near.extend(found);
            self.horizon = next;
        }
    }

    /// The timers that a checkpoint must add and remove.
    pub(crate) fn save(&mut self, is_needed: impl Fn(&Timer) -> bool) -> (Vec<Timer>, Vec<Timer>) {
        let mut added = mem::take(&mut self.unsaved);
        added.retain(|timer| {
            is_needed(timer) || {
                self.near.remove(timer);
                false
            }
        });
        let removed;
        (self.fired, removed) = mem::take(&mut self.fired).into_iter().partition(is_needed);
        self.fired_since_save = 0;
        (added, removed)
    }

    /// Lets go of distant timers, now that the index has them. The caller drops them outside the lock.
    pub(crate) fn handle_saved(&mut self) -> BTreeSet<Timer> {
        let Some(&cut) = self.near.iter().nth(self.keep) else { return BTreeSet::new() };
        let distant = self.near.split_off(&cut);
        self.near.extend(self.unsaved.iter().filter(|timer| distant.contains(timer)));
        self.horizon = Some(self.horizon.map_or(cut, |horizon| horizon.min(cut)));
        self.epoch += 1;
        distant
    }
}
