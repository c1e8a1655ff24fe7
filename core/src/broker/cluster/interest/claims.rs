//! The declarations of exclusive queues that still wait for the other nodes to accept their names.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::broker::cluster::Cluster;
use crate::types::ids::QueueId;

/// Whether each queue has lost its name to another node's.
#[derive(Default)]
pub(super) struct Claims(Mutex<BTreeMap<QueueId, bool>>);

impl Claims {
    pub(super) fn mark_lost(&self, queue: QueueId) {
        if let Some(is_lost) = self.0.lock().get_mut(&queue) {
            *is_lost = true;
        }
    }
}

/// Tells a declaration whose queue has lost its name from one whose queue has merely expired meanwhile.
pub(crate) struct Claim<'a> {
    claims: &'a Claims,
    pub queue: QueueId,
}

impl Claim<'_> {
    pub(crate) fn is_lost(&self) -> bool {
        self.claims.0.lock().get(&self.queue) == Some(&true)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.claims.0.lock().remove(&self.queue);
    }
}

impl Cluster {
    /// Call this before the queue is shared.
    pub(crate) fn claim(&self, queue: QueueId) -> Claim<'_> {
        let claims = &self.interest.claims;
        claims.0.lock().insert(queue, false);
        Claim { claims, queue }
    }
}
