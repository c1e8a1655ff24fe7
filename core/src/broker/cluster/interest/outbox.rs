//! The updates that one other node has yet to accept.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::broker::topology::Update;

pub(super) struct Queued {
    pub position: u64,
    pub vhost: Arc<str>,
    pub update: Update,
}

#[derive(Default)]
pub(super) struct Outbox {
    backlog: Mutex<Backlog>,
    has_grown: Notify,
    /// The peer has accepted everything up to this position.
    delivered: watch::Sender<u64>,
}

#[derive(Default)]
struct Backlog {
    /// The last position that was assigned.
    end: u64,
    updates: VecDeque<Queued>,
}

impl Outbox {
    pub(super) fn end(&self) -> u64 {
        self.backlog.lock().end
    }

    pub(super) fn len(&self) -> usize {
        self.backlog.lock().updates.len()
    }

    pub(super) fn push(&self, vhost: &Arc<str>, updates: impl Iterator<Item = Update>) {
        let mut backlog = self.backlog.lock();
        for update in updates {
            backlog.end += 1;
            let position = backlog.end;
            backlog.updates.push_back(Queued { position, vhost: vhost.clone(), update });
        }
        self.has_grown.notify_one();
    }

    /// Queues updates in place of a refused one. They keep its position, so whoever waits for it goes on waiting.
    pub(super) fn push_again(&self, refused: &Queued, updates: impl Iterator<Item = Update>) {
        let queued = updates.map(|update| Queued { position: refused.position, vhost: refused.vhost.clone(), update });
        self.backlog.lock().updates.extend(queued);
    }

    /// Returns a position that only a batch which is sent after this call can reach.
    pub(super) fn push_barrier(&self) -> u64 {
        let mut backlog = self.backlog.lock();
        backlog.end += 1;
        self.has_grown.notify_one();
        backlog.end
    }

    /// Takes the oldest updates, and returns them with the current end.
    pub(super) fn take(&self, most: usize) -> (Vec<Queued>, u64) {
        let mut backlog = self.backlog.lock();
        let count = most.min(backlog.updates.len());
        (backlog.updates.drain(..count).collect(), backlog.end)
    }

    /// Notes that the batch which was taken at `end` has been answered.
    pub(super) fn handle_answered(&self, end: u64) {
        let oldest = self.backlog.lock().updates.iter().map(|queued| queued.position).min();
        self.delivered.send_replace(oldest.map_or(end, |oldest| end.min(oldest - 1)));
    }

    /// Releases all who wait, because one of the two sessions has ended.
    pub(super) fn close(&self) {
        self.delivered.send_replace(u64::MAX);
    }

    pub(super) fn is_delivered(&self, position: u64) -> bool {
        *self.delivered.borrow() >= position
    }

    pub(super) async fn await_delivered(&self, position: u64) {
        let _ = self.delivered.subscribe().wait_for(|&delivered| delivered >= position).await;
    }

    pub(super) async fn await_work(&self) {
        while self.is_delivered(self.end()) {
            self.has_grown.notified().await;
        }
    }
}
