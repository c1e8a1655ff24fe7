//! Reports on a cluster, and removes nodes from it.

use std::sync::Arc;

use super::Admin;
use crate::broker::audit::Kind;
use crate::broker::cluster::{CatalogOp, Cluster, ClusterReport, NodeId, ShardId};
use crate::broker::samples::Load;
use crate::broker::topology::QueueAddr;
use crate::types::error::{Error, Resource, Result};

/// How many queues a refusal names.
const MAX_NAMED_QUEUES: usize = 100;

/// A queue or topic that has a single replica.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct LoneQueue {
    pub vhost: Arc<str>,
    pub name: Arc<str>,
    /// What it held when this node last heard of it. `None` if this node has not since it started.
    pub messages: Option<u64>,
    /// It had never stored a message by then.
    pub is_unused: bool,
}

impl Admin {
    /// The cluster as this node sees it. The report is empty on a single node.
    pub fn cluster(&self) -> ClusterReport {
        self.0.shards.cluster().map(|cluster| cluster.report.read().clone()).unwrap_or_default()
    }

    /// The queues whose only replica is on this node, sorted by vhost and name.
    pub fn queues_only_on(&self, id: u8) -> Vec<LoneQueue> {
        let shards = &self.0.shards;
        let Some(cluster) = shards.cluster() else { return Vec::new() };
        let mut queues = Vec::new();
        for shard in shards_only_on(cluster, id) {
            let is_known = cluster.remote_stats.has_heard_of(shard);
            for vhost in self.0.all_vhosts() {
                let configs = vhost.read().queue_configs_on(shard);
                queues.extend(configs.iter().map(|config| {
                    let stats = shards.queue_stats(QueueAddr::of(shard, config.queue_id));
                    let messages = is_known.then(|| Load::from(&stats).messages() + stats.damaged);
                    let is_unused = is_known && stats.arrivals == 0;
                    LoneQueue { vhost: config.vhost.clone(), name: config.name.clone(), messages, is_unused }
                }));
            }
        }
        queues.sort_unstable();
        queues
    }

    /// Fails if the node has the only replica of a queue. One that was empty when last heard of may not be so now.
    pub fn check_removal(&self, id: u8) -> Result<()> {
        let queues = self.queues_only_on(id);
        if queues.is_empty() { Ok(()) } else { Err(Error::OnlyReplica { node: id, queues: list(&queues) }) }
    }

    /// Permanently removes a stopped node from the cluster, unless it has the only replica of a queue that has ever
    /// been used. Its replicas are rebuilt on the other nodes.
    pub async fn remove_node(&self, id: u8) -> Result<()> {
        if !self.queues_only_on(id).iter().all(|queue| queue.is_unused) {
            self.check_removal(id)?;
        }
        self.remove_node_losing_messages(id).await
    }

    /// Like [`Self::remove_node`], whatever the node holds. A queue that loses its only replica starts again empty.
    pub async fn remove_node_losing_messages(&self, id: u8) -> Result<()> {
        let cluster = self.0.shards.cluster().ok_or_else(|| Error::NotFound(Resource::global("node", &id.to_string())));
        let cluster = cluster?;
        let lost = self.queues_only_on(id);
        let detail = if lost.is_empty() { String::new() } else { format!("with the only replica of {}", list(&lost)) };
        let line = self.1.clone().begin(Kind::Change, "node removed", &id.to_string());
        line.finish(cluster.propose(CatalogOp::RemoveNode(id)).await.map(drop), |()| Some(detail))
    }
}

/// The shards that are assigned to this node alone, or whose other replicas have not caught up yet.
fn shards_only_on(cluster: &Cluster, node: NodeId) -> Vec<ShardId> {
    let membership = cluster.membership.borrow().clone();
    let report = cluster.report.read();
    let is_only_on_node = |shard: &ShardId| {
        let assigned = &membership.groups[shard.index()].nodes;
        assigned.contains(&node) && (assigned.len() == 1 || report.replicas_of(*shard).members == [node])
    };
    membership.replicated_shards().filter(is_only_on_node).collect()
}

fn list(queues: &[LoneQueue]) -> String {
    let mut queues: Vec<_> = queues.iter().collect();
    // If the list is cut, it leaves out the empty ones first.
    queues.sort_by_key(|queue| queue.messages == Some(0));
    let named =
        queues.iter().take(MAX_NAMED_QUEUES).map(|queue| format!("'{}' in vhost '{}'", queue.name, queue.vhost));
    let more = (queues.len() > MAX_NAMED_QUEUES).then(|| format!("and {} more", queues.len() - MAX_NAMED_QUEUES));
    named.chain(more).collect::<Vec<_>>().join(", ")
}
