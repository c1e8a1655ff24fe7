//! Asking the running nodes about what only they know, such as their connections.
//!
//! A question is a [`ShardRpc`] to a node's first scratch shard. A node asks itself in the same way, so one node and a
//! cluster share the code. Throughout, a node is `None` if the broker runs alone.

pub(crate) mod alarms;
pub(crate) mod connections;
pub(crate) mod endpoints;
mod follow;
pub(crate) mod links;
pub(crate) mod totals;
pub(crate) mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;

pub(super) use self::follow::keep_following;
use self::links::LinkRunner;
use self::usage::LimitedQuotas;
use super::BrokerState;
use super::cluster::{NodeId, scratch_shard};
use super::rpc::{AnyRpc, ShardRpc};
use super::topology::QueueAddr;
use crate::broker::cluster::Cluster;
use crate::shard::CATALOG;
use crate::types::error::{Error, Result};
use crate::types::shard_id::ShardId;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// How many sessions a node reads before it lets other tasks run.
const SESSIONS_PER_SLICE: usize = 4096;

#[derive(Default)]
pub(crate) struct NodesState {
    /// The nodes whose answer is overdue. They are not asked again, so that questions neither wait nor pile up.
    silent: Mutex<BTreeSet<NodeId>>,
    limited: LimitedQuotas,
    endpoints: Mutex<BTreeMap<String, endpoints::Endpoint>>,
    /// Weak, because the runner holds the broker.
    pub link_runner: Mutex<Option<Weak<dyn LinkRunner>>>,
}

/// What the running nodes have answered, in the order of their ids.
#[derive(Debug)]
#[non_exhaustive]
pub struct Survey<T> {
    pub found: Vec<T>,
    /// The running nodes that have not answered.
    pub unreached: Vec<u8>,
}

impl<T> Default for Survey<T> {
    fn default() -> Self {
        Self { found: Vec::new(), unreached: Vec::new() }
    }
}

impl<T> Survey<T> {
    /// Fails if a running node has not answered.
    pub fn require_all_nodes(&self) -> Result<()> {
        self.unreached.first().map_or(Ok(()), |&node| Err(no_answer(node)))
    }

    /// The first thing found. That there is none is only known once every running node has answered.
    pub fn into_first(self) -> Result<Option<T>> {
        if self.found.is_empty() {
            self.require_all_nodes()?;
        }
        Ok(self.found.into_iter().next())
    }
}

fn no_answer(node: NodeId) -> Error {
    Error::Unavailable(format!("node {node} does not answer"))
}

fn address_of(node: Option<NodeId>) -> QueueAddr {
    QueueAddr::of(node.map_or(ShardId::FIRST, |node| scratch_shard(node, 0)), CATALOG)
}

impl BrokerState {
    pub(crate) fn own_node(&self) -> Option<NodeId> {
        self.shards.cluster().map(|cluster| cluster.node)
    }

    /// This node, and the others that serve clients.
    fn running_nodes(&self) -> BTreeSet<Option<NodeId>> {
        let mut nodes = BTreeSet::from([self.own_node()]);
        if let Some(cluster) = self.shards.cluster() {
            let membership = cluster.membership.borrow();
            let running = membership.nodes.iter().filter(|(_, member)| member.session_epoch.is_some());
            nodes.extend(running.map(|(&node, _)| Some(node)));
        }
        nodes
    }

    /// The epochs of the sessions of a cluster's nodes. They differ once a node has come or gone.
    pub(crate) fn node_sessions(&self) -> Vec<u64> {
        let of_cluster =
            |it: &Arc<Cluster>| it.membership.borrow().nodes.values().filter_map(|it| it.session_epoch).collect();
        self.shards.cluster().map(of_cluster).unwrap_or_default()
    }

    /// Asks one node. After a timeout the call may still run, when the node can be reached again.
    pub(crate) async fn ask<C: ShardRpc + Into<AnyRpc>>(
        self: &Arc<Self>,
        node: Option<NodeId>,
        call: C,
    ) -> Result<C::Response> {
        let Some(other) = node.filter(|_| node != self.own_node()) else {
            return self.call(address_of(self.own_node()), call).await;
        };
        if !self.running_nodes().contains(&node) || self.admin.nodes.silent.lock().contains(&other) {
            return Err(no_answer(other));
        }
        let answer = tokio::time::timeout(ANSWER_TIMEOUT, self.call(address_of(node), call)).await;
        answer.ok().and_then(Result::ok).ok_or_else(|| no_answer(other))
    }

    /// Runs `ask` for all running nodes side by side.
    pub(crate) async fn survey<T, F>(&self, ask: impl FnMut(Option<NodeId>) -> F) -> Survey<T>
    where
        F: Future<Output = Result<Vec<T>>>,
    {
        let nodes = self.running_nodes();
        let answers = join_all(nodes.iter().copied().map(ask)).await;
        let mut survey = Survey::default();
        for (node, answer) in nodes.into_iter().zip(answers) {
            match answer {
                Ok(found) if survey.found.is_empty() => survey.found = found,
                Ok(found) => survey.found.extend(found),
                Err(_) => survey.unreached.extend(node),
            }
        }
        survey
    }

    /// Asks every running node for a list, and pairs each item with its node.
    pub(crate) async fn ask_all<T, C>(self: &Arc<Self>, call: C) -> Survey<(Option<NodeId>, T)>
    where
        C: ShardRpc<Response = Vec<T>> + Into<AnyRpc>,
    {
        let ask = move |node| {
            let answer = self.ask(node, call.clone());
            async move { Ok(answer.await?.into_iter().map(|item| (node, item)).collect()) }
        };
        self.survey(ask).await
    }
}
