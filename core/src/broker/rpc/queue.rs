//! RPCs on a single queue.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{RpcContext, ShardRpc};
use crate::types::error::Result;
use crate::types::ids::Seq;
use crate::types::stats::{ConsumerDemand, QueueStats};
use crate::types::time::Timestamp;

/// Resets the queue's expiry timer, and returns its statistics.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TouchQueue;

impl ShardRpc for TouchQueue {
    type Response = QueueStats;

    async fn run(self, at: RpcContext) -> Result<Self::Response> {
        Ok(at.engine.with(|shard| {
            shard.mark_used(at.queue);
            shard.inspect().queue_stats(at.queue).unwrap_or_default()
        }))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Purge;

impl ShardRpc for Purge {
    type Response = u64;

    async fn run(self, at: RpcContext) -> Result<u64> {
        let purged = at.engine.with(|shard| shard.purge(at.queue));
        at.fsync().await.map(|()| purged)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadRows;

impl ShardRpc for ReadRows {
    type Response = BTreeMap<Vec<u8>, Vec<u8>>;

    async fn run(self, at: RpcContext) -> Result<Self::Response> {
        at.run_blocking(|engine, queue| engine.rows(queue.id)).await
    }
}

/// The offset of a stream's first message that arrived at this time or later.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct OffsetAt(pub Timestamp);

impl ShardRpc for OffsetAt {
    type Response = Seq;

    async fn run(self, at: RpcContext) -> Result<Seq> {
        at.run_blocking(move |engine, stream| engine.offset_at(stream, self.0)).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GetConsumerDemand;

impl ShardRpc for GetConsumerDemand {
    type Response = ConsumerDemand;

    async fn run(self, at: RpcContext) -> Result<ConsumerDemand> {
        Ok(at.engine.with(|shard| shard.inspect().consumer_demand(at.queue)))
    }
}
