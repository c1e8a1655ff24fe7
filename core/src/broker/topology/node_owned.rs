//! Node-owned queues: a cluster's exclusive queues, which are not in its catalog.
//!
//! A queue's home node changes it, and sends [`Update`]s to the others. So the nodes hold different sets of these
//! queues when they apply a catalog entry, and what the entry does to the catalog must not depend on them.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Change, Placement, Queue, QueueAddr, Topology, Vhost};
use crate::broker::cluster::NodeId;
use crate::types::ids::{ClientId, QueueId};
use crate::types::spec::{Binding, QueueSpec};

/// Set in the id of a node-owned queue, below which come its node and a counter. The catalog never counts this far.
const NODE_OWNED: QueueId = 1 << 62;
const NODE_SHIFT: u32 = 55;

const QUEUES_PER_LOCK: usize = 256;

/// Where a node starts to count its queues. A message for a queue of its last run then finds none with that id.
pub(crate) fn random_first_id(node: NodeId) -> QueueId {
    NODE_OWNED | u64::from(node) << NODE_SHIFT | fastrand::u64(..1 << (NODE_SHIFT - 1))
}

/// The node that owns a queue, or `None` for a queue of the catalog or of a single node.
pub(crate) fn home_of(queue: QueueId) -> Option<NodeId> {
    (queue & NODE_OWNED != 0).then_some(((queue ^ NODE_OWNED) >> NODE_SHIFT) as NodeId)
}

impl QueueAddr {
    pub(crate) fn is_node_owned(self) -> bool {
        home_of(self.key.id).is_some()
    }
}

/// Which queues a decision takes into account. On a single node both are the same.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    /// Only what every node is sure to have.
    Catalog,
    /// The node-owned queues too.
    Node,
}

impl Scope {
    pub(super) fn includes(self, queue: &Queue) -> bool {
        self == Self::Node || !queue.addr.is_node_owned()
    }
}

/// A change to a node-owned queue. Applying it twice is harmless.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Update {
    /// The queue is new, or has new arguments.
    Queue {
        spec: Arc<QueueSpec>,
        placement: Placement,
        owner: Option<ClientId>,
    },
    Delete(Arc<str>, QueueId),
    Bind(Arc<Binding>, QueueId),
    Unbind(Arc<Binding>, QueueId),
}

impl Queue {
    pub(super) fn as_update(&self) -> Update {
        Update::Queue { spec: self.spec.clone(), placement: self.addr.placement(), owner: self.owner }
    }

    /// The updates that make the queue on a node that lacks it.
    pub(crate) fn describe(&self) -> impl Iterator<Item = Update> {
        let bindings = self.bindings.iter().map(|binding| Update::Bind(binding.clone(), self.addr.key.id));
        std::iter::once(self.as_update()).chain(bindings)
    }
}

impl Vhost {
    /// Ranges that cover the queues that exist now, each short enough for one hold of the lock.
    pub(crate) fn queue_slices(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        (0..self.read().queues.items.capacity()).step_by(QUEUES_PER_LOCK).map(|start| start..start + QUEUES_PER_LOCK)
    }
}

impl Topology {
    pub(crate) fn describe_queues_of(&self, node: NodeId, slice: Range<usize>) -> impl Iterator<Item = Update> {
        let queues = slice.filter_map(|number| self.queues.items.get(number));
        queues.filter(move |queue| home_of(queue.addr.key.id) == Some(node)).flat_map(Queue::describe)
    }
}

impl Change<'_> {
    pub(super) fn is_home_of(&self, queue: QueueId) -> bool {
        self.shards.cluster().is_some_and(|cluster| home_of(queue) == Some(cluster.node))
    }

    /// Tells the other nodes of a change, if the queue is this node's.
    pub(super) fn share(&mut self, queue: QueueId, update: Update) {
        if self.is_home_of(queue) {
            self.updates.push(update);
        }
    }

    /// Applies another node's update. If a different queue has the name, this fails with that queue's id.
    ///
    /// Any other failure means that this node has applied more of the catalog than the sender, which will undo its own
    /// change when it gets there.
    pub(crate) fn apply_update(&mut self, update: &Update) -> Result<(), QueueId> {
        match update {
            _ if self.is_deleted => {}
            Update::Queue { spec, placement, owner } => match self.queues.get(&spec.name) {
                Some(holder) if holder.addr.key.id != placement.id => return Err(holder.addr.key.id),
                Some(_) => _ = self.set_queue_spec(spec.clone()),
                None => {
                    if self.add_queue(spec.clone(), *owner, Some(*placement)).is_ok() {
                        self.topology.count_declaration(spec, true);
                    }
                }
            },
            Update::Delete(name, id) => self.remove_queue_with_id(name, *id),
            Update::Bind(binding, id) | Update::Unbind(binding, id)
                if self.queue_with_id(binding.destination.name(), *id).is_none() => {}
            Update::Bind(binding, _) => _ = self.add_binding(binding.clone()),
            Update::Unbind(binding, _) => self.remove_bindings(vec![binding.clone()]),
        }
        Ok(())
    }
}
