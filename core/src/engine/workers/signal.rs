//! Waking a worker thread.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Wakes one worker thread. A notification while the thread is awake ends its next wait at once.
#[derive(Default)]
pub(crate) struct Signal {
    is_notified: Mutex<bool>,
    condvar: Condvar,
    #[cfg(simulation)]
    pub(super) for_task: tokio::sync::Notify,
}

impl Signal {
    pub(crate) fn notify(&self) {
        *self.is_notified.lock() = true;
        self.condvar.notify_one();
        #[cfg(simulation)]
        self.for_task.notify_one();
    }

    pub(super) fn wait(&self, timeout: Duration) {
        let mut is_notified = self.is_notified.lock();
        if !*is_notified {
            self.condvar.wait_for(&mut is_notified, timeout);
        }
        *is_notified = false;
    }
}
