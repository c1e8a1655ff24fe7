//! Checks a set of declarations against a vhost and against each other, without applying them.

use std::sync::Arc;

use crate::types::hash::HashMap;

use super::exchanges::Exchange;
use super::queues::{Declarer, check_queue_limit, with_default_type};
use super::{Scope, Vhost, check_new_name, queue_settings};
use crate::types::error::{Error, Resource, Result};
use crate::types::queue_config::QueueKind;
use crate::types::spec::{Binding, Destination, ExchangeSpec, QueueSpec};

/// A vhost together with the declarations that have been checked so far.
pub(crate) struct Plan<'a> {
    vhost: Arc<Vhost>,
    scope: Scope,
    pub default_queue_type: Option<String>,
    pub max_queues: Option<u64>,
    /// The exchanges that would be new. A refused one is `None`, so that its bindings do not cause further errors.
    exchanges: HashMap<&'a str, Option<Exchange>>,
    queues: HashMap<&'a str, &'a QueueSpec>,
}

impl<'a> Plan<'a> {
    pub(crate) fn new(vhost: Arc<Vhost>, scope: Scope) -> Self {
        let topology = vhost.read();
        let default_queue_type = topology.spec.default_queue_type.clone();
        let max_queues = topology.max_queues;
        drop(topology);
        Self { vhost, scope, default_queue_type, max_queues, exchanges: HashMap::default(), queues: HashMap::default() }
    }

    pub(crate) fn add_exchange(&mut self, spec: &'a Arc<ExchangeSpec>) -> Result<()> {
        let topology = self.vhost.read();
        topology.check_not_default(&spec.name)?;
        let resource = || Resource::exchange(&spec.name, &topology.vhost);
        let planned = self.exchanges.get(&*spec.name).and_then(Option::as_ref);
        if let Some(current) = topology.exchanges.get(&spec.name).or(planned) {
            return current.check_equivalent(spec, resource());
        }
        let planned = self.exchanges.entry(&spec.name).or_default();
        check_new_name(&spec.name, resource)?;
        *planned = Some(Exchange::new(spec.clone())?);
        Ok(())
    }

    pub(crate) fn add_queue(&mut self, declared: &'a QueueSpec) -> Result<()> {
        let topology = self.vhost.read();
        let name = &*declared.name;
        let resource = || Resource::queue(name, &topology.vhost);
        let default_type = self.default_queue_type.as_deref();
        if name.is_empty() || declared.exclusive {
            return Err(Error::invalid("name", "a defined queue needs a name, and cannot be exclusive"));
        }
        if topology.queues.get(name).is_some_and(|queue| self.scope.includes(queue)) {
            let current = &topology.queue_for(name, Declarer::OPERATOR)?.spec;
            let spec = with_default_type(declared, default_type, Some(current));
            return queue_settings::check_equivalent(&spec, current, resource());
        }
        let spec = with_default_type(declared, default_type, None);
        if let Some(planned) = self.queues.insert(name, declared) {
            return queue_settings::check_equivalent(
                &spec,
                &with_default_type(planned, default_type, None),
                resource(),
            );
        }
        if !Declarer::operator(declared).generated_name {
            check_new_name(name, resource)?;
        }
        queue_settings::resolve(&spec, &topology.vhost)?;
        check_queue_limit(topology.queue_count(self.scope) + self.queues.len() - 1, self.max_queues, &topology.vhost)
    }

    /// Fails unless a stream with this name exists or is planned.
    pub(crate) fn check_topic(&self, name: &str) -> Result<()> {
        let kind = match self.queues.get(name) {
            Some(spec) => {
                queue_settings::kind_of(&with_default_type(spec, self.default_queue_type.as_deref(), None)).ok()
            }
            None => self.vhost.read().queue(name).ok().map(|queue| queue.config.kind),
        };
        match kind {
            Some(QueueKind::Stream) => Ok(()),
            _ => Err(Error::NotFound(Resource::in_vhost("topic", name, &self.vhost.name))),
        }
    }

    pub(crate) fn add_binding(&self, binding: &Binding) -> Result<()> {
        let topology = self.vhost.read();
        match &binding.destination {
            // A planned queue takes its name from any node-owned one.
            Destination::Queue(name) if self.queues.contains_key(&**name) => topology.check_key_and_source(binding)?,
            _ => topology.check_may_bind(binding, Declarer::OPERATOR)?,
        }
        let exchange = |name: &str| match self.exchanges.get(name) {
            Some(planned) => Ok(planned.as_ref()),
            None => topology.exchange(name).map(Some),
        };
        match &binding.destination {
            Destination::Exchange(name) => exchange(name).map(drop)?,
            Destination::Queue(name) if !self.queues.contains_key(&**name) => topology.queue(name).map(drop)?,
            Destination::Queue(_) => {}
        }
        exchange(&binding.source)?.map_or(Ok(()), |source| source.check_binding(binding))
    }
}
