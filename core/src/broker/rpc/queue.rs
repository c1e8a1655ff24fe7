//! RPCs on a single queue.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{RpcContext, ShardRpc};
use crate::broker::topology::Conditions;
use crate::types::error::{Error, Result};
use crate::types::flow::TenantReport;
use crate::types::ids::Seq;
use crate::types::spec::{DeleteIf, Seen};
use crate::types::stats::{ConsumerDemand, Holder, QueueStats};
use crate::types::time::Timestamp;

/// Resets the queue's expiry timer, and returns its statistics. Returns `None` if the shard has dropped the queue, once
/// that is committed.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TouchQueue;

impl ShardRpc for TouchQueue {
    type Response = Option<QueueStats>;

    async fn run(self, at: RpcContext) -> Result<Self::Response> {
        if at.shared.shards.cluster().is_some() {
            // A relayed cancel leaves its auto-delete queue to the next tick, which would come after this answer.
            at.shared.end_consumers(&at.engine, |_| ());
        }
        let stats = at.engine.with(|shard| {
            shard.mark_used(at.queue);
            (!shard.has_dropped(at.queue.id)).then(|| shard.inspect().queue_stats(at.queue).unwrap_or_default())
        });
        if stats.is_none() {
            at.fsync().await?;
        }
        Ok(stats)
    }
}

/// Drops a queue of a cluster's catalog if the conditions hold. Returns its last statistics once the drop is committed,
/// or `None` if it has more than was seen.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DropQueue {
    pub vhost: Arc<str>,
    pub name: Arc<str>,
    pub only_if: DeleteIf,
    pub seen: Option<Seen>,
}

impl ShardRpc for DropQueue {
    type Response = Option<QueueStats>;

    async fn run(self, at: RpcContext) -> Result<Self::Response> {
        let Self { vhost, name, only_if, seen } = self;
        let dropped = at.engine.with(|shard| match shard.config_of(at.queue) {
            Some(config) if shard.journal().is_serving() => {
                Ok(Some((config, Conditions { only_if, seen }.drop_queue(shard, at.queue, &name, &vhost)?)))
            }
            None if shard.has_dropped(at.queue.id) => Ok(None),
            _ => Err(Error::Unavailable("the queue's leader has changed: try again".into())),
        });
        let stats = match dropped {
            Err(Error::Changed(_)) => return Ok(None),
            Err(error) => return Err(error),
            Ok(None) => QueueStats::default(),
            Ok(Some((config, stats))) => {
                at.shared.handle_dropped(&at.engine, config, &stats);
                stats
            }
        };
        at.fsync().await.map(|()| Some(stats))
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct HasRoom {
    pub messages: u64,
    pub bytes: u64,
}

impl ShardRpc for HasRoom {
    type Response = bool;

    async fn run(self, at: RpcContext) -> Result<bool> {
        Ok(at.engine.with(|shard| shard.inspect().has_room(at.queue, self.messages, self.bytes)))
    }
}

/// Responds with the number of purged messages, or with `None` if the queue has more than was seen.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Purge(pub Option<Seen>);

impl ShardRpc for Purge {
    type Response = Option<u64>;

    async fn run(self, at: RpcContext) -> Result<Option<u64>> {
        let purged = at.engine.with(|shard| {
            let stats = shard.inspect().queue_stats(at.queue).unwrap_or_default();
            self.0.is_none_or(|seen| seen.covers(stats.arrivals, stats.waiting())).then(|| shard.purge(at.queue))
        });
        at.fsync().await.map(|()| purged)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListHolders;

impl ShardRpc for ListHolders {
    type Response = Vec<Holder>;

    async fn run(self, at: RpcContext) -> Result<Vec<Holder>> {
        Ok(at.engine.with(|shard| shard.inspect().holders(at.queue)))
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

/// Pauses or resumes a queue, or one group of a stream. Responds with whether that is a change, or with `None` if the
/// queue is gone.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SetPaused {
    pub group: Option<String>,
    pub is_paused: bool,
}

impl ShardRpc for SetPaused {
    type Response = Option<bool>;

    async fn run(self, at: RpcContext) -> Result<Option<bool>> {
        let is_change = at.engine.with(|shard| shard.set_paused(at.queue, self.group.as_deref(), self.is_paused))?;
        at.fsync().await.map(|()| is_change)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListTenants;

impl ShardRpc for ListTenants {
    type Response = Vec<TenantReport>;

    async fn run(self, at: RpcContext) -> Result<Vec<TenantReport>> {
        at.run_blocking(|engine, queue| engine.largest_tenants(queue)).await
    }
}
