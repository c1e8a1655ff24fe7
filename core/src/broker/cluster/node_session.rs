//! A node's session: it begins when the node has a lease and has joined, and the node serves clients only during it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;

use super::catalog::{CatalogOp, CatalogOutcome};
use super::node_lease::TICK;
use super::{Cluster, Membership, is_node_owned, owner_of};
use crate::broker::BrokerState;

/// A node whose lease has been expired for this long disconnects its clients, so that they try another node.
const LEASE_LAPSE_TIMEOUT: Duration = Duration::from_secs(10);

impl Cluster {
    /// Leaves service when the lease has been expired for too long. Also times out relayed requests.
    pub(super) async fn watch_lease(&self, shared: &BrokerState) {
        loop {
            if self.node_lease.lapsed_for() >= LEASE_LAPSE_TIMEOUT {
                self.leave_service(shared);
            }
            for relay in shared.shards.relays() {
                relay.time_out_requests();
                if owner_of(relay.shard).is_some_and(|owner| self.session_epoch_of(owner).is_none()) {
                    relay.reset(is_node_owned);
                }
            }
            tokio::time::sleep(TICK).await;
        }
    }

    /// Begins a new session whenever this node has none.
    pub(super) async fn keep_in_service(&self, shared: &Arc<BrokerState>) {
        let mut joined = self.joined.subscribe();
        let mut membership = self.membership.subscribe();
        while !shared.sessions.is_closed() {
            let Some(epoch) = self.join().await else {
                tokio::time::sleep(TICK / 4).await;
                continue;
            };
            // In this order, so that the feeds to the other nodes are open before the first client comes.
            tokio::select! {
                biased;
                _ = joined.wait_for(|&joined| joined != Some(epoch)) => {}
                _ = membership.wait_for(|membership| !self.has_session(membership, epoch)) => {}
                _ = join(self.keep_sharing(shared, epoch), self.enter_service(shared, epoch)) => {}
            }
            self.leave_service(shared);
        }
    }

    /// Returns the epoch of the new session.
    async fn join(&self) -> Option<u64> {
        // The bootstrapping node has a lease before it is a member, and a batch from a non-member is never answered.
        if !self.membership.borrow().nodes.contains_key(&self.node)
            || self.node_lease.lease().is_none()
            || !self.is_clock_set()
        {
            return None;
        }
        let join = CatalogOp::Join { scratch_shards: self.scratch_shards, level: self.level };
        let Ok(CatalogOutcome::Joined(epoch)) = self.propose_awaited(join).await else { return None };
        self.has_session(&self.membership.borrow(), epoch).then(|| {
            self.joined.send_replace(Some(epoch));
            epoch
        })
    }

    fn has_session(&self, membership: &Membership, epoch: u64) -> bool {
        membership.nodes.get(&self.node).is_some_and(|member| member.session_epoch == Some(epoch))
    }

    async fn enter_service(&self, shared: &BrokerState, epoch: u64) {
        self.await_interest(epoch).await;
        // Keep it borrowed, so that the node cannot leave service between the check and the update.
        let joined = self.joined.borrow();
        if *joined == Some(epoch) && !shared.sessions.is_closed() {
            tracing::info!(node = self.node, "this node is in service in its cluster");
            self.session_epoch.send_replace(Some(epoch));
        }
    }
}
