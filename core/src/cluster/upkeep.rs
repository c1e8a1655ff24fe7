//! A node's standing tasks: being in service while it has a lease, and failing what has waited too long.

use std::time::Duration;

use super::standing::BEAT;
use super::{Cluster, Op, Outcome};
use crate::broker::Shared;

/// A node without a lease for this long sends its clients away, so that they try another.
const CUT_OFF_AFTER: Duration = Duration::from_secs(10);

impl Cluster {
    pub(super) async fn keep_time(&self, shared: &Shared) {
        loop {
            self.standing.beat();
            if self.standing.lapsed_for() >= CUT_OFF_AFTER {
                self.leave_service(shared);
            }
            shared.shards.relays().for_each(|relay| relay.give_up_overdue());
            tokio::time::sleep(BEAT).await;
        }
    }

    pub(super) async fn keep_in_service(&self, shared: &Shared) {
        let mut tenure = self.tenure.subscribe();
        while tenure.wait_for(Option::is_none).await.is_ok() && !shared.sessions.is_closed() {
            // A founder has a lease before it is a member, and what it proposed then would never be answered.
            let is_member = self.roster.borrow().nodes.contains_key(&self.node);
            if is_member
                && self.standing.lease().is_some()
                && let Ok(Outcome::Joined(index)) = self.propose(Op::Join).await
            {
                // Locked so that the end of this tenure is not applied between the look and the change.
                let roster = self.roster.borrow();
                if roster.nodes.get(&self.node).is_some_and(|member| member.tenure == Some(index)) {
                    tracing::info!(node = self.node, "this node is in service in its cluster");
                    self.tenure.send_replace(Some(index));
                }
            } else {
                tokio::time::sleep(BEAT / 4).await;
            }
        }
    }
}
