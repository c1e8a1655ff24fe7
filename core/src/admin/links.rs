//! What links between brokers need of the core. It stores their parameters, and does not read them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{Admin, Policy};
use crate::broker::BrokerState;
use crate::call::{RpcContext, ShardRpc};
use crate::error::{Error, Resource, Result};
use crate::message::Value;
use crate::topology::Destination;
use crate::topology::catalog::{Edit, Record};

/// A shovel, an upstream or a set of upstreams.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LinkParameter {
    pub vhost: String,
    pub component: String,
    pub name: String,
    pub value: Value,
    /// Tells it from a parameter of the same name in another broker. Replacing a parameter keeps it.
    pub id: u64,
}

impl LinkParameter {
    pub fn new(vhost: &str, component: &str, name: &str, value: Value) -> Self {
        let id = uuid::Uuid::new_v4().as_u64_pair().1;
        Self { vhost: vhost.to_owned(), component: component.to_owned(), name: name.to_owned(), value, id }
    }

    fn key(&self) -> Key {
        (self.vhost.clone(), self.component.clone(), self.name.clone())
    }
}

type Key = (String, String, String);

#[derive(Default)]
pub(super) struct LinkParameters {
    all: parking_lot::RwLock<BTreeMap<Key, Arc<LinkParameter>>>,
    changes: watch::Sender<()>,
}

/// Whether a queue would gain by messages from elsewhere. Consumers with a negative priority do not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConsumerDemand {
    /// It has no consumer.
    None,
    /// It has messages, or all its consumers are at their prefetch.
    Saturated,
    Idle,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct GetConsumerDemand;

impl ShardRpc for GetConsumerDemand {
    type Response = ConsumerDemand;

    async fn run(self, at: RpcContext) -> Result<ConsumerDemand> {
        Ok(at.engine.with(|shard| shard.consumer_demand(at.queue)))
    }
}

impl Admin {
    /// By vhost, component and name.
    pub fn link_parameters(&self) -> Vec<Arc<LinkParameter>> {
        self.0.admin.links.all.read().values().cloned().collect()
    }

    /// Tells of each later change to [`Self::link_parameters`].
    pub fn watch_link_parameters(&self) -> watch::Receiver<()> {
        self.0.admin.links.changes.subscribe()
    }

    /// Changes whenever the vhost's exchanges, queues, bindings or policies do.
    pub fn topology_version(&self, vhost: &str) -> Result<u64> {
        Ok(self.0.vhost(vhost)?.version())
    }

    /// The exchanges and queues that a policy federates, each with that policy.
    pub fn federated(&self, vhost: &str) -> Result<Vec<(Destination, Arc<Policy>)>> {
        Ok(self.0.vhost(vhost)?.list_federated())
    }

    pub async fn consumer_demand(&self, vhost: &str, queue: &str) -> Result<ConsumerDemand> {
        let place = self.0.vhost(vhost)?.read().queue(queue)?.place;
        self.0.call(place, GetConsumerDemand).await
    }
}

impl BrokerState {
    /// Returns whether it is new.
    pub(super) fn put_link(&self, mut parameter: LinkParameter, store: impl FnOnce(Record)) -> Result<bool> {
        self.vhost(&parameter.vhost)?;
        let mut all = self.admin.links.all.write();
        parameter.id = all.get(&parameter.key()).map_or(parameter.id, |earlier| earlier.id);
        store(Record::Link(parameter.clone()));
        let is_new = all.insert(parameter.key(), Arc::new(parameter)).is_none();
        self.admin.links.changes.send_replace(());
        Ok(is_new)
    }

    pub(super) fn remove_link(&self, key: Key, edit: &mut Edit) -> Result<()> {
        if self.remove_links(|found| *found == key, edit) {
            return Ok(());
        }
        Err(Error::NotFound(Resource::in_vhost("parameter", &key.2, &key.0)))
    }

    /// Returns whether there were any.
    pub(super) fn remove_links(&self, is_doomed: impl Fn(&Key) -> bool, edit: &mut Edit) -> bool {
        let removed: Vec<_> = self.admin.links.all.write().extract_if(.., |key, _| is_doomed(key)).collect();
        removed.iter().for_each(|(_, parameter)| edit.remove(&Record::Link((**parameter).clone())));
        self.admin.links.changes.send_replace(());
        !removed.is_empty()
    }
}
