//! Reporting a link that is connected but does not move its messages.

use std::time::Duration;

use tokio::time::Instant;

use super::Forwarder;
use crate::status::State;

/// The link counts as blocked once a queue at the destination has been full for this long.
const BLOCKED_AFTER_FULL: Duration = Duration::from_secs(1);
/// The link counts as blocked once the destination has confirmed nothing for this long.
const BLOCKED_AFTER_SILENCE: Duration = Duration::from_secs(10);

const LOG_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Health {
    last_answer: Instant,
    /// Why the last message was parked.
    parked_reason: String,
    has_unlogged_parked: bool,
    has_forwarded_since_parking: bool,
    parked_logged_at: Option<Instant>,
    blocked_logged_at: Option<Instant>,
}

impl Health {
    pub(super) fn new() -> Self {
        Self {
            last_answer: Instant::now(),
            parked_reason: String::new(),
            has_unlogged_parked: false,
            has_forwarded_since_parking: false,
            parked_logged_at: None,
            blocked_logged_at: None,
        }
    }

    pub(super) fn note_answer(&mut self, now: Instant) {
        self.last_answer = now;
    }

    pub(super) fn note_forwarded(&mut self) {
        self.has_forwarded_since_parking = true;
    }

    pub(super) fn note_parked(&mut self, reason: String) {
        self.parked_reason = reason;
        self.has_unlogged_parked = true;
        self.has_forwarded_since_parking = false;
    }
}

fn is_due(logged_at: &mut Option<Instant>, now: Instant) -> bool {
    let is_due = logged_at.is_none_or(|last| now >= last + LOG_INTERVAL);
    if is_due {
        *logged_at = Some(now);
    }
    is_due
}

impl Forwarder<'_> {
    pub(super) fn report(&mut self) {
        let now = Instant::now();
        let parked = self.backlog.parked_count();
        let refusal = (parked > 0).then(|| {
            format!("the destination has refused {parked} of its messages, the last with {}", self.health.parked_reason)
        });
        if let Some(refusal) = &refusal
            && self.health.has_unlogged_parked
            && is_due(&mut self.health.parked_logged_at, now)
        {
            self.health.has_unlogged_parked = false;
            self.link.warn("a link keeps messages that its destination refuses", refusal);
        }
        self.link.status.set_backlog(self.backlog.len(), parked, refusal.clone());

        let Some(endpoint) = self.destination.endpoint() else { return };
        let alarm = endpoint.alarm().map(|reason| format!("the destination has blocked publishers: {reason}"));
        if alarm.is_none() && self.destination.has_failed && self.backlog.len() > parked {
            return;
        }
        let block_reason = alarm.or_else(|| self.find_block_reason(now));
        if let Some(reason) = &block_reason
            && is_due(&mut self.health.blocked_logged_at, now)
        {
            self.link.warn("a link is blocked", reason);
        }
        let moves_nothing = !self.health.has_forwarded_since_parking || self.backlog.has_parked_too_much();
        match block_reason.or(refusal.filter(|_| moves_nothing)) {
            Some(reason) => _ = self.link.status.set(Some(State::Blocked(reason))),
            None => self.link.report_running(),
        }
    }

    fn find_block_reason(&self, now: Instant) -> Option<String> {
        if self.backlog.full_since().is_some_and(|since| now >= since + BLOCKED_AFTER_FULL) {
            return Some("a queue at the destination is full, and refuses messages".to_owned());
        }
        let is_silent = self.backlog.has_in_flight() && now >= self.health.last_answer + BLOCKED_AFTER_SILENCE;
        is_silent.then(|| "the destination confirms nothing".to_owned())
    }
}
