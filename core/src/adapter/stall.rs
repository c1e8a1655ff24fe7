//! Finding out whether a connection holds memory that others wait for, and does nothing to free it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

use crate::types::budget::MemoryBudget;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A connection is stalled when it has carried less than `MIN_PROGRESS` bytes over this many checks.
const STALLED_CHECKS: u32 = 5;
const MIN_PROGRESS: u64 = 64 << 10;

/// Watches one connection, for as long as it holds unfinished messages or output that is not written.
pub struct StallWatch {
    timer: Pin<Box<Sleep>>,
    progress: u64,
    quiet_checks: u32,
}

impl StallWatch {
    /// `progress` is a count of bytes that grows while the connection frees what it holds.
    pub fn new(progress: u64) -> Self {
        Self { timer: Box::pin(sleep(CHECK_INTERVAL)), progress, quiet_checks: 0 }
    }

    /// Ready when [`Self::must_close`] is to be asked.
    pub fn poll_due(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        ready!(self.timer.as_mut().poll(cx));
        self.timer.as_mut().reset(Instant::now() + CHECK_INTERVAL);
        let _ = self.timer.as_mut().poll(cx);
        Poll::Ready(())
    }

    /// `held` must leave out what is held only because the broker makes the connection wait.
    pub fn must_close(&mut self, budget: &MemoryBudget, held: usize, progress: u64) -> bool {
        if held == 0 || progress.abs_diff(self.progress) >= MIN_PROGRESS {
            (self.progress, self.quiet_checks) = (progress, 0);
            return false;
        }
        self.quiet_checks = self.quiet_checks.saturating_add(1);
        self.quiet_checks >= STALLED_CHECKS && budget.must_give_up(held)
    }
}
