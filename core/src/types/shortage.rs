//! A lasting shortage of memory: the alarm, and what waits or gives way meanwhile.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use super::budget::{Charge, MemoryBudget, MemoryUse};
use super::error::{Error, Result};
use super::intake::COUNTED_INPUT;

/// How often [`MemoryBudget::tick`] is called.
pub(crate) const TICK: Duration = Duration::from_millis(250);

/// A burst that the disk takes within this many ticks raises no alarm.
const ALARM_TICKS: u32 = 4;

/// After this many ticks, stalled connections are closed.
const CLOSING_TICKS: u32 = 20;

/// A connection that holds less is never closed.
const LEAST_WORTH_CLOSING: usize = COUNTED_INPUT;

/// How long a read waits for memory before it is refused.
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(20);

const COPY_RETRY_DELAY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Shortage {
    /// For how many ticks in a row memory has been short.
    ticks: AtomicU32,
    /// Whether a copy has had to wait since the last tick, and whether one has gone ahead.
    copy_waited: AtomicBool,
    copy_made: AtomicBool,
}

impl MemoryBudget {
    /// Whether clients have had to wait for memory for a second or more.
    pub fn has_alarm(&self) -> bool {
        self.shortage().ticks.load(Relaxed) >= ALARM_TICKS
    }

    pub(crate) fn tick(&self) {
        let shortage = self.shortage();
        let intake_starves = self.turns().lock().tick(self);
        let has_copied = shortage.copy_made.swap(false, Relaxed);
        let copies_starve = shortage.copy_waited.swap(false, Relaxed) && !has_copied;
        let is_short = self.is_tight() || intake_starves || copies_starve;
        shortage.ticks.store(if is_short { shortage.ticks.load(Relaxed).saturating_add(1) } else { 0 }, Relaxed);
    }

    /// Whether a stalled connection that holds this much must go. The bar falls while the shortage lasts, so those that
    /// hold most go first.
    pub(crate) fn must_give_up(&self, held: usize) -> bool {
        let Some(overdue) = self.shortage().ticks.load(Relaxed).checked_sub(CLOSING_TICKS) else { return false };
        held >= (self.limit() / 8).checked_shr(overdue / 2).unwrap_or(0).max(LEAST_WORTH_CLOSING)
    }

    /// Reserves memory for messages that are about to be read from the disk. It waits for a while, and then fails.
    pub async fn reserve_read(&self, bytes: usize) -> Result<Charge> {
        let bytes = bytes.min(self.limit() / 4);
        if let Some(charge) = self.try_reserve(MemoryUse::Reads, bytes, self.limit()) {
            return Ok(charge);
        }
        let reserving = self.reserve(MemoryUse::Reads, bytes, self.limit());
        tokio::time::timeout(READ_TIMEOUT, reserving).await.map_err(|_| Error::ShortOfMemory("this read"))
    }

    /// Waits for room to copy messages into an answer, for a protocol that cannot share their bodies.
    ///
    /// It waits only for other output. The messages that wait to be copied may well be what fills the rest.
    pub async fn reserve_copy(&self, bytes: usize) -> Charge {
        loop {
            if let Some(charge) = self.try_reserve_share(MemoryUse::Outgoing, bytes, self.limit() / 4) {
                self.shortage().copy_made.store(true, Relaxed);
                return charge;
            }
            self.shortage().copy_waited.store(true, Relaxed);
            tokio::time::sleep(COPY_RETRY_DELAY).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn those_that_hold_most_give_up_first_and_only_while_the_shortage_lasts() {
        let budget = MemoryBudget::new(64 << 20);
        let held = budget.charge(MemoryUse::Messages, 60 << 20);
        let after = |ticks| {
            for _ in 0..ticks {
                budget.tick();
            }
            [8 << 20, 1 << 20, 1000].map(|bytes| budget.must_give_up(bytes))
        };
        assert_eq!(after(CLOSING_TICKS - 1), [false; 3]);
        assert!(budget.has_alarm());
        assert_eq!(after(1), [true, false, false]);
        assert_eq!(after(1000), [true, true, false]);
        drop(held);
        assert_eq!(after(1), [false; 3]);
        assert!(!budget.has_alarm());
    }

    #[tokio::test(start_paused = true)]
    async fn read_that_never_fits_is_refused() {
        let budget = MemoryBudget::new(1000);
        let _held = budget.charge(MemoryUse::Messages, 900);
        assert!(budget.reserve_read(100).await.is_ok());
        assert!(matches!(budget.reserve_read(101).await, Err(Error::ShortOfMemory(_))));
    }
}
