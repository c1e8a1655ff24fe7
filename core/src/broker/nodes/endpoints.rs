//! Where each node's clients can reach it, for protocols that send a client to a queue's leader.

use serde::{Deserialize, Serialize};

use crate::broker::Broker;
use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::types::error::Result;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

/// Asks for the endpoint that a node has advertised under this name.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListEndpoints(String);

impl ShardRpc for ListEndpoints {
    type Response = Vec<Endpoint>;

    async fn run(self, at: RpcContext) -> Result<Vec<Endpoint>> {
        Ok(Vec::from_iter(Broker(at.shared).endpoint(&self.0)))
    }
}

impl Broker {
    /// Says where clients reach one of this node's listeners, unless `name` has that already. An empty host stands
    /// for the one by which the other nodes of a cluster know this node.
    pub fn advertise(&self, name: &str, endpoint: Endpoint) {
        self.0.admin.nodes.endpoints.lock().entry(name.to_owned()).or_insert(endpoint);
    }

    /// What this node has advertised. `None` for an empty host outside a cluster.
    pub fn endpoint(&self, name: &str) -> Option<Endpoint> {
        let mut endpoint = self.0.admin.nodes.endpoints.lock().get(name)?.clone();
        if endpoint.host.is_empty() {
            let cluster = self.0.shards.cluster()?;
            let report = cluster.report.read();
            let (host, _) = report.nodes.iter().find(|node| node.id == cluster.node)?.address.rsplit_once(':')?;
            host.trim_matches(['[', ']']).clone_into(&mut endpoint.host);
        }
        Some(endpoint)
    }

    /// What the running nodes of a cluster have advertised, each with its node.
    pub async fn endpoints(&self, name: &str) -> Vec<(u8, Endpoint)> {
        let found = self.0.ask_all(ListEndpoints(name.to_owned())).await.found;
        found.into_iter().filter_map(|(node, endpoint)| Some((node?, endpoint))).collect()
    }
}
