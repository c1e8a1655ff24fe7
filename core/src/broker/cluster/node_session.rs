//! A node's session: it begins when the node has a lease and has joined, and the node serves clients only during it.

use std::time::Duration;

use super::Cluster;
use super::catalog::{CatalogOp, CatalogOutcome};
use super::node_lease::TICK;
use crate::broker::BrokerState;

/// A node whose lease has been expired for this long disconnects its clients, so that they try another node.
const LEASE_LAPSE_TIMEOUT: Duration = Duration::from_secs(10);

impl Cluster {
    /// Leaves service when the lease has been expired for too long. Also times out relayed requests.
    pub(super) async fn watch_lease(&self, shared: &BrokerState) {
        loop {
            self.node_lease.tick();
            if self.node_lease.lapsed_for() >= LEASE_LAPSE_TIMEOUT {
                self.leave_service(shared);
            }
            for relay in shared.shards.relays() {
                relay.time_out_requests();
            }
            tokio::time::sleep(TICK).await;
        }
    }

    /// Begins a new session whenever this node has none.
    pub(super) async fn keep_in_service(&self, shared: &BrokerState) {
        let mut session_epoch = self.session_epoch.subscribe();
        while session_epoch.wait_for(Option::is_none).await.is_ok() && !shared.sessions.is_closed() {
            // The bootstrapping node has a lease before it is a member, and a batch from a non-member is never
            // answered.
            let is_member = self.membership.borrow().nodes.contains_key(&self.node);
            if is_member
                && self.node_lease.lease().is_some()
                && let Ok(CatalogOutcome::Joined(index)) =
                    self.propose(CatalogOp::Join { scratch_shards: self.scratch_shards }).await
            {
                // Keep the membership borrowed, so that the session's end cannot be published between the check and the
                // update.
                let membership = self.membership.borrow();
                if membership.nodes.get(&self.node).is_some_and(|member| member.session_epoch == Some(index)) {
                    tracing::info!(node = self.node, "this node is in service in its cluster");
                    self.joined.send_replace(Some(index));
                    self.session_epoch.send_replace(Some(index));
                }
            } else {
                tokio::time::sleep(TICK / 4).await;
            }
        }
    }
}
