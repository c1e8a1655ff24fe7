//! Making one flush take effect in all its shards or in none, by turning all but one shard's part into an intent.

use std::mem;
use std::sync::Arc;

use crate::broker::shards::Shards;
use crate::shard::{BatchAck, Intent, ShardBatch, Source};
use crate::types::delivery::{Lease, Outcome};
use crate::types::planted::Planted;
use crate::types::shard_id::ShardId;

/// What an outbox keeps while it has atomic work. Most never have any.
#[derive(Default)]
pub(super) struct AtomicWork {
    /// The shard that decides about the next flush, whose settlements are all atomic with it.
    pub home: Option<ShardId>,
    /// Whether the staged publishes are too.
    pub has_publishes: bool,
    /// Whether the next publish is.
    pub takes_next_publish: bool,
    pub sources: Vec<Source>,
    /// The settlements that have gone in intents, each with its intent's outcome. Once that has come they are sent
    /// directly too, which has no effect but to make their relay forget the leases.
    pub carried: Vec<(Arc<BatchAck>, Settlements)>,
}

type Settlements = Vec<(Lease, Outcome)>;

impl AtomicWork {
    /// Moves what must be atomic with the home's batch into an intent in that batch, and puts that batch last. Returns
    /// the settlements that it carries, or `None` if one of them is no longer possible.
    pub(super) fn bind(
        &mut self,
        (home, statuses): (ShardId, u32),
        batches: &mut [(ShardId, ShardBatch)],
        shards: &Shards,
    ) -> Option<Settlements> {
        let has_publishes = mem::take(&mut self.has_publishes);
        let mut intent = Intent { parts: Vec::new(), sources: mem::take(&mut self.sources), statuses };
        let mut carried = Vec::new();
        let is_separate = |shard| shard != home && shards.has_own_fate(shard) && !Planted::NoIntents.is_on();
        for (shard, batch) in batches.iter_mut().filter(|(shard, _)| is_separate(*shard)) {
            let mut part = ShardBatch::new(batch.client);
            if has_publishes {
                part.publishes = mem::take(&mut batch.publishes);
            }
            if !batch.settles.is_empty() {
                part.settlements = shards.get(*shard).settlements(batch.client, &batch.settles)?;
                carried.append(&mut batch.settles);
            }
            if part.adds_data() || !part.settlements.is_empty() {
                intent.parts.push((*shard, part));
            }
        }
        batches.sort_by_key(|(shard, _)| *shard == home);
        if let Some((_, batch)) = batches.last_mut().filter(|_| !intent.parts.is_empty() || !intent.sources.is_empty())
        {
            batch.intent = Some(Box::new(intent));
        }
        Some(carried)
    }
}
