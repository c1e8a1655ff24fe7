//! Timers for single messages. Only those due soon are in memory.
//!
//! A checkpoint stores its new timers as sorted runs, since inserting each into the index would touch a page for
//! each. Runs overlap in time. Reading them in the order of their first timers merges them.

use std::collections::BTreeSet;
use std::mem;

use serde::{Deserialize, Serialize};

use crate::shard::log::entry::ReaderId;
use crate::types::ids::{MessageRef, QueueId};
use crate::types::time::{Millis, NEVER, Timestamp};

/// How long before they are due stored timers are read.
const LEAD: Millis = 2000;

/// Ordered by when it is due. It fires once that time has passed, and may fire again after a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Timer {
    pub due: Timestamp,
    pub queue: QueueId,
    pub reader: ReaderId,
    pub message_ref: MessageRef,
    /// The `AckState::timer_mark` of the wait that ends, or zero if the message expires.
    pub attempt: u32,
}

/// A stored run: its first timer, and a number that tells it from others that start alike.
pub(crate) type TimerRunKey = (Timer, u64);

pub(crate) struct TimerLoad {
    pub from: TimerRunKey,
    pub count: usize,
    epoch: u64,
}

/// What a checkpoint does to the stored timers.
pub(crate) struct SavedTimers {
    /// Timers to store that also stay in memory.
    pub kept: Vec<Timer>,
    pub distant: Vec<Timer>,
    /// All that were due before this have fired, and those still needed are in `kept`.
    pub spent_before: Timestamp,
}

pub(crate) struct Timers {
    near: BTreeSet<Timer>,
    /// How many are read at once.
    batch: usize,
    /// The timers in `near` that the index lacks.
    unsaved: Vec<Timer>,
    /// Timers that are too far off for `near`. They reach it later through the index.
    distant: Vec<Timer>,
    first_distant: Option<Timer>,
    /// The first of the distant ones that are being saved.
    first_saving: Option<Timer>,
    /// The first stored run that may not have been read.
    horizon: Option<TimerRunKey>,
    /// Changes when the horizon moves back, which outdates a load in progress.
    epoch: u64,
    loading: bool,
    /// These stay in the index until their effect is logged, so that a crash makes them fire again.
    fired: Vec<Timer>,
    fired_since_save: usize,
}

fn earlier<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).min()
}

impl Timers {
    pub(crate) fn new(first_stored: Option<TimerRunKey>, batch: usize) -> Self {
        Self {
            near: BTreeSet::new(),
            batch,
            unsaved: Vec::new(),
            distant: Vec::new(),
            first_distant: None,
            first_saving: None,
            horizon: first_stored,
            epoch: 0,
            loading: false,
            fired: Vec::new(),
            fired_since_save: 0,
        }
    }

    pub(crate) fn add(&mut self, timer: Timer, now: Timestamp) {
        if timer.due < now + 5 * LEAD && self.near.len() < 16 * self.batch {
            self.near.insert(timer);
            self.unsaved.push(timer);
        } else {
            self.first_distant = earlier(self.first_distant, Some(timer));
            self.distant.push(timer);
        }
    }

    /// Changes since the last checkpoint.
    pub(crate) fn changes(&self) -> usize {
        self.unsaved.len() + self.distant.len() + self.fired_since_save
    }

    /// Whether a timer will be late unless there is a checkpoint soon.
    pub(crate) fn need_saving(&self, now: Timestamp) -> bool {
        self.first_distant.is_some_and(|first| first.due <= now + LEAD)
    }

    /// No timer before this is missing from `near`.
    fn complete_up_to(&self) -> Option<Timer> {
        earlier(earlier(self.first_distant, self.first_saving), self.horizon.map(|(first, _)| first))
    }

    pub(crate) fn first(&self) -> Option<&Timer> {
        self.near.first().filter(|&&first| self.complete_up_to().is_none_or(|end| first <= end))
    }

    pub(crate) fn first_unfired(&self) -> Option<Timer> {
        earlier(self.near.first().copied(), self.complete_up_to())
    }

    pub(crate) fn pop(&mut self, first: &Timer) {
        self.fired.extend(self.near.take(first));
        self.fired_since_save += 1;
    }

    /// A follower passes over its timers. Those whose effect was never logged are due again when it leads.
    pub(crate) fn refire(&mut self) {
        self.near.extend(self.fired.drain(..));
    }

    pub(crate) fn next_wake(&self) -> Timestamp {
        let fire = self.first().map_or(NEVER, |timer| timer.due.saturating_add(1));
        fire.min(self.next_load().map_or(NEVER, |(first, _)| first.due.saturating_sub(LEAD)))
    }

    fn next_load(&self) -> Option<TimerRunKey> {
        let horizon = self.horizon.filter(|_| !self.loading)?;
        let is_stocked = self.near.len() > 2 * self.batch && self.near.first().is_some_and(|first| *first <= horizon.0);
        (!is_stocked).then_some(horizon)
    }

    pub(crate) fn poll_load(&mut self, now: Timestamp) -> Option<TimerLoad> {
        let from = self.next_load().filter(|(first, _)| first.due <= now + LEAD)?;
        self.loading = true;
        Some(TimerLoad { from, count: self.batch, epoch: self.epoch })
    }

    pub(crate) fn handle_loaded(&mut self, load: &TimerLoad, found: Vec<Timer>, next: Option<TimerRunKey>) {
        self.loading = false;
        if load.epoch == self.epoch {
            self.near.extend(found);
            self.horizon = next;
        }
    }

    pub(crate) fn save(&mut self, now: Timestamp, is_needed: impl Fn(&Timer) -> bool) -> SavedTimers {
        let spent_before = self.first_unfired().map_or(now, |first| first.due.min(now));
        self.fired.retain(&is_needed);
        self.fired_since_save = 0;
        self.first_saving = self.first_distant.take();
        let mut kept = mem::take(&mut self.unsaved);
        let mut distant = mem::take(&mut self.distant);
        kept.retain(&is_needed);
        kept.extend(&self.fired);
        distant.retain(&is_needed);
        SavedTimers { kept, distant, spent_before }
    }

    pub(crate) fn handle_saved(&mut self) {
        if let Some(first) = self.first_saving.take() {
            self.horizon = earlier(self.horizon, Some((first, 0)));
            self.epoch += 1;
        }
    }
}
