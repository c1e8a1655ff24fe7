//! What a change would do, before it is made.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;

use super::{Admin, Affected, Loss, Policy};
use crate::broker::rpc::queue::{ListHolders, OffsetAt};
use crate::broker::topics::TopicSpec;
use crate::types::error::{Error, Result};
use crate::types::stats::Holder;

/// How long to wait for a shard's leader, where an answer without it is still of use.
const LEADER_TIMEOUT: Duration = Duration::from_secs(3);

impl Admin {
    /// Brings the reports of one queue, or of all queues in the vhost, up to date. In a cluster they can otherwise be a
    /// few seconds old. Returns false if a leader has not answered.
    pub async fn refresh_reports(&self, vhost: &str, queue: Option<&str>) -> Result<bool> {
        let Some(cluster) = self.0.shards.cluster() else { return Ok(true) };
        let shards: BTreeSet<_> = match queue {
            Some(name) => [self.0.vhost(vhost)?.read().queue(name)?.addr.shard].into(),
            None => self.0.vhost(vhost)?.read().shards_in_use(),
        };
        let remote = shards.into_iter().filter(|&shard| self.0.shards.serving(shard).is_none());
        let asked = remote.map(|shard| tokio::time::timeout(LEADER_TIMEOUT, cluster.collect_stats(&self.0, shard)));
        Ok(join_all(asked).await.iter().all(|outcome| matches!(outcome, Ok(Ok(())))))
    }

    /// Who holds the queue's unacknowledged messages.
    pub async fn holders(&self, vhost: &str, queue: &str) -> Result<Vec<Holder>> {
        let addr = self.0.vhost(vhost)?.read().queue(queue)?.addr;
        let answer = tokio::time::timeout(LEADER_TIMEOUT, self.0.call(addr, ListHolders)).await;
        answer.map_err(|_| Error::Unavailable("the queue has no leader within reach".into()))?
    }

    /// The queues and exchanges whose settings would change if the vhost had the policies in `put`, and lacked the one
    /// that `removed` names: by its name, and by whether it is an operator policy.
    pub fn preview_policies(
        &self,
        vhost: &str,
        put: Vec<Policy>,
        removed: Option<(&str, bool)>,
    ) -> Result<Vec<Affected>> {
        self.0.preview_policies(&*self.0.vhost(vhost)?, put, removed)
    }

    /// What a topic would lose if it were changed in this way.
    pub fn preview_topic(&self, vhost: &str, name: &str, change: &TopicSpec) -> Result<Option<Loss>> {
        let vhost = self.0.vhost(vhost)?;
        let mut arguments = vhost.topic(name)?.spec.arguments.clone();
        change.write(&mut arguments)?;
        self.0.preview_arguments(vhost.read().queue(name)?, arguments)
    }

    /// The offset of a topic's first message that arrived at this time or later, in milliseconds since the Unix epoch.
    pub async fn offset_at(&self, vhost: &str, topic: &str, time: u64) -> Result<u64> {
        let addr = self.0.vhost(vhost)?.topic(topic)?.addr;
        self.0.call(addr, OffsetAt(time)).await
    }
}
