//! Finding and closing connections, on whichever node they are.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::future::join_all;

use super::Admin;
use crate::broker::cluster::{Cluster, NodeId};
use crate::broker::nodes::Survey;
use crate::broker::nodes::connections::{
    CLOSE_BATCH, CloseConnections, ConnectionFilter, FindConnections, ListConnections,
};
use crate::broker::sessions::report::ConnectionReport;
use crate::types::error::Result;
use crate::types::ids::{ClientId, FORWARDER};

/// How many clients one call to a node looks up.
const CLIENTS_PER_CALL: usize = 1024;

impl Admin {
    /// The matching connections of every protocol and every running node. Each node's are listed oldest first.
    pub async fn connections(&self, filter: &ConnectionFilter) -> Survey<ConnectionReport> {
        self.0.survey(|node| self.connections_on(node, filter)).await
    }

    async fn connections_on(&self, node: Option<NodeId>, filter: &ConnectionFilter) -> Result<Vec<ConnectionReport>> {
        let mut found = Vec::new();
        let mut next = Some(FORWARDER);
        while let Some(after) = next {
            let page = self.0.ask(node, ListConnections { filter: filter.clone(), after }).await?;
            found.extend(page.connections);
            next = page.next;
            tokio::task::yield_now().await;
        }
        Ok(found)
    }

    /// The connection of each client, such as a consumer's or a queue's owner. A client is left out if it has gone, or
    /// its node does not answer.
    pub async fn connections_of(&self, clients: BTreeSet<u64>) -> HashMap<u64, Arc<ConnectionReport>> {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for client in clients {
            by_node.entry(self.0.own_node().map(|_| Cluster::node_of_client(client))).or_default().push(client);
        }
        let ask = |node| self.connections_of_clients_on(node, by_node.remove(&node).unwrap_or_default());
        self.0.survey(ask).await.found.into_iter().collect()
    }

    async fn connections_of_clients_on(
        &self,
        node: Option<NodeId>,
        clients: Vec<ClientId>,
    ) -> Result<Vec<(ClientId, Arc<ConnectionReport>)>> {
        let mut found = Vec::new();
        for some in clients.chunks(CLIENTS_PER_CALL) {
            for (connection, clients) in self.0.ask(node, FindConnections(some.to_vec())).await? {
                found.extend(clients.into_iter().map(|client| (client, connection.clone())));
            }
            tokio::task::yield_now().await;
        }
        Ok(found)
    }

    /// Tells what [`Self::connections`] has found to close. If a running node has not answered, then or now, this closes
    /// those of the other nodes and fails.
    pub async fn close_connections(&self, connections: &Survey<ConnectionReport>, reason: &str) -> Result<()> {
        let mut closing = Vec::new();
        for of_node in connections.found.chunk_by(|a, b| a.node == b.node) {
            closing.push(self.close_on(of_node[0].node, of_node, reason));
        }
        join_all(closing).await.into_iter().collect::<Result<()>>()?;
        connections.require_all_nodes()
    }

    async fn close_on(&self, node: Option<NodeId>, connections: &[ConnectionReport], reason: &str) -> Result<()> {
        for some in connections.chunks(CLOSE_BATCH) {
            let ids = some.iter().map(|connection| connection.id).collect();
            self.0.ask(node, CloseConnections { ids, reason: reason.to_owned() }).await?;
            for ConnectionReport { vhost, address, user, .. } in some {
                let log = self.1.in_vhost(Some(vhost));
                log.log_deletion("connection closed", &address.to_string(), format_args!("of user '{user}'"));
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}
