//! Reports on the operating system process of this node, or of another node.

use std::time::Duration;

use super::Admin;
use crate::broker::cluster::scratch_shard;
use crate::broker::process::{DescribeProcess, ProcessReport};
use crate::broker::topology::QueueAddr;
use crate::shard::CATALOG;
use crate::types::error::{Error, Result};

const OTHER_NODE_TIMEOUT: Duration = Duration::from_secs(2);

impl Admin {
    /// Reports on this node's process. It reads files, so call it on a blocking thread.
    pub fn process(&self) -> ProcessReport {
        self.0.describe_process()
    }

    /// Reports on the process of a running node of the cluster.
    pub async fn process_of(&self, node: u8) -> Result<ProcessReport> {
        let unavailable = || Error::Unavailable(format!("node {node} does not answer"));
        if !self.cluster().nodes.iter().any(|known| known.id == node && known.running) {
            return Err(unavailable());
        }
        let call = self.0.call(QueueAddr::of(scratch_shard(node, 0), CATALOG), DescribeProcess);
        tokio::time::timeout(OTHER_NODE_TIMEOUT, call).await.map_err(|_| unavailable())?
    }
}
