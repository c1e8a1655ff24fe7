//! The time that a cluster's nodes share. The consensus layer agrees on it, so that no node's own wall clock decides.

use std::sync::atomic::Ordering::{Acquire, Release};

use serde::{Deserialize, Serialize};

use super::{Cluster, Node};
use crate::types::time::difference;

/// A node's clocks at one moment, in milliseconds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ClockReading {
    /// The time of its process, which never steps.
    pub monotonic: u64,
    /// Its machine's wall clock.
    pub wall: u64,
    /// The cluster's date and its steady time, once the node has them.
    pub agreed: Option<(u64, u64)>,
}

impl Cluster {
    /// Until then, this node neither leads a shard nor serves clients.
    pub(super) fn is_clock_set(&self) -> bool {
        self.is_clock_set.load(Acquire)
    }
}

impl Node {
    pub fn read_clocks(&self) -> ClockReading {
        let clock = &self.broker.0.environment.clock;
        let machine = clock.read_machine();
        let agreed = self.cluster.is_clock_set().then(|| (clock.date(), clock.now()));
        ClockReading { monotonic: machine.steady, wall: machine.date, agreed }
    }

    /// Sets the cluster's date and steady time, as they were at `monotonic`.
    pub fn set_clocks(&self, monotonic: u64, (date, steady): (u64, u64)) {
        let clock = &self.broker.0.environment.clock;
        clock.set_date_shift(difference(date, monotonic));
        clock.set_shift(difference(steady, monotonic));
        self.cluster.is_clock_set.store(true, Release);
    }
}
