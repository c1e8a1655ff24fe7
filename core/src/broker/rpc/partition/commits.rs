//! A group's commits and locks.

use serde::{Deserialize, Serialize};

use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::shard::Puller;
use crate::types::error::Result;
use crate::types::ids::PartitionId;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CommitOffset {
    pub puller: Puller,
    pub to: (PartitionId, u64),
    pub must_sync: bool,
}

impl ShardRpc for CommitOffset {
    type Response = ();

    async fn run(self, at: RpcContext) -> Result<()> {
        let (member, mut last_seen) = ((&self.puller, || at.default_group_config()), None);
        at.with_index(|shard, loaded| shard.partitions().commit(at.queue, member, self.to, &mut last_seen, loaded))
            .await?;
        if self.must_sync { at.fsync().await } else { Ok(()) }
    }
}

/// Asks where a member that takes over a partition goes on.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FindStart(pub Puller, pub PartitionId);

impl ShardRpc for FindStart {
    type Response = Option<u64>;

    async fn run(self, at: RpcContext) -> Result<Option<u64>> {
        let member = (&self.0, || at.default_group_config());
        let young_bytes = at.shared.environment.budget.limit() as u64;
        at.with_index(|shard, loaded| shard.partitions().start_of(at.queue, member, self.1, young_bytes, loaded)).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ResetPartition(pub String, pub (PartitionId, u64));

impl ShardRpc for ResetPartition {
    type Response = ();

    async fn run(self, at: RpcContext) -> Result<()> {
        at.with_index(|shard, loaded| shard.partitions().reset(at.queue, &self.0, self.1, loaded)).await?;
        at.fsync().await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StopPulling(pub Puller);

impl ShardRpc for StopPulling {
    type Response = ();

    async fn run(self, at: RpcContext) -> Result<()> {
        at.engine.with(|shard| shard.partitions().leave(at.queue, &self.0));
        Ok(())
    }
}

/// Responds with the partitions whose locks the member has now.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Lock(pub Puller, pub Vec<PartitionId>);

impl ShardRpc for Lock {
    type Response = Vec<PartitionId>;

    async fn run(self, at: RpcContext) -> Result<Vec<PartitionId>> {
        let member = (&self.0, || at.default_group_config());
        let held = at.engine.with(|shard| shard.partitions().lock(at.queue, member, self.1))?;
        at.fsync().await.map(|()| held)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Unlock(pub Puller, pub Vec<PartitionId>);

impl ShardRpc for Unlock {
    type Response = ();

    async fn run(self, at: RpcContext) -> Result<()> {
        at.engine.with(|shard| shard.partitions().unlock(at.queue, &self.0, &self.1))
    }
}

/// Fails if this count of partitions would break a group's order.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CheckCount(pub PartitionId);

impl ShardRpc for CheckCount {
    type Response = ();

    async fn run(self, at: RpcContext) -> Result<()> {
        at.engine.with(|shard| shard.partitions().check_count(at.queue, self.0))
    }
}
