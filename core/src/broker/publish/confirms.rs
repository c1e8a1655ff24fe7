//! Publisher confirms that wait for an fsync or for replication.

use std::collections::VecDeque;

use crate::broker::shards::barrier::{Barrier, Barriers};
use crate::shard::PublishStatus;
use crate::types::delivery::Event;

/// One entry for each flush, the oldest first. Flushes that wait for different shards of a cluster are in different
/// lines, so that a shard that is out of reach holds up no confirms of the others.
#[derive(Default)]
pub(super) struct PendingConfirms(Vec<(Line, VecDeque<(Barriers, PendingBatch)>)>);

/// A hash of the shards that a flush waits for.
pub(super) type Line = u64;

const UNCERTAIN: &str = "the broker could not store what this client has sent";

enum PendingBatch {
    Decided(Vec<Event>),
    /// Tokens and their statuses, to which the barriers may yet add refusals.
    Undecided(Vec<u64>, Vec<PublishStatus>),
    /// The same for an atomic flush. If that has failed, the client's state no longer fits the stored one.
    Atomic(Vec<u64>, Vec<PublishStatus>),
}

impl PendingConfirms {
    /// The status of `tokens[n]` is `statuses[n + 1]`. Confirms that need no barrier go to `ready`.
    pub(super) fn push(
        &mut self,
        tokens: Vec<u64>,
        statuses: Vec<PublishStatus>,
        (barriers, line, is_atomic): (Barriers, Line, bool),
        ready: &mut Vec<Event>,
    ) {
        if tokens.is_empty() {
            return;
        }
        if barriers.iter().any(Barrier::brings_outcome) {
            let batch = if is_atomic {
                PendingBatch::Atomic(tokens, statuses)
            } else {
                PendingBatch::Undecided(tokens, statuses)
            };
            return self.line(line).push_back((barriers, batch));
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
            self.line(line).push_back((barriers, PendingBatch::Decided(later)));
        }
    }

    fn line(&mut self, line: Line) -> &mut VecDeque<(Barriers, PendingBatch)> {
        let found = self.0.iter().position(|(known, _)| *known == line);
        let index = found.or_else(|| self.0.iter().position(|(_, flushes)| flushes.is_empty())).unwrap_or_else(|| {
            self.0.reserve_exact(1);
            self.0.push(Default::default());
            self.0.len() - 1
        });
        self.0[index].0 = line;
        &mut self.0[index].1
    }

    pub(super) fn drain_ready(&mut self, out: &mut Vec<Event>) {
        for (_, flushes) in &mut self.0 {
            while let Some((barriers, batch)) =
                flushes.pop_front_if(|(barriers, _)| barriers.iter().all(Barrier::is_passed))
            {
                let outcomes = || barriers.iter().filter_map(Barrier::outcome);
                match batch {
                    PendingBatch::Decided(confirms) => out.extend(confirms),
                    PendingBatch::Atomic(..) if outcomes().any(|outcome| !outcome.is_applied()) => {
                        out.push(Event::Evicted(UNCERTAIN.into()));
                    }
                    PendingBatch::Undecided(tokens, mut statuses) | PendingBatch::Atomic(tokens, mut statuses) => {
                        outcomes().for_each(|outcome| outcome.mark_refused(&mut statuses));
                        for (&token, &status) in tokens.iter().zip(&statuses[1..]) {
                            push_confirm(token, status, out);
                        }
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
