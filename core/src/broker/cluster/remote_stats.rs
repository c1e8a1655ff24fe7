//! Figures about queues that other nodes serve, at most a few seconds old.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Cluster;
use crate::broker::BrokerState;
use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::broker::topology::QueueAddr;
use crate::shard::CATALOG;
use crate::types::error::Result;
use crate::types::ids::QueueId;
use crate::types::shard_id::ShardId;
use crate::types::stats::{ConsumerStats, QueueStats};

const EVERY: Duration = Duration::from_secs(1);

/// Queues in one hold of a shard's lock.
const SLICE: usize = 512;

type QueueAndConsumerStats = (QueueStats, Vec<ConsumerStats>);

/// By shard. A queue that is missing has had nothing to count.
#[derive(Default)]
pub(crate) struct RemoteStats(RwLock<HashMap<ShardId, HashMap<QueueId, QueueAndConsumerStats>>>);

impl RemoteStats {
    pub(crate) fn with<T>(&self, place: QueueAddr, read: impl FnOnce(&QueueAndConsumerStats) -> T) -> Option<T> {
        self.0.read().get(&place.shard)?.get(&place.key.id).map(read)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CollectStats;

impl ShardRpc for CollectStats {
    type Response = Vec<(QueueId, QueueAndConsumerStats)>;

    async fn run(self, at: RpcContext) -> Result<Self::Response> {
        let mut figures = Vec::new();
        for keys in at.engine.with(|shard| shard.queue_keys()).chunks(SLICE) {
            at.engine.with(|shard| {
                let stats = keys.iter().filter_map(|&key| Some((key, shard.queue_stats(key)?)));
                let used = stats.filter(|(_, stats)| *stats != QueueStats::default());
                figures.extend(used.map(|(key, stats)| (key.id, (stats, shard.consumer_stats(key)))));
            });
            tokio::task::yield_now().await;
        }
        Ok(figures)
    }
}

impl Cluster {
    pub(super) async fn keep_collecting_stats(&self, shared: &Arc<BrokerState>, shard: ShardId) {
        loop {
            let started = Instant::now();
            let is_in_use = self.membership.borrow().shards_in_use().any(|in_use| in_use == shard);
            if is_in_use && let Ok(figures) = shared.call(QueueAddr::of(shard, CATALOG), CollectStats).await {
                let figures = figures.into_iter().collect();
                let _outdated = self.remote_stats.0.write().insert(shard, figures);
            }
            tokio::time::sleep((10 * started.elapsed()).clamp(EVERY, 5 * EVERY)).await;
        }
    }
}
