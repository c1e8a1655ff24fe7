//! This node's lease on its copy of the catalog.
//!
//! A catalog change is answered once every node with a lease has applied it. A node without a lease may therefore be
//! routing with outdated bindings, and must confirm nothing.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::time::Instant;

pub(super) const TICK: Duration = Duration::from_millis(100);

/// The session of a node is expired 3 s after its lease, at the earliest. This leaves a margin.
const LONG_LAPSE: Duration = Duration::from_secs(2);

/// All times are in milliseconds since `start`.
pub(crate) struct NodeLease {
    start: Instant,
    leased_until: AtomicU64,
    /// How often the lease has been renewed after it had expired.
    lapses: AtomicU64,
}

/// Identifies one uninterrupted lease. Two epochs are equal only if the lease never expired between them.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct LeaseEpoch(u64);

impl NodeLease {
    pub(super) fn new() -> Self {
        Self { start: Instant::now(), leased_until: AtomicU64::new(0), lapses: AtomicU64::new(0) }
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

    /// Whether the other nodes may have ended this node's session without its knowing.
    pub(crate) fn has_long_expired(&self) -> bool {
        self.lapsed_for() >= LONG_LAPSE
    }
}
