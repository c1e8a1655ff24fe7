//! Adds and removes bindings.

use std::sync::Arc;

use crate::types::hash::HashSet;

use super::catalog::Record;
use super::exchanges::Exchange;
use super::{Change, Scope, Topology, Update};
use crate::broker::events;
use crate::route::{BindingView, Target};
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::{ClientId, QueueId};
use crate::types::spec::{Binding, Destination};

const MAX_KEY_LEN: usize = 65_535;

impl Binding {
    fn view(&self, target: Target) -> BindingView<'_> {
        BindingView { target, target_name: self.destination.name(), key: &self.key, arguments: &self.arguments }
    }
}

impl Exchange {
    pub(super) fn check_binding(&self, binding: &Binding) -> Result<()> {
        self.matcher.check(&binding.key, &binding.arguments).map_err(|(name, problem)| Error::invalid(name, problem))
    }
}

impl Topology {
    fn endpoints(&self, binding: &Binding) -> Result<(u32, Target)> {
        let exchange = |name: &str| {
            self.exchanges.number(name).ok_or_else(|| Error::NotFound(Resource::exchange(name, &self.vhost)))
        };
        let source = exchange(&binding.source)?;
        let target = match &binding.destination {
            Destination::Exchange(name) => Target::Exchange(exchange(name)?),
            Destination::Queue(name) => Target::Queue(
                self.queues.number(name).ok_or_else(|| Error::NotFound(Resource::queue(name, &self.vhost)))?,
            ),
        };
        Ok((source, target))
    }

    fn is_binding_durable(&self, source: u32, target: Target) -> bool {
        self.exchanges[source].spec.durable
            && match target {
                Target::Queue(number) => self.queues[number].is_stored(),
                Target::Exchange(number) => self.exchanges[number].spec.durable,
            }
    }

    fn bindings_to(&mut self, target: Target) -> &mut HashSet<Arc<Binding>> {
        match target {
            Target::Queue(number) => &mut self.queues[number].bindings,
            Target::Exchange(number) => &mut self.exchanges[number].incoming,
        }
    }

    /// Returns whether the binding is new.
    fn insert_binding(&mut self, source: u32, target: Target, binding: &Arc<Binding>) -> Result<bool> {
        let exchange = &mut self.exchanges[source];
        exchange.check_binding(binding)?;
        let is_new = exchange.outgoing.insert(binding.clone());
        if is_new {
            exchange.matcher.insert(binding.view(target));
            self.bindings_to(target).insert(binding.clone());
        }
        Ok(is_new)
    }

    /// The number and the id of the target, if it is a node-owned queue.
    fn node_owned(&self, target: Target) -> Option<(u32, QueueId)> {
        let Target::Queue(number) = target else { return None };
        let addr = self.queues[number].addr;
        addr.is_node_owned().then_some((number, addr.key.id))
    }

    pub(super) fn has_binding(&self, binding: &Binding) -> bool {
        self.exchanges.get(&binding.source).is_some_and(|source| source.outgoing.contains(binding))
    }

    pub(super) fn check_may_bind(&self, binding: &Binding, client: ClientId) -> Result<()> {
        self.check_key_and_source(binding)?;
        match &binding.destination {
            Destination::Exchange(name) => self.check_not_default(name),
            Destination::Queue(name) if self.queues.get(name).is_some() => self.queue_for(name, client).map(drop),
            Destination::Queue(_) => Ok(()),
        }
    }

    pub(super) fn check_key_and_source(&self, binding: &Binding) -> Result<()> {
        if binding.key.len() > MAX_KEY_LEN {
            return Err(Error::TooLong { what: "a binding's key", limit: MAX_KEY_LEN });
        }
        self.check_not_default(&binding.source)
    }
}

impl Change<'_> {
    /// Returns whether the binding is new.
    pub(crate) fn bind(&mut self, binding: Binding, client: ClientId) -> Result<bool> {
        self.check_may_bind(&binding, client)?;
        if self.scope == Scope::Node {
            self.check_held(&binding)?;
        }
        self.add_binding(Arc::new(binding))
    }

    /// Recreates one exchange's bindings from the catalog.
    pub(crate) fn restore_bindings(&mut self, bindings: Vec<Arc<Binding>>) -> Result<()> {
        if let Some(source) = bindings.first().and_then(|first| self.exchanges.number(&first.source)) {
            self.topology.exchanges[source].outgoing.reserve(bindings.len());
        }
        for binding in &bindings {
            let (source, target) = self.endpoints(binding)?;
            self.topology.insert_binding(source, target, binding)?;
        }
        Ok(())
    }

    pub(super) fn add_binding(&mut self, binding: Arc<Binding>) -> Result<bool> {
        let (source, target) = self.endpoints(&binding)?;
        let stored = self.is_cataloged(self.is_binding_durable(source, target));
        self.needs_catalog_fsync |= stored;
        if !self.topology.insert_binding(source, target, &binding)? {
            return Ok(false);
        }
        events::topology::binding_created(&self.vhost, &binding);
        if let Some((_, id)) = self.node_owned(target) {
            self.topology.exchanges[source].node_owned_bindings += 1;
            self.share(id, Update::Bind(binding, id));
        } else if stored {
            self.edit.put(&Record::Binding { vhost: self.topology.vhost.clone(), binding });
        }
        Ok(true)
    }

    /// Idempotent: removing a binding that does not exist succeeds.
    pub(crate) fn unbind(&mut self, binding: Binding, client: ClientId) -> Result<()> {
        self.check_may_bind(&binding, client)?;
        self.remove_bindings(vec![Arc::new(binding)]);
        Ok(())
    }

    /// Removes bindings, and deletes each auto-delete exchange that loses its last one. That can cascade to further
    /// exchanges.
    pub(super) fn remove_bindings(&mut self, mut bindings: Vec<Arc<Binding>>) {
        let mut unbound = Vec::new();
        while let Some(binding) = bindings.pop() {
            let Ok((source, target)) = self.endpoints(&binding) else { continue };
            let exchange = &mut self.topology.exchanges[source];
            if !exchange.outgoing.remove(&binding) {
                continue;
            }
            exchange.matcher.remove(binding.view(target));
            events::topology::binding_deleted(&self.vhost, &binding);
            self.topology.bindings_to(target).remove(&binding);
            if let Some((queue, id)) = self.node_owned(target) {
                self.topology.exchanges[source].node_owned_bindings -= 1;
                self.release_if_unbound(source, queue);
                self.share(id, Update::Unbind(binding, id));
                continue;
            }
            let exchange = &self.exchanges[source];
            if exchange.spec.auto_delete && !exchange.is_in_use() {
                // It can still have a binding to a node-owned queue, whose release has overtaken its update.
                bindings.extend(exchange.incoming.iter().chain(&exchange.outgoing).cloned());
                unbound.push(exchange.spec.clone());
            }
            if self.is_cataloged(self.is_binding_durable(source, target)) {
                self.edit.remove(&Record::Binding { vhost: self.topology.vhost.clone(), binding });
            }
        }
        for spec in &unbound {
            self.remove_unbound_exchange(&spec.name);
        }
    }
}
