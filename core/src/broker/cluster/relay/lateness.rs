//! Noticing replies that were held up, by a commit or on the way, without clocks that agree.
//!
//! The message in a late delivery may have gone to another consumer meanwhile, so it is flagged as redelivered.

use std::time::Duration;

use tokio::time::Instant;

use crate::broker::cluster::node_lease::PAUSE_THRESHOLD;

/// Two clocks differ by less than one part in this many.
const DRIFT: u32 = 1000;

/// Of one stream.
#[derive(Default)]
pub(super) struct Lateness {
    /// When the last reply was made and when it came.
    last: Option<(Duration, Instant)>,
    /// How much longer it took than the quickest.
    lag: Duration,
}

impl Lateness {
    /// `made` is by the host's clock.
    pub(super) fn is_late(&mut self, made: Duration, came: Instant) -> bool {
        if let Some((last_made, last_came)) = self.last.replace((made, came)) {
            let gap = came - last_came;
            self.lag = (self.lag + gap - gap / DRIFT).saturating_sub(made.saturating_sub(last_made));
        }
        is_too_long(self.lag)
    }
}

pub(super) fn is_too_long(time: Duration) -> bool {
    time > Duration::from_millis(PAUSE_THRESHOLD)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each reply is when it was made and when it came, in milliseconds.
    fn late_ones(replies: impl IntoIterator<Item = (u64, u64)>) -> Vec<u64> {
        let (start, mut lateness, ms) = (Instant::now(), Lateness::default(), Duration::from_millis);
        replies
            .into_iter()
            .filter(|&(made, came)| lateness.is_late(ms(made), start + ms(came)))
            .map(|it| it.0)
            .collect()
    }

    #[test]
    fn replies_that_sat_out_a_partition_are_late_and_the_next_are_not() {
        let replies = [(9000, 2), (9010, 15), (9020, 900), (9300, 901), (9800, 902), (9910, 912), (70_000, 61_003)];
        assert_eq!(late_ones(replies), [9020, 9300]);
    }

    #[test]
    fn a_slower_clock_makes_nothing_late() {
        assert!(late_ones((0..100_000).map(|n| (n * 9997, n * 10_000))).is_empty());
    }
}
