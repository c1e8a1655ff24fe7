//! Deletes queues on a condition: because they are empty, unused or expired.
//!
//! Only a queue's shard knows whether the condition holds. In a cluster, the shard's leader therefore checks it and
//! drops the queue in one hold of its lock. The catalog follows once that is committed.

use std::sync::Arc;
use std::time::Duration;

use super::node_owned::home_of;
use super::{Queue, QueueAddr, TopologyRequest, Vhost};
use crate::broker::cluster::Cluster;
use crate::broker::rpc::queue::{DropQueue, TouchQueue};
use crate::broker::{BrokerState, events};
use crate::engine::Engine;
use crate::shard::{Command, Shard};
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::{ClientId, QueueId, QueueKey};
use crate::types::queue_config::QueueConfig;
use crate::types::spec::{DeleteIf, Seen};
use crate::types::stats::QueueStats;

/// How long to wait for a queue's leader, where a request can also be answered without it.
const LEADER_TIMEOUT: Duration = Duration::from_secs(3);

/// All that must hold for a queue to be deleted.
#[derive(Clone, Copy, Default)]
pub(crate) struct Conditions {
    pub only_if: DeleteIf,
    pub seen: Option<Seen>,
}

impl Conditions {
    pub(super) fn check(self, id: QueueId, stats: &QueueStats, queue: &str, vhost: &str) -> Result<()> {
        if self.seen.is_some_and(|seen| seen.id != id || !seen.covers(stats.arrivals, stats.messages())) {
            return Err(Error::Changed(Resource::queue(queue, vhost)));
        }
        let wrong = |state| Err(Error::WrongState { resource: Resource::queue(queue, vhost), state });
        if self.only_if.unused && stats.consumers > 0 {
            return wrong("in use");
        }
        if self.only_if.empty && stats.waiting() + stats.leaving > 0 { wrong("not empty") } else { Ok(()) }
    }

    /// Drops a queue from its shard if the conditions hold. Returns its last statistics.
    pub(crate) fn drop_queue(self, shard: &mut Shard, key: QueueKey, name: &str, vhost: &str) -> Result<QueueStats> {
        let stats = shard.inspect().queue_stats(key).unwrap_or_default();
        self.check(key.id, &stats, name, vhost)?;
        shard.log_and_apply(key.id, Command::Drop);
        if self.protects_messages() {
            shard.add_tombstone(key.id);
        }
        Ok(stats)
    }

    /// Whether a message that is on its way to the queue must not be confirmed and then go with it.
    fn protects_messages(self) -> bool {
        self.only_if.empty || self.seen.is_some_and(|seen| seen != Seen::queue(seen.id))
    }
}

impl BrokerState {
    /// Returns the queue's last statistics.
    pub(crate) async fn delete_queue(
        self: &Arc<Self>,
        vhost: &Vhost,
        name: &str,
        conditions: Conditions,
        client: ClientId,
        session_epoch: Option<u64>,
    ) -> Result<QueueStats> {
        match self.shards.cluster() {
            Some(cluster) => {
                Box::pin(self.delete_in_cluster(cluster, vhost, name, conditions, client, session_epoch)).await
            }
            None => {
                let Conditions { only_if, seen } = conditions;
                let request = TopologyRequest::DeleteQueue { name: name.into(), only_if, client, seen };
                Ok(self.request(vhost, request, session_epoch).await?.deleted.map(|it| *it).unwrap_or_default())
            }
        }
    }

    async fn delete_in_cluster(
        self: &Arc<Self>,
        cluster: &Cluster,
        vhost: &Vhost,
        name: &str,
        conditions: Conditions,
        client: ClientId,
        session_epoch: Option<u64>,
    ) -> Result<QueueStats> {
        cluster.refresh_catalog(session_epoch).await?;
        let Conditions { only_if, seen } = conditions;
        let by_name = TopologyRequest::DeleteQueue { name: name.into(), only_if, client, seen };
        let by_id = |addr: QueueAddr| TopologyRequest::DeleteUnused { name: name.into(), id: addr.key.id };
        let changed = || Error::Changed(Resource::queue(name, &vhost.name));
        let needs_leader = only_if.unused || conditions.protects_messages();
        let found = match vhost.read().queue_for(name, client) {
            Err(Error::NotFound(_)) => None,
            found => Some(found?.addr),
        };
        let (request, stats) = match found {
            _ if seen.is_some_and(|seen| found.is_none_or(|addr| addr.key.id != seen.id)) => return Err(changed()),
            None if needs_leader => return Ok(QueueStats::default()),
            None => (by_name, None),
            Some(addr) if addr.is_node_owned() => {
                let response = self.request_node_owned(cluster, vhost, by_name, session_epoch).await?;
                return Ok(response.deleted.map(|it| *it).unwrap_or_default());
            }
            Some(addr) if needs_leader => {
                cluster.finish_entry().await;
                let drop = DropQueue { vhost: vhost.name.clone(), name: name.into(), only_if, seen };
                (by_id(addr), Some(self.call(addr, drop).await?.ok_or_else(changed)?))
            }
            // A queue without a leader can be deleted too.
            Some(addr) => {
                let touched = tokio::time::timeout(LEADER_TIMEOUT, self.call(addr, TouchQueue)).await;
                (if seen.is_some() { by_id(addr) } else { by_name }, touched.ok().and_then(Result::ok).flatten())
            }
        };
        self.request(vhost, request, session_epoch).await.map(|_| stats.unwrap_or_default())
    }

    /// Deletes the auto-delete and expired queues that a shard has reported.
    pub(crate) fn delete_unused_queues(&self, engine: &Engine, queues: Vec<Arc<QueueConfig>>) {
        for queue in queues {
            let id = queue.queue_id;
            if self.shards.cluster().is_some() && home_of(id).is_none() {
                let dropped = engine.with(|shard| {
                    (shard.journal().is_serving() && shard.is_still_unused(&queue)).then(|| {
                        shard.inspect().report_expired_queue(id);
                        Conditions::default().drop_queue(shard, id.into(), &queue.name, &queue.vhost)
                    })
                });
                if let Some(Ok(stats)) = dropped {
                    self.handle_dropped(engine, queue, &stats);
                }
            } else if let Ok(vhost) = self.vhost(&queue.vhost) {
                let is_still_unused = || engine.with(|shard| shard.is_still_unused(&queue));
                let request = TopologyRequest::DeleteUnused { name: queue.name.clone(), id };
                engine.with(|shard| shard.inspect().report_expired_queue(id));
                events::by(self.actor(None), || {
                    vhost.change(&self.shards, |change| is_still_unused().then(|| change.apply_locally(request)))
                });
            }
        }
    }

    /// Has a cluster's catalog follow a shard that has just dropped a queue.
    pub(crate) fn handle_dropped(&self, engine: &Engine, queue: Arc<QueueConfig>, last: &QueueStats) {
        if let Ok(vhost) = self.vhost(&queue.vhost) {
            vhost.topology.write().counters_of_deleted += &last.counters;
        }
        if let Some(cluster) = self.shards.cluster() {
            cluster.delete_once_committed(engine, vec![queue]);
        }
    }

    /// Puts off a queue's expiry, and returns its statistics. If its shard has dropped it, this finishes the deletion
    /// and returns `None`.
    pub(crate) async fn touch_queue(
        self: &Arc<Self>,
        vhost: &Vhost,
        name: &str,
        addr: QueueAddr,
        session_epoch: Option<u64>,
    ) -> Result<Option<QueueStats>> {
        if let Some(cluster) = self.shards.cluster() {
            cluster.finish_entry().await;
        }
        let stats = self.call(addr, TouchQueue).await?;
        if stats.is_none() {
            let request = TopologyRequest::DeleteUnused { name: name.into(), id: addr.key.id };
            self.request(vhost, request, session_epoch).await?;
        }
        Ok(stats)
    }

    /// The queue with this name, if its shard may drop it before a cluster's catalog does, and without being asked.
    pub(crate) fn self_deleting_queue(&self, vhost: &Vhost, name: &str) -> Option<QueueAddr> {
        self.shards.cluster()?;
        let topology = vhost.read();
        let Queue { config, addr, .. } = topology.queues.get(name)?;
        ((config.auto_delete || config.expires.is_some()) && !addr.is_node_owned()).then_some(*addr)
    }

    /// Whether the queue turns out to be dropped. If so, it no longer has its name.
    pub(crate) async fn finish_deletion(
        self: &Arc<Self>,
        vhost: &Vhost,
        name: &str,
        addr: QueueAddr,
        session_epoch: Option<u64>,
    ) -> bool {
        let touched = tokio::time::timeout(LEADER_TIMEOUT, self.touch_queue(vhost, name, addr, session_epoch));
        matches!(Box::pin(touched).await, Ok(Ok(None)))
    }
}
