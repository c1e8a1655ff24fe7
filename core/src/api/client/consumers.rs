//! What a client knows about its consumers. The consumers themselves live in the shards.

use crate::broker::publish::Outbox;
use crate::broker::shards::Shards;
use crate::types::credit::SharedCredit;
use crate::types::ids::ConsumerId;
use crate::types::shard_id::{ShardId, ShardSet};

#[derive(Default)]
pub(super) struct ClientConsumers {
    /// The shards in which the client may have consumers.
    pub shards: ShardSet,
    credits: Vec<SharedCredit>,
}

impl ClientConsumers {
    /// Groups `consumers` by shard.
    pub(super) fn by_shard(&self, consumers: &[ConsumerId]) -> impl Iterator<Item = (ShardId, Vec<ConsumerId>)> {
        let in_shard = |shard| consumers.iter().copied().filter(|consumer| consumer.shard() == shard).collect();
        self.shards.iter().map(move |shard| (shard, in_shard(shard)))
    }

    pub(super) fn add_credit(&mut self, credit: &SharedCredit) {
        if !self.credits.iter().any(|known| known.is(credit)) {
            self.credits.push(credit.clone());
        }
    }

    /// Offers messages again to the consumers whose shared prefetch has room again.
    pub(super) fn resume_credited(&mut self, outbox: &mut Outbox, shards: &Shards) {
        if self.credits.is_empty() {
            return;
        }
        self.credits.retain(|credit| !credit.is_unused());
        for consumer in self.credits.iter().flat_map(SharedCredit::take_waiting) {
            outbox.resume(consumer);
        }
        outbox.flush(shards);
    }
}
