use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Interval, MissedTickBehavior};

/// Half intervals without a sign of life that end a connection: two whole ones, as the specification says.
const PATIENCE: u8 = 4;

pub(crate) enum Beat {
    Send,
    PeerIsDead,
}

pub(crate) struct Heartbeat {
    half_intervals: Option<Interval>,
    silent_for: u8,
    written: u64,
}

impl Heartbeat {
    pub(crate) fn new(seconds: u16) -> Self {
        let half = Duration::from_millis(u64::from(seconds) * 500);
        let half_intervals = (seconds > 0).then(|| {
            let mut ticks = tokio::time::interval_at(Instant::now() + half, half);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            ticks
        });
        Self { half_intervals, silent_for: 0, written: 0 }
    }

    #[inline]
    pub(crate) fn heard(&mut self) {
        self.silent_for = 0;
    }

    /// `written` counts the bytes sent so far. Any traffic serves as a heartbeat.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, written: u64) -> Poll<Beat> {
        while let Some(Poll::Ready(_)) = self.half_intervals.as_mut().map(|ticks| ticks.poll_tick(cx)) {
            self.silent_for += 1;
            if self.silent_for > PATIENCE {
                return Poll::Ready(Beat::PeerIsDead);
            }
            if std::mem::replace(&mut self.written, written) == written {
                self.written += crate::frame::OVERHEAD as u64;
                return Poll::Ready(Beat::Send);
            }
        }
        Poll::Pending
    }
}
