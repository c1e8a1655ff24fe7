//! Session takeover: one connection per client id in a whole cluster. Within one node, the adapter enforces that.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::wills::PublishOrphans;
use super::{ADDR, row_key};
use crate::broker::BrokerState;
use crate::broker::cluster::scratch_shard;
use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::broker::topology::QueueAddr;
use crate::shard::CATALOG;
use crate::types::delivery::Event;
use crate::types::error::{Error, Result};

/// Longer than the cluster takes to declare a silent node lost.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);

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
            at.shared.await_will(&self.vhost, &self.client_id).await;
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
        let steps = async {
            let membership = cluster.membership.borrow().clone();
            let others =
                membership.nodes.iter().filter(|(node, it)| **node != cluster.node && it.session_epoch.is_some());
            join_all(others.map(|(&node, _)| {
                let takeover = Takeover { vhost: vhost.clone(), client_id: client_id.clone() };
                self.call(QueueAddr::of(scratch_shard(node, 0), CATALOG), takeover)
            }))
            .await;
            self.await_will(vhost, client_id).await;
            // The client may have been on a node that is lost. Its will must come before what it publishes now.
            let membership = cluster.membership.borrow().clone();
            if !Arc::ptr_eq(&cluster.wills_published_for.lock(), &membership) {
                self.call(ADDR, PublishOrphans).await?;
                *cluster.wills_published_for.lock() = membership;
            }
            Ok(())
        };
        let outcome = tokio::time::timeout(REQUEST_TIMEOUT, steps).await;
        outcome.map_err(|_| Error::Unavailable("another node of the cluster does not answer".into()))?
    }

    /// Waits until the will that this client id has left on this node, if any, is published or scheduled.
    async fn await_will(&self, vhost: &str, client_id: &str) {
        let key = row_key(vhost, &[client_id.as_bytes()]);
        let _ = self.mqtt.wills.on_their_way.subscribe().wait_for(|keys| !keys.contains(&key)).await;
    }
}
