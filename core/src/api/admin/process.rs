use std::time::Duration;

use super::Admin;
use crate::broker::cluster::scratch_shard;
use crate::broker::process::{DescribeProcess, ProcessReport};
use crate::broker::topology::QueueAddr;
use crate::shard::CATALOG;
use crate::types::error::{Error, Result};

const OTHER_NODE_TIMEOUT: Duration = Duration::from_secs(2);

impl Admin {
    /// Of this node. It reads files, so call it off the workers.
    pub fn process(&self) -> ProcessReport {
        self.0.describe_process()
    }

    /// Of a running node of the cluster.
    pub async fn process_of(&self, node: u8) -> Result<ProcessReport> {
        let silent = || Error::Unavailable(format!("node {node} does not answer"));
        if !self.cluster().nodes.iter().any(|known| known.id == node && known.running) {
            return Err(silent());
        }
        let asking = self.0.call(QueueAddr::of(scratch_shard(node, 0), CATALOG), DescribeProcess);
        tokio::time::timeout(OTHER_NODE_TIMEOUT, asking).await.map_err(|_| silent())?
    }
}
