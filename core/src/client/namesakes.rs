//! Keeping a client id to one connection in a whole cluster. Within one node that is left to the adapter.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::{Client, Event};
use crate::call::{Call, Venue};
use crate::cluster::{Op, scratch_shards};
use crate::error::Result;
use crate::shard::CATALOG;
use crate::topology::Place;

/// Longer than it takes for a silent node to be given up.
const PATIENCE: Duration = Duration::from_secs(8);

#[derive(Serialize, Deserialize)]
pub(crate) struct Oust {
    vhost: Arc<str>,
    client_id: Arc<str>,
}

impl Call for Oust {
    type Answer = ();

    async fn run(self, at: Venue) -> Result<()> {
        let sessions = &at.shared.sessions;
        let mut ousted = sessions.with_client_id(&self.client_id);
        ousted.retain(|session| session.vhost.name == self.vhost);
        ousted.iter().for_each(|session| session.mailbox.push_now(Event::Replaced));
        let _ = tokio::time::timeout(PATIENCE, async {
            while ousted.iter().any(|session| sessions.get(session.id).is_some()) {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        })
        .await;
        // Their exclusive queues may have the names that the newcomer needs.
        match at.shared.shards.cluster() {
            Some(cluster) if !ousted.is_empty() => cluster.propose(Op::Nothing).await.map(drop),
            _ => Ok(()),
        }
    }
}

impl Client {
    /// Sends [`Event::Replaced`] to the clients on other nodes that have this one's client id, and waits until they are
    /// gone.
    pub async fn replace_namesakes(&mut self) {
        let shared = &self.broker.0;
        let (Some(cluster), Some(client_id)) = (shared.shards.cluster(), &self.session.info.client_id) else { return };
        let roster = cluster.roster.borrow().clone();
        let others = roster.nodes.iter().filter(|(node, member)| **node != cluster.node && member.tenure.is_some());
        let ousts = others.map(|(&node, _)| {
            let oust = Oust { vhost: self.vhost.name.clone(), client_id: client_id.clone() };
            shared.ask(Place::of(scratch_shards(node).start, CATALOG), oust)
        });
        let _ = tokio::time::timeout(PATIENCE, join_all(ousts)).await;
    }
}
