//! Counts over the last minute, hour and day.

use serde::{Deserialize, Serialize};

use super::time::{Millis, Timestamp};

/// Each span is kept in this many steps, of which the newest is still filling.
const STEPS: usize = 6;

const SPANS: [Millis; 3] = [60_000, 3_600_000, 86_400_000];

/// Each count leaves out up to a sixth of its span, at the old end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Recent {
    pub minute: u64,
    pub hour: u64,
    pub day: u64,
}

/// It takes no memory until something is counted.
#[derive(Default)]
pub(crate) struct RecentCount(Option<Box<Steps>>);

#[derive(Clone, Default)]
struct Steps {
    counts: [[u64; STEPS]; 3],
    updated_at: Timestamp,
}

impl Steps {
    fn add(&mut self, count: u64, now: Timestamp) {
        for (counts, span) in self.counts.iter_mut().zip(SPANS) {
            let [last, current] = [self.updated_at, now].map(|time| time / (span / STEPS as u64));
            (last + 1..=current).take(STEPS).for_each(|step| counts[step as usize % STEPS] = 0);
            counts[current as usize % STEPS] += count;
        }
        self.updated_at = now;
    }
}

impl RecentCount {
    pub(crate) fn add(&mut self, count: u64, now: Timestamp) {
        if count > 0 {
            self.0.get_or_insert_default().add(count, now);
        }
    }

    pub(crate) fn read(&self, now: Timestamp) -> Recent {
        let mut steps = self.0.as_deref().cloned().unwrap_or_default();
        steps.add(0, now);
        let [minute, hour, day] = steps.counts.map(|counts| counts.iter().sum());
        Recent { minute, hour, day }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_leave_each_span_in_turn() {
        let start = 1_800_000_000_000;
        let mut count = RecentCount::default();
        count.add(5, start);
        count.add(2, start + 45_000);
        let read = |after| count.read(start + after);
        assert_eq!(read(49_000), Recent { minute: 7, hour: 7, day: 7 });
        assert_eq!(read(61_000), Recent { minute: 2, hour: 7, day: 7 });
        assert_eq!(read(3_700_000), Recent { minute: 0, hour: 0, day: 7 });
        assert_eq!(read(90_000_000), Recent::default());
    }
}
