//! The broker's clocks. Durations use a steady clock that never steps, and only dates follow the wall clock.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// Milliseconds. A date counts them from the Unix epoch. A steady time equals the date until the wall clock steps.
pub(crate) type Timestamp = u64;

/// A length of time in milliseconds.
pub(crate) type Millis = u64;

pub(crate) const NEVER: Timestamp = u64::MAX;

/// One reading of both clocks.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Now {
    /// The date at which the process began, plus the time that has really passed since.
    pub steady: Timestamp,
    pub date: Timestamp,
}

#[derive(Clone)]
pub(crate) struct Clock {
    read: Arc<dyn Fn() -> Now + Send + Sync>,
    /// The offset from this process's steady time to that of its data folder.
    shift: Arc<AtomicI64>,
    /// In a cluster, the offset from this process's steady time to the date that the nodes have agreed on.
    date_shift: Arc<AtomicI64>,
}

/// The `date_shift` of a clock whose date is the machine's own.
const OWN_DATE: i64 = i64::MIN;

impl Clock {
    pub(crate) fn new(read: impl Fn() -> Now + Send + Sync + 'static) -> Self {
        Self { read: Arc::new(read), shift: Arc::default(), date_shift: Arc::new(OWN_DATE.into()) }
    }

    pub(crate) fn system() -> Self {
        let since_epoch = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let (start, start_date) = (Instant::now(), since_epoch());
        Self::new(move || Now { steady: millis(start_date + start.elapsed()), date: millis(since_epoch()) })
    }

    #[inline]
    pub(crate) fn read(&self) -> Now {
        let now = self.read_machine();
        match self.date_shift.load(Relaxed) {
            OWN_DATE => now,
            shift => Now { date: now.steady.saturating_add_signed(shift), ..now },
        }
    }

    /// A reading with the machine's own date, whatever the cluster has agreed on.
    #[inline]
    pub(crate) fn read_machine(&self) -> Now {
        (self.read)()
    }

    pub(crate) fn set_date_shift(&self, shift: i64) {
        self.date_shift.store(shift, Relaxed);
    }

    pub(crate) fn date(&self) -> Timestamp {
        self.read().date
    }

    /// A steady time that goes on across restarts, for deadlines that are stored outside queues.
    pub(crate) fn now(&self) -> Timestamp {
        self.read().steady.saturating_add_signed(self.shift.load(Relaxed))
    }

    /// The date of a time that [`Self::now`] gave.
    pub(crate) fn date_of(&self, time: Timestamp) -> Timestamp {
        let now = self.read();
        time.saturating_add_signed(difference(now.date, now.steady) - self.shift.load(Relaxed))
    }

    pub(crate) fn set_shift(&self, shift: i64) {
        self.shift.store(shift, Relaxed);
    }
}

pub(crate) fn difference(later: Timestamp, earlier: Timestamp) -> i64 {
    later.wrapping_sub(earlier) as i64
}

pub(crate) fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

/// The longest TTL, delay or timeout: ten years, as in RabbitMQ.
pub(crate) const LONGEST: Millis = 315_360_000_000;
