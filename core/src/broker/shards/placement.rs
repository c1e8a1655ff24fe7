//! Choosing a shard for a new queue, and giving that shard the queue's configuration.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::shard_ref::ShardRef;
use super::{Mode, Shards};
use crate::broker::topology::{Placement, ShardClass};
use crate::types::ids::QueueKey;
use crate::types::queue_config::QueueConfig;
use crate::types::shard_id::ShardId;

impl Shards {
    /// Returns a new queue id, and a shard chosen by round robin.
    pub(crate) fn place_queue(&self, class: ShardClass) -> Placement {
        let standalone = match &self.mode {
            Mode::Standalone(standalone) => standalone,
            Mode::Cluster(cluster) => return cluster.state.lock().place_queue(class),
        };
        let id = standalone.last_queue.fetch_add(1, Ordering::Relaxed) + 1;
        let shards = match class {
            ShardClass::Durable { .. } => 0..standalone.durable_shards,
            ShardClass::Scratch => standalone.durable_shards..self.refs.len(),
        };
        Placement { shard: ShardId::from_index(shards.start + id as usize % shards.len()), id }
    }

    /// Creates a queue or changes its configuration. In a cluster every node calls this, and the shard's leader acts.
    pub(crate) fn configure(&self, shard: ShardId, config: Arc<QueueConfig>) -> QueueKey {
        let id = config.queue_id;
        let is_restoring = self.cluster().is_some_and(|cluster| cluster.state.lock().is_restoring);
        match (self.serving(shard).filter(|_| !is_restoring), self.get(shard)) {
            (Some(engine), ShardRef::Local(_)) => return engine.with(|shard| shard.configure(id, config)),
            (Some(engine), ShardRef::Relayed(_)) => {
                engine.with(|shard| shard.replica().configure_unless_dropped(config));
            }
            (None, _) => {}
        }
        QueueKey::by_id(id)
    }

    /// Ends a single node's start, once every stored queue has been configured.
    pub(crate) fn handle_restored(&self) {
        let Mode::Standalone(standalone) = &self.mode else { return };
        for (_, engine) in self.engines() {
            let highest = engine.with(|shard| {
                shard.drop_unconfigured();
                shard.highest_queue
            });
            standalone.last_queue.fetch_max(highest, Ordering::Relaxed);
        }
    }
}
