//! A cache of the metrics of queues that are served through a relay. It is at most a few seconds old.

use std::sync::Arc;
use std::time::Duration;

use crate::types::hash::HashMap;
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

const MIN_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// How many queues are read in one hold of a shard's lock.
const QUEUES_PER_LOCK: usize = 512;

type QueueAndConsumerStats = (QueueStats, Vec<ConsumerStats>);

/// Metrics by shard and queue. A queue whose metrics are all zero is left out.
#[derive(Default)]
pub(crate) struct RemoteStats(RwLock<HashMap<ShardId, HashMap<QueueId, QueueAndConsumerStats>>>);

impl RemoteStats {
    pub(crate) fn with<T>(&self, addr: QueueAddr, read: impl FnOnce(&QueueAndConsumerStats) -> T) -> Option<T> {
        self.0.read().get(&addr.shard)?.get(&addr.key.id).map(read)
    }

    /// Whether a leader of the shard has answered since this node started.
    pub(crate) fn has_heard_of(&self, shard: ShardId) -> bool {
        self.0.read().contains_key(&shard)
    }
}

/// Asks a shard's leader for the metrics of all its queues.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CollectStats;

impl ShardRpc for CollectStats {
    type Response = Vec<(QueueId, QueueAndConsumerStats)>;

    async fn run(self, context: RpcContext) -> Result<Self::Response> {
        let mut collected = Vec::new();
        for keys in context.engine.with(|shard| shard.queue_keys()).chunks(QUEUES_PER_LOCK) {
            context.engine.with(|shard| {
                let inspect = shard.inspect();
                let stats = keys.iter().filter_map(|&key| Some((key, inspect.queue_stats(key)?)));
                let used = stats.filter(|(_, stats)| *stats != QueueStats::default());
                collected.extend(used.map(|(key, stats)| (key.id, (stats, inspect.consumer_stats(key)))));
            });
            tokio::task::yield_now().await;
        }
        Ok(collected)
    }
}

impl Cluster {
    pub(crate) async fn collect_stats(&self, shared: &Arc<BrokerState>, shard: ShardId) -> Result<()> {
        let collected = shared.call(QueueAddr::of(shard, CATALOG), CollectStats).await?.into_iter().collect();
        let _outdated = self.remote_stats.0.write().insert(shard, collected);
        Ok(())
    }

    pub(super) async fn keep_collecting_stats(&self, shared: &Arc<BrokerState>, shard: ShardId) {
        loop {
            let started = Instant::now();
            let is_in_use = self.membership.borrow().shards_in_use().any(|in_use| in_use == shard);
            if is_in_use {
                let _ = self.collect_stats(shared, shard).await;
            }
            tokio::time::sleep((10 * started.elapsed()).clamp(MIN_POLL_INTERVAL, 5 * MIN_POLL_INTERVAL)).await;
        }
    }
}
