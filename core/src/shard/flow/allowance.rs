//! A token bucket: how much of a rate limit has been used lately.

use crate::types::flow::Rate;
use crate::types::time::Timestamp;

/// One delivery, in units of which a rate earns its millionths in each millisecond.
const DELIVERY: u64 = 1_000_000_000;

/// A rate, and a time before which its use is unknown.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub rate: Rate,
    /// See `Queue::taken_over_at`. All that the rate allows counts as used at this time.
    pub unknown_before: Timestamp,
}

impl Pace {
    /// A second's worth, but at least one delivery.
    fn burst(self) -> u64 {
        (self.rate.millionths() * 1000).max(DELIVERY)
    }
}

/// It holds no rate of its own, so a new rate takes effect at once.
#[derive(Clone, Copy, Default)]
pub(super) struct Allowance {
    used: u64,
    at: Timestamp,
}

impl Allowance {
    #[inline]
    fn used(self, pace: Pace, now: Timestamp) -> u64 {
        let (used, at) =
            if self.at < pace.unknown_before { (u64::MAX, pace.unknown_before) } else { (self.used, self.at) };
        used.min(pace.burst()).saturating_sub(now.saturating_sub(at).saturating_mul(pace.rate.millionths()))
    }

    /// When the next delivery is allowed, unless that is now.
    #[inline]
    pub(super) fn next_at(self, pace: Pace, now: Timestamp) -> Option<Timestamp> {
        let excess = (self.used(pace, now) + DELIVERY).saturating_sub(pace.burst());
        (excess > 0).then(|| now + excess.div_ceil(pace.rate.millionths()))
    }

    /// When it is as good as new, and so can be forgotten, unless that is now.
    pub(super) fn fresh_at(self, pace: Pace, now: Timestamp) -> Option<Timestamp> {
        let used = if self.at == 0 { 0 } else { self.used(pace, now) };
        (used > 0).then(|| now + used.div_ceil(pace.rate.millionths()))
    }

    #[inline]
    pub(super) fn spend(&mut self, pace: Pace, now: Timestamp) {
        *self = Self { used: self.used(pace, now) + DELIVERY, at: now };
    }
}
