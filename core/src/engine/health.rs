//! Whether the broker can still write: free disk space, and the first storage failure.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use tokio::sync::{Notify, watch};

use crate::store::Disk;
use crate::types::histogram::Buckets;

const OWN_DISK: u8 = 1;
const OTHER_NODE_DISK: u8 = 2;

/// The state of the disk, which all shards share.
pub(crate) struct Health {
    free_floor: u64,
    pub free_bytes: AtomicU64,
    /// The size of the data folder's file system, as it was at the start.
    pub disk_size: std::sync::OnceLock<u64>,
    low_disks: AtomicU8,
    pub alarm_changed: Notify,
    pub sync_times: Buckets,
    /// How long shards' locks were held.
    pub lock_hold_times: Buckets,
    /// How long threads waited for a shard's lock that another thread had.
    pub lock_wait_times: Buckets,
    failure: watch::Sender<Option<String>>,
}

impl Health {
    pub(crate) fn new(free_floor: u64) -> Self {
        Self {
            free_floor,
            free_bytes: AtomicU64::new(0),
            disk_size: Default::default(),
            low_disks: AtomicU8::new(0),
            alarm_changed: Notify::new(),
            sync_times: Buckets::of_times(),
            lock_hold_times: Buckets::of_times(),
            lock_wait_times: Buckets::of_times(),
            failure: watch::Sender::new(None),
        }
    }

    #[inline]
    pub(crate) fn disk_is_low(&self) -> bool {
        self.low_disks.load(Relaxed) != 0
    }

    pub(crate) fn own_disk_is_low(&self) -> bool {
        self.low_disks.load(Relaxed) & OWN_DISK != 0
    }

    pub(crate) fn set_other_disk_is_low(&self, low: bool) {
        if self.set_low(OTHER_NODE_DISK, low) {
            tracing::warn!(low, "another node's disk space has changed, and publishers are blocked while it is low");
        }
    }

    /// Sets or clears one disk's alarm bit. Returns whether it changed.
    fn set_low(&self, disk: u8, low: bool) -> bool {
        let before =
            if low { self.low_disks.fetch_or(disk, Relaxed) } else { self.low_disks.fetch_and(!disk, Relaxed) };
        let has_changed = (before & disk != 0) != low;
        if has_changed {
            self.alarm_changed.notify_one();
        }
        has_changed
    }

    pub(crate) fn measure(&self, disk: &dyn Disk) {
        let Ok(free) = disk.free_bytes() else { return };
        self.free_bytes.store(free, Relaxed);
        self.disk_size.get_or_init(|| disk.size().unwrap_or(free));
        let margin = if self.own_disk_is_low() { (self.free_floor / 16).min(64 << 20) } else { 0 };
        let low = free < self.free_floor.saturating_add(margin);
        if self.set_low(OWN_DISK, low) {
            if low {
                tracing::warn!(free, floor = self.free_floor, "disk space is low: publishers are blocked");
            } else {
                tracing::info!(free, "there is disk space again: publishers go on");
            }
        }
    }

    pub(crate) fn fail(&self, problem: String) {
        self.failure.send_if_modified(|failure| failure.is_none() && failure.replace(problem).is_none());
    }

    pub(crate) fn failed_with(&self) -> Option<String> {
        self.failure.borrow().clone()
    }

    /// Waits until the store fails, and says why.
    pub(crate) async fn failure(&self) -> String {
        let _ = self.failure.subscribe().wait_for(Option::is_some).await;
        self.failed_with().unwrap_or_default()
    }
}
