//! Holds, which keep a cluster's auto-delete exchange while a node-owned queue is bound to it.
//!
//! The catalog decides when the exchange goes, and cannot see those bindings. So a queue takes a hold in the catalog
//! before its first binding to the exchange, and releases it after its last.

use std::sync::Arc;

use super::catalog::Record;
use super::exchanges::Exchange;
use super::node_owned::home_of;
use super::{Change, Queue, Topology, Vhost};
use crate::broker::cluster::NodeId;
use crate::broker::shards::Shards;
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::{ClientId, QueueId};
use crate::types::spec::Binding;

impl Exchange {
    /// Whether the catalog knows of a binding from the exchange.
    pub(super) fn is_in_use(&self) -> bool {
        self.outgoing.len() > self.node_owned_bindings || !self.holds.is_empty()
    }
}

impl Queue {
    pub(super) fn is_bound_to(&self, exchange: &str) -> bool {
        self.bindings.iter().any(|binding| binding.source == exchange)
    }
}

impl Topology {
    /// The node-owned queue that must take a hold before it gets this binding. A binding that would be refused fails
    /// here, because releasing its hold could delete the exchange.
    pub(super) fn needs_hold(&self, binding: &Binding, client: ClientId) -> Result<Option<QueueId>> {
        self.check_may_bind(binding, client)?;
        let exchange = self.exchange(&binding.source)?;
        if !exchange.spec.auto_delete {
            return Ok(None);
        }
        exchange.check_binding(binding)?;
        let queue = self.queue(binding.destination.name())?;
        Ok((queue.addr.is_node_owned() && !queue.is_bound_to(&binding.source)).then_some(queue.addr.key.id))
    }

    /// Fails if the exchange that the queue held has been deleted since, and another has its name.
    pub(super) fn check_held(&self, binding: &Binding) -> Result<()> {
        let exchange = self.exchange(&binding.source)?;
        if exchange.spec.auto_delete && !exchange.holds.contains(&self.queue(binding.destination.name())?.addr.key.id) {
            return Err(Error::NotFound(Resource::exchange(&binding.source, &self.vhost)));
        }
        Ok(())
    }

    fn hold_record(&self, exchange: &str, queue: QueueId) -> Record {
        Record::Hold { vhost: self.vhost.clone(), exchange: exchange.to_owned(), queue }
    }
}

impl Change<'_> {
    pub(super) fn hold_exchange(&mut self, name: &str, queue: QueueId) {
        if let Some(number) = self.exchanges.number(name).filter(|&number| self.exchanges[number].spec.auto_delete) {
            self.topology.exchanges[number].holds.insert(queue);
            self.edit.put(&self.topology.hold_record(name, queue));
        }
    }

    /// Deletes the exchange if nothing else uses it.
    pub(super) fn release_exchange(&mut self, name: &str, queue: QueueId) {
        let Some(number) = self.exchanges.number(name) else { return };
        if self.topology.exchanges[number].holds.remove(&queue) {
            self.edit.remove(&self.topology.hold_record(name, queue));
            if !self.exchanges[number].is_in_use() {
                self.remove_exchange(name);
            }
        }
    }

    pub(super) fn clear_holds(&mut self, number: u32) {
        for queue in std::mem::take(&mut self.topology.exchanges[number].holds) {
            self.edit.remove(&self.topology.hold_record(&self.topology.exchanges[number].spec.name, queue));
        }
    }

    /// Has the catalog release a hold, if one of this node's queues has just lost its last binding to the exchange.
    pub(super) fn release_if_unbound(&mut self, exchange: u32, queue: u32) {
        let (exchange, queue) = (&self.exchanges[exchange], &self.queues[queue]);
        let id = queue.addr.key.id;
        if self.is_home_of(id) && exchange.holds.contains(&id) && !queue.is_bound_to(&exchange.spec.name) {
            self.releases.push((exchange.spec.name.clone(), id));
        }
    }
}

impl Vhost {
    /// Releases the holds of a node whose session has ended.
    pub(crate) fn release_exchanges_of(&self, shards: &Shards, node: NodeId) {
        let mut held = Vec::new();
        self.visit_exchanges(|exchange| {
            let queues = exchange.holds.iter().filter(|&&queue| home_of(queue) == Some(node));
            held.extend(queues.map(|&queue| (Arc::clone(&exchange.spec), queue)));
        });
        self.change_each(shards, held, |change, (spec, queue)| change.release_exchange(&spec.name, queue));
    }
}
