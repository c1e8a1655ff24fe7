use serde::{Deserialize, Serialize};

use crate::shard::{Command, PublishStatus, Publishes, Shard};
use crate::types::delivery::{Lease, Outcome};
use crate::types::ids::{ClientId, ConsumerId, QueueId};

/// All that one client has staged for one shard. It takes effect in one frame.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ShardBatch {
    pub client: ClientId,
    pub batch: Publishes,
    pub settles: Vec<(Lease, Outcome)>,
    pub commands: Vec<(QueueId, Command)>,
    pub resumes: Vec<ConsumerId>,
}

impl ShardBatch {
    pub(crate) fn adds_data(&self) -> bool {
        !self.batch.arrivals.is_empty() || !self.commands.is_empty()
    }

    /// About what it takes when encoded.
    pub(crate) fn size(&self) -> usize {
        64 + self.batch.records.len() + 24 * (self.batch.arrivals.len() + self.settles.len())
    }

    /// Returns whether any of it must be synced before it is confirmed.
    #[inline]
    pub(crate) fn apply(mut self, shard: &mut Shard, statuses: &mut [PublishStatus]) -> bool {
        self.settles.iter().for_each(|&(lease, outcome)| shard.settle(lease, outcome));
        self.resumes.iter().for_each(|&consumer| shard.resume(consumer));
        let needs_sync = shard.admit(&mut self.batch, statuses);
        self.commands.into_iter().for_each(|(queue, command)| shard.log_and_apply(queue, command));
        needs_sync
    }
}
