//! Topics and groups as operators see them.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Flush, RetryPolicy};
use crate::access::Right;
use crate::broker::BrokerState;
use crate::call::{RpcContext, ShardRpc};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::shard::Seq;
use crate::topology::Vhost;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TopicReport {
    pub vhost: Arc<str>,
    pub name: Arc<str>,
    pub first_offset: u64,
    pub next_offset: u64,
    /// Of the bodies between those offsets.
    pub bytes: u64,
    pub delayed: u64,
    pub half: u64,
    /// With its policies applied.
    pub retention: Option<Duration>,
    pub max_bytes: Option<u64>,
    pub flush: Flush,
    /// By name.
    pub groups: Vec<GroupReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GroupReport {
    pub name: String,
    /// The oldest message that it is not done with.
    pub offset: u64,
    /// How many it is not done with.
    pub lag: u64,
    /// Those of them that are with a consumer, or wait for a retry.
    pub pending: u64,
    /// Subscribers, and polls that are waiting.
    pub consumers: usize,
    /// How many messages retention has removed before it was done with them, since the broker started.
    pub unread: u64,
    pub filter: Option<String>,
    /// A group that has only been used through `x-group` has none.
    pub policy: Option<RetryPolicy>,
    /// Otherwise it follows the broker's.
    pub has_own_policy: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TopicStats {
    pub offsets: Range<Seq>,
    pub bytes: u64,
    pub delayed: u64,
    pub half: u64,
    pub groups: Vec<GroupReport>,
}

impl Client {
    /// The group's own, or else the broker's.
    pub async fn retry_policy(&self, topic: &str, group: &str) -> Result<RetryPolicy> {
        self.require_queue(Right::Read, topic)?;
        let shared = &self.broker().0;
        let own =
            shared.describe_topic(self.addr_of(), topic, Some(group)).await?.groups.pop().and_then(|it| it.policy);
        Ok(own.unwrap_or_else(|| shared.options.topics.retries.clone()))
    }
}

impl BrokerState {
    pub(crate) async fn describe_topic(
        self: &Arc<Self>,
        vhost: &Vhost,
        name: &str,
        group: Option<&str>,
    ) -> Result<TopicReport> {
        let found = vhost.topic(name)?;
        let TopicStats { offsets, bytes, delayed, half, mut groups } =
            self.call(found.place, DescribeTopic(group.map(str::to_owned))).await?;
        groups.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(TopicReport {
            vhost: vhost.name.clone(),
            name: found.settings.name.clone(),
            first_offset: offsets.start,
            next_offset: offsets.end,
            bytes,
            delayed,
            half,
            retention: found.settings.max_age.map(Duration::from_millis),
            max_bytes: found.settings.max_bytes,
            flush: found.settings.flush,
            groups,
        })
    }
}

/// With all its groups, or one.
#[derive(Serialize, Deserialize)]
pub(crate) struct DescribeTopic(Option<String>);

impl ShardRpc for DescribeTopic {
    type Response = TopicStats;

    async fn run(self, at: RpcContext) -> Result<TopicStats> {
        at.engine.with(|shard| shard.topic_stats(at.queue, self.0.as_deref())).ok_or_else(Error::topic_gone)
    }
}
