//! Topics and groups as operators see them.

use std::sync::Arc;
use std::time::Duration;

use crate::api::topics::Topics;
use crate::broker::BrokerState;
use crate::broker::auth::Right;
use crate::broker::rpc::topic::describe::DescribeTopic;
use crate::broker::topology::Vhost;
use crate::types::error::Result;
use crate::types::message::Value;
use crate::types::spec::QueueSpec;
use crate::types::topic::{RetryPolicy, TopicReport, TopicStats};

impl BrokerState {
    pub(crate) async fn describe_topic(
        self: &Arc<Self>,
        vhost: &Vhost,
        name: &str,
        group: Option<&str>,
    ) -> Result<TopicReport> {
        let found = vhost.topic(name)?;
        let TopicStats { offsets, bytes, delayed, half, is_partitioned, is_paused, mut groups } =
            self.call(found.addr, DescribeTopic(group.map(str::to_owned))).await?;
        groups.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(TopicReport {
            vhost: vhost.name.clone(),
            name: found.config.name.clone(),
            id: found.addr.key.id,
            is_partitioned,
            is_paused,
            first_offset: offsets.start,
            next_offset: offsets.end,
            bytes,
            delayed,
            half,
            retention: found.config.max_age.map(Duration::from_millis),
            max_bytes: found.config.max_bytes,
            flush: found.config.flush,
            partitions: found.config.partition_count(),
            groups,
        })
    }
}

impl Topics<'_> {
    /// The names of the topics that the user may read, sorted.
    pub fn names(self) -> Vec<Arc<str>> {
        let mut names = self.client.vhost_state().read().stream_names();
        names.retain(|name| self.client.access().may_read(name));
        names.sort_unstable();
        names
    }

    /// How the topic was declared. Like a passive declaration, it takes no permission.
    pub fn spec(self, topic: &str) -> Result<Arc<QueueSpec>> {
        Ok(self.client.vhost_state().topic(topic)?.spec)
    }

    /// One argument of [`Self::spec`], or `None` without such a topic. It is cheap enough to ask for each request.
    #[inline]
    pub fn argument(self, topic: &str, name: &str) -> Option<Value> {
        self.client.vhost_state().read().find_queue(topic)?.spec.arguments.get(name).cloned()
    }

    /// With `group`, the other groups are left out.
    pub async fn report(self, topic: &str, group: Option<&str>) -> Result<TopicReport> {
        self.client.authorize(|it| it.require_queue(Right::Read, topic)).await?;
        self.client.broker().0.describe_topic(self.client.vhost_state(), topic, group).await
    }

    /// The group's retry policy, or the broker's default if it has none.
    pub async fn retry_policy(self, topic: &str, group: &str) -> Result<RetryPolicy> {
        self.client.authorize(|it| it.require_queue(Right::Read, topic)).await?;
        let shared = &self.client.broker().0;
        let own = shared
            .describe_topic(self.client.vhost_state(), topic, Some(group))
            .await?
            .groups
            .pop()
            .and_then(|it| it.policy);
        Ok(own.unwrap_or_else(|| shared.options.topics.retries.clone()))
    }
}
