//! Detects replies that were delayed by a slow commit or by the network, without synchronised clocks.
//!
//! The message in a late delivery may have gone to another consumer meanwhile, so it is flagged as redelivered.

use std::time::Duration;

use tokio::time::Instant;

use crate::broker::cluster::node_lease::PAUSE_THRESHOLD;

/// Two nodes' clocks are assumed to run at rates that differ by less than one part in this many.
const DRIFT: u32 = 1000;

/// Tracks the delay of one stream's replies.
#[derive(Default)]
pub(super) struct Lateness {
    /// When the last reply was made, by the leader's clock, and when it arrived, by this node's.
    last: Option<(Duration, Instant)>,
    /// How much longer the last reply took than the quickest one.
    lag: Duration,
}

impl Lateness {
    /// Records a reply, and returns whether it is late. `sent` is by the leader's clock.
    pub(super) fn is_late(&mut self, sent: Duration, arrived: Instant) -> bool {
        if let Some((last_sent, last_arrived)) = self.last.replace((sent, arrived)) {
            let gap = arrived - last_arrived;
            self.lag = (self.lag + gap - gap / DRIFT).saturating_sub(sent.saturating_sub(last_sent));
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

    /// Each reply is given as the times at which it was made and arrived, in milliseconds.
    fn late_ones(replies: impl IntoIterator<Item = (u64, u64)>) -> Vec<u64> {
        let start = Instant::now();
        let mut lateness = Lateness::default();
        let ms = Duration::from_millis;
        replies
            .into_iter()
            .filter(|&(sent, arrived)| lateness.is_late(ms(sent), start + ms(arrived)))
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
