//! The batch that a client submits to one shard, and its outcome.

use serde::{Deserialize, Serialize};

use crate::shard::{Admitted, Command, Placed, PublishStatus, Publishes, Shard};
use crate::types::delivery::{Lease, Outcome};
use crate::types::ids::{ClientId, ConsumerId, QueueId};

/// Publishes, settlements and commands that take effect in one log frame. A clone shares the messages' bytes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ShardBatch {
    pub client: ClientId,
    pub publishes: Publishes,
    pub settles: Vec<(Lease, Outcome)>,
    pub commands: Vec<(QueueId, Command)>,
    /// Consumers that have room for messages again.
    pub resumes: Vec<ConsumerId>,
}

/// The response of a shard's leader to a batch.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum BatchOutcome {
    /// `refused` has the indexes of the refused statuses. `placed` says where the messages of a topic's send went.
    Applied { refused: Vec<u32>, placed: Vec<Placed> },
    /// An earlier leader has applied it, and refused nothing.
    AppliedBefore,
    /// Any of it may or may not have been applied.
    Unknown,
}

impl ShardBatch {
    pub(crate) fn new(client: ClientId) -> Self {
        Self { client, publishes: Publishes::default(), settles: Vec::new(), commands: Vec::new(), resumes: Vec::new() }
    }

    pub(crate) fn adds_data(&self) -> bool {
        !self.publishes.list.is_empty() || !self.commands.is_empty()
    }

    /// The approximate size in bytes.
    pub(crate) fn size(&self) -> usize {
        64 + self.publishes.records.len() + 24 * (self.publishes.list.len() + self.settles.len())
    }

    #[inline]
    pub(crate) fn apply(self, shard: &mut Shard, statuses: &mut [PublishStatus]) -> Admitted {
        for (lease, outcome) in self.settles {
            shard.settle(lease, outcome);
        }
        for consumer in self.resumes {
            shard.consumers().resume(consumer);
        }
        let admitted = shard.admit(self.publishes, statuses);
        for (queue, command) in self.commands {
            shard.log_and_apply(queue, command);
        }
        admitted
    }
}

impl BatchOutcome {
    /// Marks the statuses of the messages that cannot be confirmed.
    pub(super) fn mark_refused(&self, statuses: &mut [PublishStatus]) {
        match self {
            Self::Applied { refused, .. } => {
                for &number in refused {
                    if let Some(status) = statuses.get_mut(number as usize) {
                        *status = PublishStatus::Refused;
                    }
                }
            }
            Self::AppliedBefore => {}
            Self::Unknown => statuses.fill(PublishStatus::Refused),
        }
    }
}
