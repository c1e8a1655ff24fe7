use std::sync::Arc;

use base64::Engine;
use foldhash::HashSet;

use super::catalog::{Home, Record};
use super::{Binding, Change, DeleteIf, Place, QueueSpec, Topology, check_new_name, queue_settings};
use crate::error::{Error, Resource, Result};
use crate::shard::{ClientId, Settings};

/// Starts the names of the queues behind direct reply-to.
pub(crate) const REPLY_QUEUE_PREFIX: &str = "amq.rabbitmq.reply-to.";

pub(crate) struct Queue {
    pub spec: Arc<QueueSpec>,
    pub settings: Arc<Settings>,
    /// Whether publishers must find each message's id or order key for it.
    pub reads_properties: bool,
    pub place: Place,
    /// Of an exclusive queue.
    pub owner: Option<ClientId>,
    pub bindings: HashSet<Arc<Binding>>,
}

impl Queue {
    pub(super) fn is_stored(&self) -> bool {
        self.spec.durable && !self.spec.exclusive
    }

    fn record(&self) -> Record {
        Record::Queue { vhost: self.settings.vhost.clone(), spec: self.spec.clone(), home: self.place.home() }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Declarer {
    pub client: ClientId,
    /// The broker made the name up, so it may start with `amq.`.
    pub generated_name: bool,
}

/// A name that cannot be guessed.
pub(crate) fn generate_name(prefix: &str) -> String {
    format!("{prefix}{}", base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(uuid::Uuid::new_v4()))
}

impl Topology {
    pub(crate) fn queue(&self, name: &str) -> Result<&Queue> {
        self.queues.get(name).ok_or_else(|| Error::NotFound(Resource::queue(name, &self.vhost)))
    }

    /// A queue that `client` may use.
    pub(crate) fn queue_for(&self, name: &str, client: ClientId) -> Result<&Queue> {
        let queue = self.queue(name)?;
        match queue.owner {
            Some(owner) if owner != client => Err(Error::Locked(Resource::queue(name, &self.vhost))),
            _ => Ok(queue),
        }
    }
}

impl Change<'_> {
    /// Returns where the queue is, and whether it is new.
    pub(crate) fn declare_queue(&mut self, spec: QueueSpec, by: Declarer) -> Result<(Place, bool)> {
        let resource = || Resource::queue(&spec.name, &self.vhost);
        if self.queues.get(&spec.name).is_some() {
            let queue = self.queue_for(&spec.name, by.client)?;
            if spec.exclusive != queue.spec.exclusive {
                return Err(Error::Locked(resource()));
            }
            queue_settings::check_equivalent(&spec, &queue.spec, resource())?;
            let place = queue.place;
            self.relies_on_catalog |= queue.is_stored();
            return Ok((place, false));
        }
        if !by.generated_name {
            check_new_name(&spec.name, resource)?;
        }
        let owner = spec.exclusive.then_some(by.client);
        Ok((self.add_queue(Arc::new(spec), owner, None)?, true))
    }

    pub(super) fn add_queue(
        &mut self,
        spec: Arc<QueueSpec>,
        owner: Option<ClientId>,
        home: Option<Home>,
    ) -> Result<Place> {
        let settings = queue_settings::resolve(&spec, &self.vhost)?;
        let (place, settings) = self.start_queue(settings, home, spec.durable && !spec.exclusive);
        let reads_properties = settings.dedup_window.is_some() || settings.order_key.is_some();
        let queue =
            Queue { spec: spec.clone(), settings, reads_properties, place, owner, bindings: HashSet::default() };
        if queue.is_stored() {
            self.edit.put(&queue.record());
        }
        self.topology.queues.insert(&spec.name, queue);
        Ok(place)
    }

    /// Creates the queue in a shard, or configures the one that recovery found at `home`.
    pub(super) fn start_queue(&self, settings: Settings, home: Option<Home>, stored: bool) -> (Place, Arc<Settings>) {
        let home = home.unwrap_or_else(|| self.shards.new_home(stored));
        let settings = Arc::new(Settings { queue_id: home.id, ..settings });
        let key = self.shards.get(home.shard).with(|shard| shard.configure(home.id, settings.clone()));
        (Place { shard: home.shard, key }, settings)
    }

    /// Returns how many messages were ready in it. Deleting a queue that does not exist is no mistake.
    pub(crate) fn delete_queue(&mut self, name: &str, only: DeleteIf, client: ClientId) -> Result<u64> {
        if self.queues.get(name).is_none() {
            return Ok(0);
        }
        let place = self.queue_for(name, client)?.place;
        let stats = self.shards.get(place.shard).with(|shard| shard.queue_stats(place.key)).unwrap_or_default();
        let wrong = |state| Err(Error::WrongState { resource: Resource::queue(name, &self.vhost), state });
        if only.unused && stats.consumers > 0 {
            return wrong("in use");
        }
        if only.empty && stats.ready + stats.backing_off > 0 {
            return wrong("not empty");
        }
        self.remove_queue(name);
        Ok(stats.ready)
    }

    /// Deletes a queue that its shard reported as unused, unless it is in use again.
    pub(crate) fn delete_deserted(&mut self, reported: &Arc<Settings>) {
        let Some(place) = self.queues.get(&reported.name).map(|queue| queue.place) else { return };
        if self.shards.get(place.shard).with(|shard| shard.is_deserted(place.key, reported)) {
            self.remove_queue(&reported.name);
        }
    }

    /// Deletes an exclusive queue, unless its name has since gone to another.
    pub(crate) fn delete_owned(&mut self, name: &str, client: ClientId) {
        if self.queues.get(name).is_some_and(|queue| queue.owner == Some(client)) {
            self.remove_queue(name);
        }
    }

    fn remove_queue(&mut self, name: &str) {
        let bindings = self.queues.get(name).map(|queue| queue.bindings.iter().cloned().collect());
        self.remove_bindings(bindings.unwrap_or_default());
        let Some(queue) = self.topology.queues.remove(name) else { return };
        if queue.is_stored() {
            self.edit.remove(&queue.record());
        }
        self.edit.drop_queue(queue.place.home());
    }
}
