//! What a client knows about its consumers. The consumers themselves live in the shards.

use super::super_stream::SuperConsumers;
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
    pub super_streams: Option<Box<SuperConsumers>>,
}

impl ClientConsumers {
    /// Groups `consumers` by shard. That of a super stream stands for those of its partitions.
    pub(super) fn by_shard(&self, consumers: &[ConsumerId]) -> impl Iterator<Item = (ShardId, Vec<ConsumerId>)> {
        let parts = |id| self.super_streams.as_ref().and_then(|all| all.parts_of(id));
        let all: Vec<_> =
            consumers.iter().flat_map(|id| parts(*id).unwrap_or(std::slice::from_ref(id))).copied().collect();
        let in_shard = move |shard| all.iter().copied().filter(|consumer| consumer.shard() == shard).collect();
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
