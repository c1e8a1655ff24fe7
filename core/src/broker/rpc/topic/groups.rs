//! Opening, resetting and deleting consumer groups, and resending their dead letters.

use serde::{Deserialize, Serialize};

use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::shard::{GroupConfig, Publishes, StreamStart};
use crate::types::error::{Error, Result};
use crate::types::ids::Seq;
use crate::types::names;
use crate::types::topic::RetryPolicy;

/// A position in a topic from which to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    /// The oldest retained message.
    First,
    /// The next message to arrive.
    Next,
    Offset(u64),
    /// The first message that arrived at this time or later, in milliseconds since the Unix epoch.
    Time(u64),
}

/// Renames the argument in an error about `x-filter` to `filter`, the name that the topic API uses.
pub(crate) fn as_filter_error(error: Error) -> Error {
    match error {
        Error::InvalidArgument { name, problem } if name == names::FILTER => Error::invalid("filter", problem),
        other => other,
    }
}

impl RpcContext {
    pub(in crate::broker::rpc) async fn locate(&self, start: Start) -> Result<StreamStart> {
        Ok(match start {
            Start::First => StreamStart::First,
            Start::Next => StreamStart::Next,
            Start::Offset(offset) => StreamStart::Offset(offset),
            Start::Time(time) => {
                StreamStart::Offset(self.run_blocking(move |engine, topic| engine.offset_at(topic, time)).await?)
            }
        })
    }

    pub(in crate::broker::rpc) fn default_group_config(&self) -> GroupConfig {
        GroupConfig { policy: self.shared.options.topics.retries.clone(), is_own: false }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct OpenGroup {
    pub name: String,
    pub start: Start,
    pub policy: Option<RetryPolicy>,
    /// The filter is only validated, so that an invalid one creates no group.
    pub filter: Option<String>,
}

impl ShardRpc for OpenGroup {
    type Response = bool;

    async fn run(self, at: RpcContext) -> Result<bool> {
        at.filter_for(&self.name, self.filter).await?;
        let start = at.locate(self.start).await?;
        let config =
            self.policy.map_or_else(|| at.default_group_config(), |policy| GroupConfig { policy, is_own: true });
        let is_new = at.engine.with(|shard| shard.topics().open_group(at.queue, &self.name, start, &config))?;
        at.fsync().await.map(|()| is_new)
    }
}

/// Gives a group that exists a policy of its own, or with `None` the broker's default.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ChangeGroup(pub String, pub Option<RetryPolicy>);

impl ShardRpc for ChangeGroup {
    type Response = ();

    async fn run(self, at: RpcContext) -> Result<()> {
        let config = self.1.map_or_else(|| at.default_group_config(), |policy| GroupConfig { policy, is_own: true });
        at.engine.with(|shard| shard.topics().change_group(at.queue, &self.0, config))?;
        at.fsync().await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ResetGroup(pub String, pub Start);

impl ShardRpc for ResetGroup {
    type Response = Seq;

    async fn run(self, at: RpcContext) -> Result<Seq> {
        let start = at.locate(self.1).await?;
        let offset = at.engine.with(|shard| shard.topics().reset_group(at.queue, &self.0, start))?;
        at.fsync().await.map(|()| offset)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DeleteGroup(pub String);

impl ShardRpc for DeleteGroup {
    type Response = ();

    async fn run(self, at: RpcContext) -> Result<()> {
        at.engine.with(|shard| shard.topics().delete_group(at.queue, &self.0))?;
        at.fsync().await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Resend {
    pub group: Option<String>,
    pub original: Seq,
    pub copy: Publishes,
}

impl ShardRpc for Resend {
    type Response = ();

    async fn run(self, at: RpcContext) -> Result<()> {
        at.wait_while_throttled().await;
        at.engine.with(|shard| shard.topics().resend(at.queue, self.group.as_deref(), self.original, self.copy))?;
        at.fsync().await
    }
}
