//! Reports on a cluster, and removes nodes from it.

use super::Admin;
use crate::broker::audit::Kind;
use crate::broker::cluster::{CatalogOp, ClusterReport};
use crate::types::error::{Error, Resource, Result};

impl Admin {
    /// The cluster as this node sees it. The report is empty on a single node.
    pub fn cluster(&self) -> ClusterReport {
        self.0.shards.cluster().map(|cluster| cluster.report.read().clone()).unwrap_or_default()
    }

    /// Permanently removes a stopped node from the cluster. Its replicas are rebuilt on the other nodes.
    pub async fn remove_node(&self, id: u8) -> Result<()> {
        let cluster = self.0.shards.cluster().ok_or_else(|| Error::NotFound(Resource::global("node", &id.to_string())));
        let cluster = cluster?;
        let line = self.1.clone().begin(Kind::Change, "node removed", &id.to_string());
        line.finish(cluster.propose(CatalogOp::RemoveNode(id)).await.map(drop), |()| Some(String::new()))
    }
}
