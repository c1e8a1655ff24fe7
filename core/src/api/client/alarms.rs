//! Holding a publisher back while the disk is nearly full or memory is short. A client that does not publish never
//! hears of either.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use super::Client;
use crate::types::budget::{MemoryBudget, MemoryUse};
use crate::types::delivery::Event;
use crate::types::error::{Error, Result};

/// How much more a client may publish once the disk is low, so that the acks between its messages still get through.
const BYTES_AFTER_DISK_ALARM: u32 = 256 << 10;

/// The same while the budget is tight. Halfway from there to its limit, nothing more is allowed.
const BYTES_WHILE_TIGHT: u32 = 16 << 10;

/// How long a single request waits for memory before it is refused.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

/// What one client has published, in bytes.
#[derive(Default)]
pub(super) struct Alarms {
    since_disk_low: u32,
    since_tight: u32,
    /// Not yet compared with the budget, which is asked once for each flush.
    unchecked: u32,
    is_announced: bool,
    is_link: bool,
}

impl Alarms {
    /// What the client is not held back for.
    fn exempt(&self, budget: &MemoryBudget) -> usize {
        if self.is_link { budget.used_for(MemoryUse::Links) } else { 0 }
    }

    fn ceiling(&self, budget: &MemoryBudget) -> usize {
        budget.publish_limit() + self.exempt(budget)
    }

    #[inline]
    pub(super) fn is_throttling(&self) -> bool {
        self.since_disk_low > BYTES_AFTER_DISK_ALARM || self.since_tight > BYTES_WHILE_TIGHT
    }
}

impl Client {
    #[inline]
    pub(super) fn count_against_alarms(&mut self, bytes: usize) {
        let alarm = &mut self.publisher.alarm;
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
        alarm.unchecked = alarm.unchecked.saturating_add(bytes);
        if self.broker.0.environment.health.disk_is_low() {
            alarm.since_disk_low = alarm.since_disk_low.saturating_add(bytes);
        }
    }

    #[inline]
    pub(super) fn check_memory(&mut self) {
        let alarm = &mut self.publisher.alarm;
        let budget = self.broker.memory_budget();
        let bytes = mem::take(&mut alarm.unchecked);
        if bytes > 0 && budget.used() > alarm.ceiling(budget) {
            let published = alarm.since_tight.saturating_add(bytes);
            let step = budget.limit() / 8;
            let is_spent = budget.used() > alarm.ceiling(budget) + step || published as usize > step / 8;
            alarm.since_tight = if is_spent { u32::MAX } else { published };
        }
    }

    /// Ends the waits whose cause is gone. Returns an event if the client has become blocked or unblocked.
    pub(super) fn poll_alarms(&mut self, waker: &Waker) -> Option<Event> {
        let alarm = &mut self.publisher.alarm;
        let environment = &self.broker.0.environment;
        if !environment.health.disk_is_low() {
            alarm.since_disk_low = 0;
        }
        if alarm.since_tight > 0 && environment.budget.used() <= alarm.ceiling(&environment.budget) {
            alarm.since_tight = 0;
        }
        let lacks_memory = alarm.since_tight > BYTES_WHILE_TIGHT;
        if lacks_memory {
            environment.budget.wake_at(alarm.ceiling(&environment.budget), waker);
        }
        let is_blocked = alarm.since_disk_low > 0 || lacks_memory;
        if mem::replace(&mut alarm.is_announced, is_blocked) == is_blocked {
            return None;
        }
        self.session.blocked.store(is_blocked, Relaxed);
        Some(if is_blocked { Event::Blocked } else { Event::Unblocked })
    }

    /// For a link's destination. It is not held back for the memory that links hold, which its publishing frees.
    pub fn mark_as_link(&mut self) {
        self.publisher.alarm.is_link = true;
    }

    /// Why the client has got [`Event::Blocked`], in RabbitMQ's words.
    pub fn blocked_reason(&self) -> &'static str {
        if self.publisher.alarm.since_disk_low > 0 { "low on disk" } else { "low on memory" }
    }

    /// Logs and evicts a client that a [`StallWatch`](crate::StallWatch) has given up on.
    pub fn evict_as_stalled(&self) {
        const REASON: &str = "the broker is short of memory, and this connection holds messages that do not move";
        if !self.session.is_evicted() {
            self.log_error("closing a stalled connection", REASON);
            self.session.evict(REASON);
        }
    }

    /// Whether a shard has yet to write what this client has published.
    pub(crate) fn is_ahead_of_disk(&self) -> bool {
        self.outbox.was_throttled()
    }

    /// For a publish that is a request of its own, and so cannot be throttled by the one before it. It waits a moment
    /// while the budget is tight, and then fails.
    pub async fn await_memory(&self) -> Result<()> {
        let budget = self.broker.memory_budget();
        if !budget.is_tight() {
            return Ok(());
        }
        let room = budget.reserve(MemoryUse::Messages, 0, budget.publish_limit());
        tokio::time::timeout(REQUEST_TIMEOUT, room).await.map(drop).map_err(|_| Error::ShortOfMemory("new messages"))
    }
}
