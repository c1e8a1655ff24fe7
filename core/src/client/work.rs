use serde::{Deserialize, Serialize};

use super::{ConsumerId, Lease, Outcome};
use crate::shard::{Batch, ClientId, Command, QueueId, Shard, Verdict};

/// All that one client has staged for one shard. It takes effect in one frame.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Work {
    pub client: ClientId,
    pub batch: Batch,
    pub settles: Vec<(Lease, Outcome)>,
    pub commands: Vec<(QueueId, Command)>,
    pub resumes: Vec<ConsumerId>,
}

impl Work {
    pub(crate) fn adds_data(&self) -> bool {
        !self.batch.arrivals.is_empty() || !self.commands.is_empty()
    }

    /// About what it takes when encoded.
    pub(crate) fn size(&self) -> usize {
        64 + self.batch.records.len() + 24 * (self.batch.arrivals.len() + self.settles.len())
    }

    /// Returns whether any of it must be synced before it is confirmed.
    #[inline]
    pub(crate) fn carry_out(mut self, shard: &mut Shard, verdicts: &mut [Verdict]) -> bool {
        self.settles.iter().for_each(|&(lease, outcome)| shard.settle(lease, outcome));
        self.resumes.iter().for_each(|&consumer| shard.resume(consumer));
        let needs_sync = shard.admit(&mut self.batch, verdicts);
        self.commands.into_iter().for_each(|(queue, command)| shard.commit(queue, command));
        needs_sync
    }
}
