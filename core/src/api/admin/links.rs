//! What shovels and federation need to know about the broker, and what operators need to know about them.

use std::sync::{Arc, Weak};

use tokio::sync::watch;

use super::Admin;
use crate::broker::definitions::{LinkParameter, Policy};
use crate::broker::nodes::Survey;
use crate::broker::nodes::links::{LinkReport, LinkRunner, ListLinks, RestartLink};
use crate::broker::rpc::queue::GetConsumerDemand;
use crate::types::error::Result;
use crate::types::spec::Destination;
use crate::types::stats::ConsumerDemand;

impl Admin {
    /// The parameters of all shovels and upstreams, sorted by vhost, component and name.
    pub fn link_parameters(&self) -> Vec<Arc<LinkParameter>> {
        self.0.admin.links.all.read().values().cloned().collect()
    }

    /// Signals each later change to [`Self::link_parameters`].
    pub fn watch_link_parameters(&self) -> watch::Receiver<()> {
        self.0.admin.links.changes.subscribe()
    }

    /// Changes whenever the vhost's exchanges, queues, bindings or policies do.
    pub fn topology_version(&self, vhost: &str) -> Result<u64> {
        Ok(self.0.vhost(vhost)?.version())
    }

    /// The exchanges and queues that a policy federates, each with that policy.
    pub fn federated(&self, vhost: &str) -> Result<Vec<(Destination, Arc<Policy>)>> {
        Ok(self.0.vhost(vhost)?.list_federated())
    }

    pub async fn consumer_demand(&self, vhost: &str, queue: &str) -> Result<ConsumerDemand> {
        let addr = self.0.vhost(vhost)?.read().queue(queue)?.addr;
        self.0.call(addr, GetConsumerDemand).await
    }

    /// Names what answers for this node in [`Self::links`] and [`Self::restart_link`].
    pub fn set_link_runner(&self, runner: Weak<dyn LinkRunner>) {
        *self.0.admin.nodes.link_runner.lock() = Some(runner);
    }

    /// The links of all running nodes, each with the node that runs it.
    pub async fn links(&self) -> Survey<(Option<u8>, LinkReport)> {
        self.0.ask_all(ListLinks).await
    }

    /// Makes one of [`Self::links`] reconnect at once.
    pub async fn restart_link(&self, node: Option<u8>, id: &str) -> Result<()> {
        self.0.ask(node, RestartLink(id.to_owned())).await
    }
}
