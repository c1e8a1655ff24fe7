use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tokio::sync::{Notify, watch};

use crate::meters::Buckets;
use crate::store::Disk;

/// The state of the disk, which all shards share.
pub(crate) struct Health {
    free_floor: u64,
    pub free_bytes: AtomicU64,
    disk_is_low: AtomicBool,
    pub alarm_changed: Notify,
    pub sync_times: Buckets,
    failure: watch::Sender<Option<String>>,
}

impl Health {
    pub(crate) fn new(free_floor: u64) -> Self {
        Self {
            free_floor,
            free_bytes: AtomicU64::new(0),
            disk_is_low: AtomicBool::new(false),
            alarm_changed: Notify::new(),
            sync_times: Buckets::of_times(),
            failure: watch::Sender::new(None),
        }
    }

    #[inline]
    pub(crate) fn disk_is_low(&self) -> bool {
        self.disk_is_low.load(Relaxed)
    }

    pub(crate) fn measure(&self, disk: &dyn Disk) {
        let Ok(free) = disk.free_bytes() else { return };
        self.free_bytes.store(free, Relaxed);
        let margin = if self.disk_is_low() { (self.free_floor / 16).min(64 << 20) } else { 0 };
        let low = free < self.free_floor.saturating_add(margin);
        if self.disk_is_low.swap(low, Relaxed) != low {
            if low {
                tracing::warn!(free, floor = self.free_floor, "disk space is low: publishers are blocked");
            } else {
                tracing::info!(free, "there is disk space again: publishers go on");
            }
            self.alarm_changed.notify_one();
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
