//! This node's lease on its copy of the catalog, and detection of process pauses.
//!
//! A catalog change is answered once every node with a lease has applied it. A node without a lease may therefore be
//! routing with outdated bindings, and must confirm nothing.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::time::Instant;

pub(super) const TICK: Duration = Duration::from_millis(100);

/// A process that is paused for this many milliseconds may have been replaced as a leader.
pub(super) const PAUSE_THRESHOLD: u64 = 500;

/// For how many milliseconds after a pause deliveries from before it may still arrive.
const PAUSE_MEMORY: u64 = 1000;

/// All times are in milliseconds since `start`.
pub(crate) struct NodeLease {
    start: Instant,
    leased_until: AtomicU64,
    /// How often the lease has been renewed after it had expired.
    lapses: AtomicU64,
    last_tick: AtomicU64,
    recently_paused_until: AtomicU64,
}

/// Identifies one uninterrupted lease. Two epochs are equal only if the lease never expired between them.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct LeaseEpoch(u64);

impl NodeLease {
    pub(super) fn new() -> Self {
        Self {
            start: Instant::now(),
            leased_until: AtomicU64::new(0),
            lapses: AtomicU64::new(0),
            last_tick: AtomicU64::new(0),
            recently_paused_until: AtomicU64::new(0),
        }
    }

    fn now(&self) -> u64 {
        self.start.elapsed().as_millis() as u64
    }

    /// The current epoch, or `None` if the lease has expired.
    pub(crate) fn lease(&self) -> Option<LeaseEpoch> {
        (self.now() < self.leased_until.load(SeqCst)).then(|| LeaseEpoch(self.lapses.load(SeqCst)))
    }

    /// Extends the lease. Returns whether it had expired.
    pub(super) fn extend(&self, until: Instant) -> bool {
        let had_lapsed = self.lease().is_none();
        self.lapses.fetch_add(had_lapsed.into(), SeqCst);
        self.leased_until.fetch_max(until.saturating_duration_since(self.start).as_millis() as u64, SeqCst);
        had_lapsed
    }

    pub(super) fn lapsed_for(&self) -> Duration {
        Duration::from_millis(self.now().saturating_sub(self.leased_until.load(SeqCst)))
    }

    /// Call this every [`TICK`]. A long gap between two calls shows that the process was paused.
    pub(super) fn tick(&self) {
        let now = self.now();
        if now > self.last_tick.load(SeqCst) + PAUSE_THRESHOLD {
            self.recently_paused_until.store(now + PAUSE_MEMORY, SeqCst);
        }
        self.last_tick.store(now, SeqCst);
    }

    /// Whether the process was paused just now. If so, a message that it delivers may also have gone to another
    /// consumer.
    pub(crate) fn recently_paused(&self) -> bool {
        let now = self.now();
        now > self.last_tick.load(SeqCst) + PAUSE_THRESHOLD || now < self.recently_paused_until.load(SeqCst)
    }
}
