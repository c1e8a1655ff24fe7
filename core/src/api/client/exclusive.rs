//! The exclusive queues that a client has declared, which are deleted when it goes.

use crate::types::hash::HashSet;

use crate::broker::topology::Vhost;
use crate::types::ids::ClientId;

#[derive(Default)]
pub(super) struct ExclusiveQueues(HashSet<String>);

impl ExclusiveQueues {
    /// Adds a queue. Names of queues that have expired or been auto-deleted are pruned whenever the set would grow.
    pub(super) fn add(&mut self, name: String, vhost: &Vhost, owner: ClientId) {
        if self.0.len() == self.0.capacity() {
            let topology = vhost.read();
            self.0.retain(|name| topology.queue(name).is_ok_and(|queue| queue.owner == Some(owner)));
            self.0.reserve(self.0.len());
        }
        self.0.insert(name);
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = String> {
        self.0.drain()
    }
}
