//! Telling operators when a link that is connected does not move its messages.

use std::time::Duration;

use tokio::time::Instant;

use super::Pump;
use crate::status::State;

/// How long a full queue, and a destination that says nothing, may keep a message before the link counts as blocked.
const FULL_FOR: Duration = Duration::from_secs(1);
const SILENT_FOR: Duration = Duration::from_secs(10);

const LOG_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Health {
    last_answer: Instant,
    /// Why the last message was parked, and whether the log has yet to say so.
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

impl Pump<'_> {
    pub(super) fn report(&mut self) {
        let (now, parked) = (Instant::now(), self.backlog.parked_count());
        let refusal = (parked > 0).then(|| {
            format!("the destination has refused {parked} of its messages, the last with {}", self.health.parked_reason)
        });
        if let Some(refusal) = &refusal
            && self.health.has_unlogged_parked
            && is_due(&mut self.health.parked_logged_at, now)
        {
            self.health.has_unlogged_parked = false;
            self.attempt.warn("a link keeps messages that its destination refuses", refusal);
        }
        self.attempt.status.set_backlog(self.backlog.len(), parked, refusal.clone());

        let Some(end) = self.destination.end() else { return };
        let alarm = end.alarm().map(|reason| format!("the destination has blocked publishers: {reason}"));
        if alarm.is_none() && self.destination.has_failed && self.backlog.len() > parked {
            return;
        }
        let blockage = alarm.or_else(|| self.find_blockage(now));
        if let Some(reason) = &blockage
            && is_due(&mut self.health.blocked_logged_at, now)
        {
            self.attempt.warn("a link is blocked", reason);
        }
        let moves_nothing = !self.health.has_forwarded_since_parking || self.backlog.has_parked_too_much();
        match blockage.or(refusal.filter(|_| moves_nothing)) {
            Some(reason) => _ = self.attempt.status.set(Some(State::Blocked(reason))),
            None => self.attempt.announce_running(),
        }
    }

    fn find_blockage(&self, now: Instant) -> Option<String> {
        if self.backlog.full_since().is_some_and(|since| now >= since + FULL_FOR) {
            return Some("a queue at the destination is full, and refuses messages".to_owned());
        }
        let is_silent = self.backlog.has_in_flight() && now >= self.health.last_answer + SILENT_FOR;
        is_silent.then(|| "the destination confirms nothing".to_owned())
    }
}
