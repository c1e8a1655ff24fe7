//! Whether this node may trust what it knows.
//!
//! A change of the topology is answered once every node with a lease has applied it. So a node without a lease may be
//! routing by old bindings, and must confirm nothing.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::time::Instant;

pub(super) const TICK: Duration = Duration::from_millis(100);

/// A process that stands still for this many milliseconds may have been replaced as a leader.
pub(super) const PAUSE_THRESHOLD: u64 = 500;

/// For how long after a stall deliveries from before it may still turn up.
const PAUSE_MEMORY: u64 = 1000;

/// Times are milliseconds since `start`.
pub(crate) struct NodeLease {
    start: Instant,
    leased_until: AtomicU64,
    lapses: AtomicU64,
    last_beat: AtomicU64,
    doubt_until: AtomicU64,
}

/// Equal at two moments only if the lease held all the time between them.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct LeaseEpoch(u64);

impl NodeLease {
    pub(super) fn new() -> Self {
        let [leased_until, lapses, last_beat, doubt_until] = [0; 4].map(AtomicU64::new);
        Self { start: Instant::now(), leased_until, lapses, last_beat, doubt_until }
    }

    fn now(&self) -> u64 {
        self.start.elapsed().as_millis() as u64
    }

    pub(crate) fn lease(&self) -> Option<LeaseEpoch> {
        (self.now() < self.leased_until.load(SeqCst)).then(|| LeaseEpoch(self.lapses.load(SeqCst)))
    }

    /// Returns whether the lease had run out.
    pub(super) fn extend(&self, until: Instant) -> bool {
        let had_lapsed = self.lease().is_none();
        self.lapses.fetch_add(had_lapsed.into(), SeqCst);
        self.leased_until.fetch_max(until.saturating_duration_since(self.start).as_millis() as u64, SeqCst);
        had_lapsed
    }

    pub(super) fn lapsed_for(&self) -> Duration {
        Duration::from_millis(self.now().saturating_sub(self.leased_until.load(SeqCst)))
    }

    pub(super) fn tick(&self) {
        let now = self.now();
        if now > self.last_beat.load(SeqCst) + PAUSE_THRESHOLD {
            self.doubt_until.store(now + PAUSE_MEMORY, SeqCst);
        }
        self.last_beat.store(now, SeqCst);
    }

    /// Whether what is delivered now may have gone to another consumer while this process stood still.
    pub(crate) fn recently_paused(&self) -> bool {
        let now = self.now();
        now > self.last_beat.load(SeqCst) + PAUSE_THRESHOLD || now < self.doubt_until.load(SeqCst)
    }
}
