//! Reports on the operating system process and the alarms of this node, or of another node.

use super::Admin;
use crate::broker::nodes::Survey;
use crate::broker::nodes::alarms::{Alarm, ListAlarms};
use crate::broker::process::{DescribeProcess, ProcessReport};
use crate::types::error::Result;

impl Admin {
    /// Reports on this node's process. It reads files, so call it on a blocking thread.
    pub fn process(&self) -> ProcessReport {
        self.0.describe_process()
    }

    /// Reports on the process of a running node of the cluster, or with `None` of this node.
    pub async fn process_of(&self, node: Option<u8>) -> Result<ProcessReport> {
        self.0.ask(node, DescribeProcess).await
    }

    /// The alarms of all running nodes, each with the node that has raised it.
    pub async fn alarms(&self) -> Survey<(Option<u8>, Alarm)> {
        self.0.ask_all(ListAlarms).await
    }

    /// The alarms that a running node of the cluster has raised, or with `None` this node.
    pub async fn alarms_of(&self, node: Option<u8>) -> Result<Vec<Alarm>> {
        self.0.ask(node, ListAlarms).await
    }
}
