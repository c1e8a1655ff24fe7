//! Histograms with fixed buckets, for metrics.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The bucket bounds for message sizes, in bytes. They equal RabbitMQ's, because its dashboard names them.
pub(crate) const SIZES: [u64; 8] = [100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000];

/// The bucket bounds for durations, in microseconds.
const TIMES: [u64; 14] =
    [100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 5_000_000];

/// How many values fell into each bucket.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Histogram {
    /// The largest value of each bucket but the last, which has no bound.
    pub bounds: &'static [u64],
    pub counts: Vec<u64>,
    pub sum: u64,
}

pub(crate) struct Buckets {
    bounds: &'static [u64],
    pub counts: Box<[AtomicU64]>,
    pub sum: AtomicU64,
}

impl Buckets {
    pub(crate) fn new(bounds: &'static [u64]) -> Self {
        Self { bounds, counts: (0..=bounds.len()).map(|_| AtomicU64::new(0)).collect(), sum: AtomicU64::new(0) }
    }

    pub(crate) fn of_times() -> Self {
        Self::new(&TIMES)
    }

    pub(crate) fn add_time(&self, time: Duration) {
        let micros = time.as_micros() as u64;
        self.counts[self.bounds.partition_point(|&bound| bound < micros)].fetch_add(1, Relaxed);
        self.sum.fetch_add(micros, Relaxed);
    }

    pub(crate) fn read(&self) -> Histogram {
        let counts = self.counts.iter().map(|count| count.load(Relaxed)).collect();
        Histogram { bounds: self.bounds, counts, sum: self.sum.load(Relaxed) }
    }
}
