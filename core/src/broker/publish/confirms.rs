//! Publisher confirms that wait for an fsync or for replication.

use std::collections::VecDeque;

use crate::broker::shards::barrier::{Barrier, Barriers};
use crate::shard::PublishStatus;
use crate::types::delivery::Event;

/// One entry for each flush, the oldest first.
#[derive(Default)]
pub(super) struct PendingConfirms(VecDeque<(Barriers, PendingBatch)>);

enum PendingBatch {
    Decided(Vec<Event>),
    /// Tokens and their statuses, to which the barriers may yet add refusals.
    Undecided(Vec<u64>, Vec<PublishStatus>),
}

impl PendingConfirms {
    /// The status of `tokens[n]` is `statuses[n + 1]`. Confirms that need no barrier go to `ready`.
    pub(super) fn push(
        &mut self,
        tokens: Vec<u64>,
        statuses: Vec<PublishStatus>,
        barriers: Barriers,
        ready: &mut Vec<Event>,
    ) {
        if tokens.is_empty() {
            return;
        }
        if barriers.iter().any(Barrier::brings_outcome) {
            return self.0.push_back((barriers, PendingBatch::Undecided(tokens, statuses)));
        }
        let mut later = Vec::new();
        for (&token, &status) in tokens.iter().zip(&statuses[1..]) {
            push_confirm(
                token,
                status,
                if status == PublishStatus::AcceptedAfterFsync { &mut later } else { &mut *ready },
            );
        }
        if !later.is_empty() {
            self.0.push_back((barriers, PendingBatch::Decided(later)));
        }
    }

    pub(super) fn drain_ready(&mut self, out: &mut Vec<Event>) {
        while let Some((barriers, batch)) = self.0.pop_front_if(|(barriers, _)| barriers.iter().all(Barrier::is_passed))
        {
            match batch {
                PendingBatch::Decided(confirms) => out.extend(confirms),
                PendingBatch::Undecided(tokens, mut statuses) => {
                    for outcome in barriers.iter().filter_map(Barrier::outcome) {
                        outcome.mark_refused(&mut statuses);
                    }
                    for (&token, &status) in tokens.iter().zip(&statuses[1..]) {
                        push_confirm(token, status, out);
                    }
                }
            }
        }
    }
}

/// Consecutive tokens share one event.
#[inline]
fn push_confirm(token: u64, status: PublishStatus, events: &mut Vec<Event>) {
    match events.last_mut() {
        _ if status == PublishStatus::Refused => events.push(Event::Refused(token)),
        Some(Event::Confirmed(run)) if run.end == token => run.end += 1,
        _ => events.push(Event::Confirmed(token..token + 1)),
    }
}
