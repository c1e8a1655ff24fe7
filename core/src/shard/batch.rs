//! The batch that a client submits to one shard, and its outcome.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::consumer::holdings::Settlement;
use super::intent::Intent;
use super::intent::senders::Sequence;
use super::{Admitted, Command, Placed, PublishStatus, Publishes, Shard};
use crate::types::answer::Answer;
use crate::types::delivery::{Lease, Outcome};
use crate::types::ids::{ClientId, ConsumerId, FORWARDER, QueueId};
use crate::types::mailbox::Mailbox;

/// Publishes, settlements and commands that take effect in one log frame. A clone shares the messages' bytes.
///
/// An intent stores its parts in this form: do not reorder the fields.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ShardBatch {
    pub client: ClientId,
    pub publishes: Publishes,
    pub settles: Vec<(Lease, Outcome)>,
    /// In a part of an intent, which may outlast the leases.
    pub settlements: Vec<Settlement>,
    pub commands: Vec<(QueueId, Command)>,
    /// Consumers that have room for messages again.
    pub resumes: Vec<ConsumerId>,
    /// What follows in other shards, if and only if this batch is committed.
    pub intent: Option<Box<Intent>>,
    /// Set for a batch that may be sent more than once.
    pub sequence: Option<Sequence>,
}

/// What became of a batch. Stored by position: add variants at the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum BatchOutcome {
    /// `refused` has the indexes of the refused statuses. `placed` says where the messages of a topic's send went.
    Applied { refused: Vec<u32>, placed: Vec<Placed> },
    /// None of it has been applied, and none will be.
    Rejected,
    /// It may or may not have been applied.
    Unknown,
}

pub(crate) type BatchAck = Answer<BatchOutcome>;

/// What a shard has done with a batch so far.
#[derive(Default)]
pub(crate) struct Applied {
    pub admitted: Admitted,
    pub is_rejected: bool,
    /// Brings the outcome, once the other shards have done their parts.
    pub pending: Option<Arc<BatchAck>>,
}

impl ShardBatch {
    pub(crate) fn new(client: ClientId) -> Self {
        Self {
            client,
            publishes: Publishes::default(),
            settles: Vec::new(),
            settlements: Vec::new(),
            commands: Vec::new(),
            resumes: Vec::new(),
            intent: None,
            sequence: None,
        }
    }

    pub(crate) fn adds_data(&self) -> bool {
        !self.publishes.list.is_empty() || !self.commands.is_empty() || self.intent.is_some()
    }

    /// The approximate size in bytes.
    pub(crate) fn size(&self) -> usize {
        let items = self.publishes.list.len() + self.settles.len() + 2 * self.settlements.len();
        64 + self.publishes.records.len() + 24 * items + self.intent.as_ref().map_or(0, |intent| intent.size())
    }

    /// Checks a batch that has come from another node.
    pub(crate) fn is_well_formed(&self) -> bool {
        let mut parts = self.intent.iter().flat_map(|intent| &intent.parts);
        self.publishes.is_well_formed() && self.resumes.is_empty() && parts.all(|(_, part)| part.is_well_formed())
    }
}

impl BatchOutcome {
    pub(crate) const ACCEPTED: Self = Self::Applied { refused: Vec::new(), placed: Vec::new() };

    pub(crate) fn is_applied(&self) -> bool {
        matches!(self, Self::Applied { .. })
    }

    /// Marks the statuses of the messages that cannot be confirmed.
    pub(crate) fn mark_refused(&self, statuses: &mut [PublishStatus]) {
        let Self::Applied { refused, .. } = self else { return statuses.fill(PublishStatus::Refused) };
        for &number in refused {
            if let Some(status) = statuses.get_mut(number as usize) {
                *status = PublishStatus::Refused;
            }
        }
    }
}

pub(crate) fn refused_among(statuses: &[PublishStatus]) -> Vec<u32> {
    (0..).zip(statuses).filter(|(_, status)| **status == PublishStatus::Refused).map(|(index, _)| index).collect()
}

impl Shard {
    /// Applies a batch, unless its sequence shows that it has been. Either way `statuses` gets the refusals. `mailbox`
    /// is notified when a pending outcome arrives.
    #[inline]
    pub(crate) fn apply_batch(
        &mut self,
        batch: ShardBatch,
        statuses: &mut [PublishStatus],
        mailbox: &Arc<Mailbox>,
    ) -> Applied {
        if batch.intent.is_none() && batch.sequence.is_none() {
            return Applied { admitted: self.apply_here(batch, statuses), ..Applied::default() };
        }
        self.apply_once(batch, statuses, mailbox)
    }

    #[inline]
    fn apply_here(&mut self, batch: ShardBatch, statuses: &mut [PublishStatus]) -> Admitted {
        for (lease, outcome) in batch.settles {
            self.settle(lease, outcome);
        }
        for settlement in batch.settlements {
            self.consumers().settle_wherever(settlement);
        }
        for consumer in batch.resumes {
            self.consumers().resume(consumer);
        }
        let admitted = self.admit(batch.publishes, statuses);
        for (queue, command) in batch.commands {
            self.log_and_apply(queue, command);
        }
        admitted
    }

    fn apply_once(&mut self, mut batch: ShardBatch, statuses: &mut [PublishStatus], mailbox: &Arc<Mailbox>) -> Applied {
        let rejected = Applied { is_rejected: true, ..Applied::default() };
        let sequence = batch.sequence;
        if let Some(sequence) = &sequence {
            if let Some(outcome) = self.cx.senders.outcome_of(sequence) {
                outcome.mark_refused(statuses);
                let BatchOutcome::Applied { placed, .. } = outcome else { return rejected };
                let pending = self.intents().watch_sent_as(sequence, mailbox);
                return Applied { admitted: Admitted { needs_fsync: true, placed }, is_rejected: false, pending };
            }
            if !self.cx.senders.is_next(sequence) {
                statuses.fill(PublishStatus::Refused);
                return rejected;
            }
        }
        let intent = batch.intent.take();
        if intent.is_some() && batch.client != FORWARDER && self.intents().is_full() {
            statuses.fill(PublishStatus::Refused);
            self.record_outcome(sequence.as_ref(), BatchOutcome::Rejected);
            return rejected;
        }
        let mut admitted = self.apply_here(batch, statuses);
        admitted.needs_fsync |= sequence.is_some_and(|sequence| sequence.is_of_intent());
        let refused = refused_among(statuses);
        let pending = intent.and_then(|intent| self.intents().record(*intent, refused.clone(), sequence, mailbox));
        self.record_outcome(sequence.as_ref(), BatchOutcome::Applied { refused, placed: admitted.placed.clone() });
        Applied { admitted, is_rejected: false, pending }
    }
}
