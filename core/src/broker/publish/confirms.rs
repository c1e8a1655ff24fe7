//! The confirms that a publisher is owed.

use std::collections::VecDeque;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::broker::cluster::{BatchAck, Refusals};
use crate::broker::shards::{ShardRef, Shards};
use crate::shard::{Position, PublishStatus};
use crate::types::delivery::Event;
use crate::types::error::Result;

pub(crate) enum Barrier {
    Sync(u8, Position),
    Ack(Arc<BatchAck>),
}

pub(crate) type Barriers = SmallVec<[Barrier; 2]>;

impl Barrier {
    fn is_passed(&self, shards: &Shards) -> bool {
        match self {
            Self::Sync(shard, end) => matches!(shards.get(*shard), ShardRef::Local(engine) if engine.is_synced(*end)),
            Self::Ack(receipt) => receipt.get().is_some(),
        }
    }

    /// Returns whether another node's full queue has refused a message.
    pub(crate) async fn wait(&self, shards: &Shards) -> Result<bool> {
        match self {
            Self::Sync(shard, end) => match shards.get(*shard) {
                ShardRef::Local(engine) => engine.synced(*end).await.map(|()| false),
                ShardRef::Relayed(_) => Ok(false),
            },
            Self::Ack(receipt) => receipt.wait().await,
        }
    }
}

/// Oldest first.
#[derive(Default)]
pub(super) struct PendingConfirms(VecDeque<(Barriers, PendingBatch)>);

enum PendingBatch {
    Decided(Vec<Event>),
    /// Tokens and their verdicts, which other nodes have yet to add to.
    Undecided(Vec<u64>, Vec<PublishStatus>),
}

impl PendingConfirms {
    /// The verdict on each token is one further on. What needs no wait goes to `now`.
    pub(super) fn push(
        &mut self,
        tokens: Vec<u64>,
        statuses: Vec<PublishStatus>,
        waits: Barriers,
        now: &mut Vec<Event>,
    ) {
        if waits.iter().any(|wait| matches!(wait, Barrier::Ack(_))) {
            return self.0.extend((!tokens.is_empty()).then_some((waits, PendingBatch::Undecided(tokens, statuses))));
        }
        let mut later = Vec::new();
        for (&token, &status) in tokens.iter().zip(&statuses[1..]) {
            push_confirm(
                token,
                status,
                if status == PublishStatus::AcceptedAfterFsync { &mut later } else { &mut *now },
            );
        }
        self.0.extend((!later.is_empty()).then_some((waits, PendingBatch::Decided(later))));
    }

    pub(super) fn drain_ready(&mut self, shards: &Shards, out: &mut Vec<Event>) {
        while let Some((waits, owed)) =
            self.0.pop_front_if(|(waits, _)| waits.iter().all(|wait| wait.is_passed(shards)))
        {
            let (tokens, mut statuses) = match owed {
                PendingBatch::Undecided(tokens, statuses) => (tokens, statuses),
                PendingBatch::Decided(answers) => {
                    out.extend(answers);
                    continue;
                }
            };
            for wait in &waits {
                match if let Barrier::Ack(receipt) = wait { receipt.get() } else { None } {
                    Some(Refusals::All) => statuses.fill(PublishStatus::Refused),
                    Some(Refusals::These(refused)) => {
                        refused.iter().for_each(|&at| {
                            statuses.get_mut(at as usize).into_iter().for_each(|it| *it = PublishStatus::Refused)
                        });
                    }
                    None => {}
                }
            }
            tokens.iter().zip(&statuses[1..]).for_each(|(&token, &status)| push_confirm(token, status, out));
        }
    }
}

#[inline]
fn push_confirm(token: u64, status: PublishStatus, events: &mut Vec<Event>) {
    match events.last_mut() {
        _ if status == PublishStatus::Refused => events.push(Event::Refused(token)),
        Some(Event::Confirmed(run)) if run.end == token => run.end += 1,
        _ => events.push(Event::Confirmed(token..token + 1)),
    }
}
