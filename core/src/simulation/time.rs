//! The simulation's clocks: real time, which the model counts in, and a wall clock that can be wrong.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use crate::types::time::{Clock, Now};

/// Late enough for the wall clock to step back by years.
const START: u64 = 1 << 40;

#[derive(Clone, Default)]
pub(super) struct Time {
    elapsed: Arc<AtomicU64>,
    wall_error: Arc<AtomicI64>,
}

impl Time {
    pub(super) fn now(&self) -> u64 {
        START + self.elapsed.load(Relaxed)
    }

    pub(super) fn date(&self) -> u64 {
        self.now().saturating_add_signed(self.wall_error.load(Relaxed))
    }

    pub(super) fn pass(&self, millis: u64) {
        self.elapsed.fetch_add(millis, Relaxed);
    }

    pub(super) fn set_wall_error(&self, millis: i64) {
        self.wall_error.store(millis, Relaxed);
    }

    /// The clock as a process that starts now sees it.
    pub(super) fn clock(&self) -> Clock {
        let time = self.clone();
        let error_at_start = self.wall_error.load(Relaxed);
        Clock::new(move || Now { steady: time.now().saturating_add_signed(error_at_start), date: time.date() })
    }
}
