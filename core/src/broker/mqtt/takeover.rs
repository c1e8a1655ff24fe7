//! Session takeover: one connection per client id in a whole cluster. Within one node, the adapter enforces that.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ADDR;
use super::wills::PublishOrphans;
use crate::broker::BrokerState;
use crate::broker::cluster::scratch_shard;
use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::broker::topology::QueueAddr;
use crate::shard::CATALOG;
use crate::types::delivery::Event;
use crate::types::error::{Error, Result};

const WILLS_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Takeover {
    pub vhost: Arc<str>,
    pub client_id: Arc<str>,
}

impl ShardRpc for Takeover {
    type Response = ();

    async fn run(self, at: RpcContext) -> Result<()> {
        let sessions = &at.shared.sessions;
        let mut replaced = sessions.with_client_id(&self.client_id);
        replaced.retain(|session| session.vhost.name == self.vhost);
        for session in replaced.iter() {
            session.mailbox.push_now(Event::Replaced);
        }
        let _ = tokio::time::timeout(REQUEST_TIMEOUT, async {
            while replaced.iter().any(|session| sessions.get(session.id).is_some()) {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        })
        .await;
        // The new session may need the name of an old one's exclusive queue, also if that one has just left by itself.
        match at.shared.shards.cluster() {
            Some(cluster) => cluster.await_shared().await,
            None => Ok(()),
        }
    }
}

impl BrokerState {
    /// Fails if a node that is still in the cluster does not answer, since the client id may be in use there.
    pub(crate) async fn take_over_on_other_nodes(
        self: &Arc<Self>,
        vhost: &Arc<str>,
        client_id: &Arc<str>,
    ) -> Result<()> {
        let Some(cluster) = self.shards.cluster() else { return Ok(()) };
        let membership = cluster.membership.borrow().clone();
        let others =
            membership.nodes.iter().filter(|(node, member)| **node != cluster.node && member.session_epoch.is_some());
        let takeovers = others.map(|(&node, _)| {
            let takeover = Takeover { vhost: vhost.clone(), client_id: client_id.clone() };
            self.call(QueueAddr::of(scratch_shard(node, 0), CATALOG), takeover)
        });
        let all = tokio::time::timeout(REQUEST_TIMEOUT, futures_util::future::join_all(takeovers)).await;
        all.map_err(|_| Error::Unavailable("another node of the cluster does not answer".into()))?;
        // The client may have been on a node that is lost. Its will must come before what it publishes now.
        let membership = cluster.membership.borrow().clone();
        if !Arc::ptr_eq(&cluster.wills_published_for.lock(), &membership) {
            let _ = tokio::time::timeout(WILLS_TIMEOUT, self.call(ADDR, PublishOrphans)).await;
            *cluster.wills_published_for.lock() = membership;
        }
        Ok(())
    }
}

/// Longer than the cluster takes to declare a silent node lost.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);
