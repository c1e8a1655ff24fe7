//! Limits on what consumers are given: credit that a client grants, and a prefetch that several consumers share.

use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::ids::ConsumerId;

/// How many messages a consumer may be given. Unlike a prefetch, settling a message makes no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credit {
    /// Counted from the consumer's first delivery, so that it means the same whatever is still on its way.
    pub total: u64,
    /// What the ready messages do not use up is given back, and [`Event::Drained`](crate::Event::Drained) says so.
    pub drains: bool,
}

impl Credit {
    pub const UNLIMITED: Self = Self::up_to(u64::MAX);

    pub const fn up_to(total: u64) -> Self {
        Self { total, drains: false }
    }
}

/// A limit on how many unacknowledged messages several consumers of one client hold together.
#[derive(Clone, Default)]
pub struct SharedCredit(Arc<Mutex<Inner>>);

#[derive(Default)]
struct Inner {
    /// The most messages that may be held. Zero means no limit.
    limit: usize,
    held: usize,
    waiting: Vec<ConsumerId>,
    /// The consumer that last got credit. Waiting consumers are served in round robin after it.
    last_served: Option<ConsumerId>,
}

impl SharedCredit {
    pub(crate) fn set_limit(&self, limit: usize) {
        self.0.lock().limit = limit;
    }

    pub(crate) fn limit(&self) -> usize {
        self.0.lock().limit
    }

    /// An id for this limit, by which a shard's leader on another node knows it.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn is_unused(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    /// Takes credit for one message, or records that `consumer` is waiting. It never overtakes other waiting consumers.
    pub(crate) fn acquire(&self, consumer: ConsumerId) -> bool {
        let mut inner = self.0.lock();
        let granted = inner.has_room() && inner.waiting.iter().all(|&waiting| waiting == consumer);
        if granted {
            inner.held += 1;
            inner.last_served = Some(consumer);
        } else if !inner.waiting.contains(&consumer) {
            inner.waiting.push(consumer);
        }
        granted
    }

    pub(crate) fn charge(&self, messages: usize) {
        self.0.lock().held += messages;
    }

    pub(crate) fn release(&self, messages: usize) {
        let mut inner = self.0.lock();
        inner.held = inner.held.saturating_sub(messages);
    }

    /// The consumers to resume, if there is credit for them.
    pub(crate) fn take_waiting(&self) -> Vec<ConsumerId> {
        let mut inner = self.0.lock();
        if !inner.has_room() {
            return Vec::new();
        }
        let mut waiting = mem::take(&mut inner.waiting);
        waiting.sort_unstable_by_key(|&consumer| (Some(consumer) <= inner.last_served, consumer));
        waiting
    }
}

impl Inner {
    fn has_room(&self) -> bool {
        self.limit == 0 || self.held < self.limit
    }
}
