//! Limits on how many connections or channels a user or vhost may have.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::broker::cluster::NodeId;
use crate::types::error::{Error, Resource, Result};

/// Counts something against a limit. Lowering the limit takes nothing away.
pub(crate) struct Quota {
    used: AtomicU64,
    /// What the other nodes had used when they last said so.
    used_elsewhere: Mutex<BTreeMap<NodeId, u64>>,
    limit: AtomicU64,
}

/// One of what a [`Quota`] counts, until it is dropped.
pub(crate) struct Permit(Arc<Quota>);

impl Default for Quota {
    fn default() -> Self {
        Self { used: AtomicU64::new(0), used_elsewhere: Mutex::default(), limit: AtomicU64::new(u64::MAX) }
    }
}

impl Quota {
    /// The quotas of connections and of channels that all users without an account share.
    pub(crate) fn unlimited() -> [Arc<Self>; 2] {
        static SHARED: std::sync::LazyLock<[Arc<Quota>; 2]> = std::sync::LazyLock::new(Default::default);
        SHARED.clone()
    }

    pub(crate) fn limit(&self) -> Option<u64> {
        Some(self.limit.load(Relaxed)).filter(|&limit| limit != u64::MAX)
    }

    pub(crate) fn set_limit(&self, limit: Option<u64>) {
        self.limit.store(limit.unwrap_or(u64::MAX), Relaxed);
    }

    pub(crate) fn used_here(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub(crate) fn set_used_on(&self, node: NodeId, used: u64) {
        self.used_elsewhere.lock().insert(node, used);
    }

    pub(crate) fn acquire(self: &Arc<Self>, what: &'static str, of: impl FnOnce() -> Resource) -> Result<Permit> {
        let limit = self.limit.load(Relaxed);
        let room = self.used_elsewhere.lock().values().fold(limit, |room, &used| room.saturating_sub(used));
        match self.used.fetch_update(Relaxed, Relaxed, |used| (used < room).then_some(used + 1)) {
            Ok(_) => Ok(Permit(self.clone())),
            Err(_) => Err(Error::LimitReached { what, limit, resource: of() }),
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.used.fetch_sub(1, Relaxed);
    }
}
