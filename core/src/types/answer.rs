//! An answer that arrives later, for a client that either polls its mailbox or waits.

use std::sync::{Arc, OnceLock};

use tokio::sync::Notify;

use super::mailbox::Mailbox;

pub(crate) struct Answer<T> {
    value: OnceLock<T>,
    mailbox: Arc<Mailbox>,
    has_arrived: Notify,
}

impl<T> Answer<T> {
    pub(crate) fn new(mailbox: &Arc<Mailbox>) -> Arc<Self> {
        Arc::new(Self { value: OnceLock::new(), mailbox: mailbox.clone(), has_arrived: Notify::new() })
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// Only one task may wait.
    pub(crate) async fn wait(&self) -> &T {
        loop {
            match self.get() {
                Some(value) => return value,
                None => self.has_arrived.notified().await,
            }
        }
    }

    /// Gives the answer, and notifies the mailbox.
    pub(crate) fn set(&self, value: T) {
        let _ = self.value.set(value);
        self.has_arrived.notify_one();
        self.mailbox.notify_now();
    }
}
