//! Keeps the catalog and a shard's leader in agreement about which queues exist.

use std::io;
use std::sync::Arc;

use super::Cluster;
use super::catalog::CatalogOp;
use crate::broker::BrokerState;
use crate::broker::topology::TopologyRequest;
use crate::engine::Engine;
use crate::shard::TOMBSTONES;
use crate::types::queue_config::QueueConfig;
use crate::types::shard_id::ShardId;

impl Cluster {
    /// Prepares a shard whose leader this node is about to become. `applying` must be held. Blocks.
    pub(super) fn take_over_queues(&self, shared: &BrokerState, shard: ShardId, engine: &Engine) -> io::Result<()> {
        let tombstones = engine.rows(TOMBSTONES)?;
        engine.with(|shard| shard.restore_tombstones(&tombstones))?;
        // A replica has applied only what is committed.
        self.delete_from_catalog(&self.reconcile(shared, shard, engine));
        Ok(())
    }

    /// Creates, configures and drops a shard's queues to match the catalog. Returns the catalog's queues that the shard
    /// has already dropped. `applying` must be held.
    pub(super) fn reconcile(&self, shared: &BrokerState, shard: ShardId, engine: &Engine) -> Vec<Arc<QueueConfig>> {
        let mut queues: Vec<_> =
            shared.all_vhosts().iter().flat_map(|vhost| vhost.read().queue_configs_on(shard)).collect();
        queues.sort_unstable_by_key(|config| config.queue_id);
        let last_queue = self.state.lock().last_queue;
        engine.with(|shard| shard.replica().drop_others(&queues, last_queue));
        let mut dropped = Vec::new();
        for chunk in queues.chunks(1024) {
            engine.with(|shard| {
                for config in chunk {
                    if shard.replica().configure_unless_dropped(config.clone()).is_none() {
                        dropped.push(config.clone());
                    }
                }
            });
        }
        dropped
    }

    /// Deletes queues from the catalog once their shard has committed dropping them. If this node is deposed first, the
    /// next leader does it, or finds that they were never dropped.
    pub(crate) fn delete_once_committed(self: &Arc<Self>, engine: &Engine, queues: Vec<Arc<QueueConfig>>) {
        if !engine.is_durable() {
            return self.delete_from_catalog(&queues);
        }
        let leader = self.leader_handles.borrow().values().find(|it| std::ptr::eq(&*it.engine, engine)).cloned();
        let Some(leader) = leader else { return };
        let end = engine.with(|shard| shard.log().dispatch_and_request_fsync(None));
        let cluster = self.clone();
        tokio::spawn(async move {
            if let Some(Ok(())) = leader.ended.run_until_cancelled(leader.engine.synced(end)).await {
                cluster.delete_from_catalog(&queues);
            }
        });
    }

    fn delete_from_catalog(&self, queues: &[Arc<QueueConfig>]) {
        for queue in queues {
            let request = TopologyRequest::DeleteUnused { name: queue.name.clone(), id: queue.queue_id };
            self.propose_unawaited(CatalogOp::Topology { vhost: queue.vhost.clone(), request, session_epoch: None });
        }
    }
}
