//! Opening a topic, and reading its statistics.

use serde::{Deserialize, Serialize};

use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::types::error::{Error, Result};
use crate::types::topic::TopicStats;

/// Makes a stream a topic, so that its messages' ids and keys are indexed.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct OpenTopic;

impl ShardRpc for OpenTopic {
    type Response = ();

    async fn run(self, at: RpcContext) -> Result<()> {
        at.engine.with(|shard| shard.topics().open_topic(at.queue)).then_some(()).ok_or_else(Error::topic_gone)
    }
}

/// Reads a topic's statistics, for the named group or for all groups.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DescribeTopic(pub Option<String>);

impl ShardRpc for DescribeTopic {
    type Response = TopicStats;

    async fn run(self, at: RpcContext) -> Result<TopicStats> {
        at.engine.with(|shard| shard.inspect().topic_stats(at.queue, self.0.as_deref())).ok_or_else(Error::topic_gone)
    }
}
