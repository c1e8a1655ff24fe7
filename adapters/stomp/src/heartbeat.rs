use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Interval, MissedTickBehavior};

/// In milliseconds.
const SHORTEST: u32 = 1000;

/// Half intervals without a sign of life that end a connection.
const PATIENCE: u8 = 4;

/// Milliseconds between the heart-beats of each side, or zero for none.
#[derive(Clone, Copy, Default)]
pub(crate) struct Intervals {
    pub sending: u32,
    pub receiving: u32,
}

impl Intervals {
    /// The answer to a client's `heart-beat` header.
    pub(crate) fn negotiate(header: &str) -> Option<Self> {
        let agree = |wish: &str| {
            wish.trim().parse::<u32>().ok().map(|millis| if millis == 0 { 0 } else { millis.max(SHORTEST) })
        };
        let (sends, wants) = header.split_once(',')?;
        Some(Self { sending: agree(wants)?, receiving: agree(sends)? })
    }
}

pub(crate) enum Beat {
    Send,
    PeerIsDead,
}

pub(crate) struct Heartbeat {
    sending: Option<Interval>,
    receiving: Option<Interval>,
    silent_for: u8,
    written: u64,
}

impl Heartbeat {
    pub(crate) fn new(intervals: Intervals) -> Self {
        // Up to two ticks pass between writes, which must leave a margin within the interval.
        let sending = ticks(Duration::from_millis(intervals.sending.into()) * 9 / 20);
        let receiving = ticks(Duration::from_millis(intervals.receiving.into()) / 2);
        Self { sending, receiving, silent_for: 0, written: 0 }
    }

    #[inline]
    pub(crate) fn heard(&mut self) {
        self.silent_for = 0;
    }

    /// `written` counts the bytes sent so far. Any traffic serves as a heart-beat.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, written: u64) -> Poll<Beat> {
        while is_due(&mut self.receiving, cx) {
            self.silent_for += 1;
            if self.silent_for > PATIENCE {
                return Poll::Ready(Beat::PeerIsDead);
            }
        }
        while is_due(&mut self.sending, cx) {
            if std::mem::replace(&mut self.written, written) == written {
                return Poll::Ready(Beat::Send);
            }
        }
        Poll::Pending
    }
}

fn ticks(period: Duration) -> Option<Interval> {
    (!period.is_zero()).then(|| {
        let mut ticks = tokio::time::interval_at(Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        ticks
    })
}

fn is_due(ticks: &mut Option<Interval>, cx: &mut Context<'_>) -> bool {
    ticks.as_mut().is_some_and(|ticks| ticks.poll_tick(cx).is_ready())
}
