//! Waking a worker thread.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Wakes one worker thread. A ring while it is awake ends its next wait at once.
#[derive(Default)]
pub(crate) struct Signal {
    rung: Mutex<bool>,
    sound: Condvar,
}

impl Signal {
    pub(crate) fn notify(&self) {
        *self.rung.lock() = true;
        self.sound.notify_one();
    }

    pub(super) fn wait(&self, timeout: Duration) {
        let mut rung = self.rung.lock();
        if !*rung {
            self.sound.wait_for(&mut rung, timeout);
        }
        *rung = false;
    }
}
