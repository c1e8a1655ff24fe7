//! Keeping a client id to one connection in a whole cluster. Within one node that is left to the adapter.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::{Client, Event};
use crate::call::{RpcContext, ShardRpc};
use crate::cluster::{CatalogOp, scratch_shards};
use crate::error::Result;
use crate::shard::CATALOG;
use crate::topology::QueueAddr;

/// Longer than it takes for a silent node to be given up.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Serialize, Deserialize)]
pub(crate) struct Takeover {
    vhost: Arc<str>,
    client_id: Arc<str>,
}

impl ShardRpc for Takeover {
    type Response = ();

    async fn run(self, at: RpcContext) -> Result<()> {
        let sessions = &at.shared.sessions;
        let mut ousted = sessions.with_client_id(&self.client_id);
        ousted.retain(|session| session.vhost.name == self.vhost);
        ousted.iter().for_each(|session| session.mailbox.push_now(Event::Replaced));
        let _ = tokio::time::timeout(REQUEST_TIMEOUT, async {
            while ousted.iter().any(|session| sessions.get(session.id).is_some()) {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        })
        .await;
        // Their exclusive queues may have the names that the newcomer needs.
        match at.shared.shards.cluster() {
            Some(cluster) if !ousted.is_empty() => cluster.propose(CatalogOp::Barrier).await.map(drop),
            _ => Ok(()),
        }
    }
}

impl Client {
    /// Sends [`Event::Replaced`] to the clients on other nodes that have this one's client id, and waits until they are
    /// gone.
    pub async fn take_over_client_id(&mut self) {
        let shared = &self.broker.0;
        let (Some(cluster), Some(client_id)) = (shared.shards.cluster(), &self.session.info.client_id) else { return };
        let membership = cluster.membership.borrow().clone();
        let others =
            membership.nodes.iter().filter(|(node, member)| **node != cluster.node && member.session_epoch.is_some());
        let ousts = others.map(|(&node, _)| {
            let oust = Takeover { vhost: self.vhost.name.clone(), client_id: client_id.clone() };
            shared.call(QueueAddr::of(scratch_shards(node).start, CATALOG), oust)
        });
        let _ = tokio::time::timeout(REQUEST_TIMEOUT, join_all(ousts)).await;
    }
}
