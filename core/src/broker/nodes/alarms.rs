//! The alarms that a node has raised itself.

use serde::{Deserialize, Serialize};

use crate::broker::BrokerState;
use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::types::error::Result;

/// What a node is short of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Alarm {
    Disk,
    Memory,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListAlarms;

impl ShardRpc for ListAlarms {
    type Response = Vec<Alarm>;

    async fn run(self, at: RpcContext) -> Result<Vec<Alarm>> {
        let BrokerState { environment, .. } = &*at.shared;
        let disk = environment.health.own_disk_is_low().then_some(Alarm::Disk);
        Ok(disk.into_iter().chain(environment.budget.has_alarm().then_some(Alarm::Memory)).collect())
    }
}
