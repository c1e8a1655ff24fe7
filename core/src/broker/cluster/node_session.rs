//! A node's standing tasks: being in service while it has a lease, and failing what has waited too long.

use std::time::Duration;

use super::Cluster;
use super::catalog::{CatalogOp, CatalogOutcome};
use super::node_lease::TICK;
use crate::broker::BrokerState;

/// A node without a lease for this long sends its clients away, so that they try another.
const CUT_OFF_AFTER: Duration = Duration::from_secs(10);

impl Cluster {
    pub(super) async fn watch_lease(&self, shared: &BrokerState) {
        loop {
            self.node_lease.tick();
            if self.node_lease.lapsed_for() >= CUT_OFF_AFTER {
                self.leave_service(shared);
            }
            shared.shards.relays().for_each(|relay| relay.time_out_requests());
            tokio::time::sleep(TICK).await;
        }
    }

    pub(super) async fn keep_in_service(&self, shared: &BrokerState) {
        let mut session_epoch = self.session_epoch.subscribe();
        while session_epoch.wait_for(Option::is_none).await.is_ok() && !shared.sessions.is_closed() {
            // A founder has a lease before it is a member, and what it proposed then would never be answered.
            let is_member = self.membership.borrow().nodes.contains_key(&self.node);
            if is_member
                && self.node_lease.lease().is_some()
                && let Ok(CatalogOutcome::Joined(index)) =
                    self.propose(CatalogOp::Join { scratch_shards: self.scratch_shards }).await
            {
                // Locked so that the end of this tenure is not applied between the look and the change.
                let membership = self.membership.borrow();
                if membership.nodes.get(&self.node).is_some_and(|member| member.session_epoch == Some(index)) {
                    tracing::info!(node = self.node, "this node is in service in its cluster");
                    self.session_epoch.send_replace(Some(index));
                }
            } else {
                tokio::time::sleep(TICK / 4).await;
            }
        }
    }
}
