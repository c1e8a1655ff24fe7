//! Declares, updates and deletes queues.

use std::borrow::Cow;
use std::sync::Arc;

use crate::types::hash::HashSet;
use crate::types::topic::number::topic_number;
use base64::Engine;
use serde::{Deserialize, Serialize};

use super::catalog::{Placement, Record, ShardClass};
use super::policy::Policies;
use super::{Change, Conditions, QueueAddr, Scope, Topology, Update, check_new_name, queue_settings};
use crate::broker::events;
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::{ClientId, QueueId};
use crate::types::message::{Table, Value};
use crate::types::names::MAX_NAME_LEN;
use crate::types::queue_config::{QueueConfig, QueueKind};
use crate::types::spec::{Binding, QueueSpec};
use crate::types::stats::QueueStats;

/// The prefix of the queues that implement direct reply-to.
pub(crate) const REPLY_QUEUE_PREFIX: &str = "amq.rabbitmq.reply-to.";

pub(crate) const GENERATED_QUEUE_PREFIX: &str = "amq.gen-";

/// A queue as the topology knows it. Its messages are in a shard.
pub(crate) struct Queue {
    pub spec: Arc<QueueSpec>,
    pub config: Arc<QueueConfig>,
    /// Whether publishers must extract each message's id or order key for this queue.
    pub reads_properties: bool,
    pub addr: QueueAddr,
    /// The client that owns the queue, if it is exclusive.
    pub owner: Option<ClientId>,
    pub bindings: HashSet<Arc<Binding>>,
    pub policies: Policies,
}

impl QueueSpec {
    pub(super) fn is_for_replies(&self) -> bool {
        self.name.starts_with(REPLY_QUEUE_PREFIX)
    }
}

impl Queue {
    pub(crate) fn is_for_replies(&self) -> bool {
        self.spec.is_for_replies()
    }

    pub(super) fn can_be_federated(&self) -> bool {
        !self.spec.exclusive && self.config.kind != QueueKind::Stream
    }

    pub(super) fn is_stored(&self) -> bool {
        self.spec.durable && !self.spec.exclusive
    }

    fn record(&self) -> Record {
        let vhost = self.config.vhost.clone();
        let spec = self.spec.clone();
        Record::Queue { vhost, spec, placement: self.addr.placement(), owner: self.owner }
    }
}

/// Who declares a queue.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Declarer {
    pub client: ClientId,
    /// The broker generated the name, so it may start with `amq.`.
    pub generated_name: bool,
}

impl Declarer {
    /// The client id for declarations by an operator. No real client has it.
    pub(crate) const OPERATOR: ClientId = ClientId::MAX;

    /// An operator may import a queue with a generated name, because exported definitions can contain one.
    pub(crate) fn operator(spec: &QueueSpec) -> Self {
        let generated_name = spec.name.starts_with(GENERATED_QUEUE_PREFIX) && spec.name.len() <= MAX_NAME_LEN;
        Self { client: Self::OPERATOR, generated_name }
    }
}

/// Adds the vhost's default queue type to a declaration that names none. A redeclaration of a queue that was created
/// before that default is left unchanged, so that it still matches.
pub(super) fn with_default_type<'a>(
    spec: &'a QueueSpec,
    default: Option<&str>,
    current: Option<&QueueSpec>,
) -> Cow<'a, QueueSpec> {
    const TYPE: &str = "x-queue-type";
    let mut spec = Cow::Borrowed(spec);
    if let Some(default) = default.filter(|&default| default != "classic")
        && (spec.durable && !spec.exclusive && !spec.auto_delete && !spec.arguments.contains_key(TYPE))
        && current.is_none_or(|current| current.arguments.get(TYPE).and_then(Value::as_str) == Some(default))
    {
        spec.to_mut().arguments.insert(TYPE.into(), default.into());
    }
    spec
}

/// Fails unless there is room for one more queue.
pub(super) fn check_queue_limit(count: usize, limit: Option<u64>, vhost: &str) -> Result<()> {
    match limit.filter(|&limit| count as u64 >= limit) {
        Some(limit) => Err(Error::LimitReached { what: "queue", limit, resource: Resource::global("vhost", vhost) }),
        None => Ok(()),
    }
}

/// Generates a name that cannot be guessed.
pub(crate) fn generate_name(prefix: &str) -> String {
    format!("{prefix}{}", base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(uuid::Uuid::new_v4()))
}

impl Topology {
    pub(crate) fn queue(&self, name: &str) -> Result<&Queue> {
        self.queues.get(name).ok_or_else(|| Error::NotFound(Resource::queue(name, &self.vhost)))
    }

    #[inline]
    pub(crate) fn find_queue(&self, name: &str) -> Option<&Queue> {
        self.queues.get(name)
    }

    /// `None` also if the name now belongs to another queue.
    pub(crate) fn queue_with_id(&self, name: &str, id: QueueId) -> Option<&Queue> {
        self.queues.get(name).filter(|queue| queue.addr.key.id == id)
    }

    pub(crate) fn stream_names(&self) -> Vec<Arc<str>> {
        let config = self.queues.items.iter().map(|(_, queue)| &queue.config);
        config.filter(|it| it.kind == QueueKind::Stream).map(|it| it.name.clone()).collect()
    }

    /// The name of the stream whose messages' numbers start with this one.
    pub(crate) fn stream_numbered(&self, number: u32) -> Option<Arc<str>> {
        let mut streams = self.streams_by_number.range((number, 0)..(number + 1, 0));
        // Two streams of format 1 may share a number, and then it names neither.
        streams.next().filter(|_| streams.next().is_none()).map(|(_, name)| name.clone())
    }

    /// Applies the stricter checks for a new queue from a client, which stored and imported queues skip. It runs before
    /// the declaration is proposed, because a cluster's log must give the same result on every replay.
    pub(crate) fn check_new_queue(&self, spec: &QueueSpec) -> Result<()> {
        if self.queues.get(&spec.name).is_some() {
            return Ok(());
        }
        let spec = with_default_type(spec, self.spec.default_queue_type.as_deref(), None);
        queue_settings::check_new(&spec)?;
        self.check_flow(&spec)
    }

    /// Finds a queue, and fails if it is exclusive to another client.
    pub(crate) fn queue_for(&self, name: &str, client: ClientId) -> Result<&Queue> {
        let queue = self.queue(name)?;
        match queue.owner {
            Some(owner) if owner != client => Err(Error::Locked(Resource::queue(name, &self.vhost))),
            _ => Ok(queue),
        }
    }

    /// The queue that a declaration finds, or `None` if it would make a new one. Fails unless the two are alike.
    pub(super) fn find_equivalent(&self, spec: &QueueSpec, by: Declarer, scope: Scope) -> Result<Option<&Queue>> {
        if !self.queues.get(&spec.name).is_some_and(|queue| scope.includes(queue)) {
            return Ok(None);
        }
        let resource = || Resource::queue(&spec.name, &self.vhost);
        let queue = self.queue_for(&spec.name, by.client)?;
        if spec.exclusive != queue.spec.exclusive {
            return Err(Error::Locked(resource()));
        }
        let typed = with_default_type(spec, self.spec.default_queue_type.as_deref(), Some(&queue.spec));
        queue_settings::check_equivalent(&typed, &queue.spec, resource()).map(|()| Some(queue))
    }

    pub(super) fn count_declaration(&mut self, spec: &QueueSpec, is_new: bool) {
        if !spec.is_for_replies() {
            self.churn.queues_declared += 1;
            self.churn.queues_created += u64::from(is_new);
        }
    }
}

impl Change<'_> {
    /// Returns where the queue is, and whether it is new.
    pub(crate) fn declare_queue(&mut self, spec: QueueSpec, by: Declarer) -> Result<(QueueAddr, bool)> {
        if let Some(queue) = self.topology.find_equivalent(&spec, by, self.scope)? {
            let addr = queue.addr;
            self.needs_catalog_fsync |= queue.is_stored();
            self.topology.count_declaration(&spec, false);
            return Ok((addr, false));
        }
        if !by.generated_name {
            check_new_name(&spec.name, || Resource::queue(&spec.name, &self.vhost))?;
        }
        if !spec.is_for_replies() {
            check_queue_limit(self.queue_count(self.scope), self.max_queues, &self.vhost)?;
        }
        let owner = spec.exclusive.then_some(by.client);
        let typed = with_default_type(&spec, self.spec.default_queue_type.as_deref(), None);
        let spec = Arc::new(if let Cow::Owned(typed) = typed { typed } else { spec });
        let placement = self.shards.cluster().filter(|_| self.scope == Scope::Node).map(|it| it.place_node_owned());
        let addr = self.add_queue(spec.clone(), owner, placement)?;
        self.topology.count_declaration(&spec, true);
        Ok((addr, true))
    }

    /// Replaces a queue's arguments, as far as a policy could change them.
    pub(crate) fn update_queue(&mut self, name: &str, arguments: Table, client: ClientId) -> Result<()> {
        let queue = self.queue_for(name, client)?;
        if queue.spec.arguments == arguments {
            return Ok(());
        }
        self.set_queue_spec(Arc::new(QueueSpec { arguments, ..(*queue.spec).clone() }))
    }

    pub(super) fn set_queue_spec(&mut self, spec: Arc<QueueSpec>) -> Result<()> {
        let name = &*spec.name;
        let queue = self.queue(name)?;
        let config = queue.policies.resolve(&spec, &self.vhost)?;
        let shape = |config: &QueueConfig| (config.kind, config.max_priority, config.single_active_consumer);
        if shape(&config) != shape(&queue.config) {
            let operation = "changing its type, its priorities or whether it has a single active consumer";
            return Err(Error::Unsupported { resource: Resource::queue(name, &self.vhost), operation });
        }
        let Some(number) = self.queues.number(name) else { return Ok(()) };
        self.reconfigure_queue(number, config);
        self.topology.queues[number].spec = spec;
        self.record_queue(number);
        Ok(())
    }

    /// Logs a new or changed queue in the catalog, or shares it if it is node-owned.
    fn record_queue(&mut self, number: u32) {
        let queue = &self.topology.queues[number];
        if queue.addr.is_node_owned() {
            self.share(queue.addr.key.id, queue.as_update());
        } else if self.is_cataloged(queue.is_stored()) {
            self.edit.put(&queue.record());
        }
    }

    pub(super) fn reconfigure_queue(&mut self, number: u32, config: QueueConfig) {
        let queue = &self.queues[number];
        let (_, config) = self.start_queue(config, queue.addr.placement());
        let queue = &mut self.topology.queues[number];
        queue.reads_properties = config.reads_properties();
        queue.config = config;
    }

    pub(super) fn add_queue(
        &mut self,
        spec: Arc<QueueSpec>,
        owner: Option<ClientId>,
        placement: Option<Placement>,
    ) -> Result<QueueAddr> {
        let policies = self.policies_for_queue(&spec)?;
        let config = policies.resolve(&spec, &self.vhost)?;
        let class = if spec.durable && !spec.exclusive {
            ShardClass::Durable { replicas: self.replicas_for(&spec, config.kind) }
        } else {
            ShardClass::Scratch
        };
        // Only a node-owned queue can have the name here. It gives way, on every node alike.
        self.remove_queue(&spec.name);
        let placement = placement.unwrap_or_else(|| self.place_new_queue(config.kind, class));
        let (addr, config) = self.start_queue(config, placement);
        if config.kind == QueueKind::Stream {
            self.topology.streams_by_number.insert((topic_number(placement.id), placement.id), config.name.clone());
        }
        let reads_properties = config.reads_properties();
        let queue =
            Queue { spec: spec.clone(), config, reads_properties, addr, owner, bindings: HashSet::default(), policies };
        self.topology.reply_queues += usize::from(queue.is_for_replies());
        self.topology.node_owned_queues += usize::from(addr.is_node_owned() && !queue.is_for_replies());
        events::topology::queue_created(&queue);
        let number = self.topology.queues.insert(&spec.name, queue);
        self.record_queue(number);
        Ok(addr)
    }

    /// Passes over the ids that would give a stream's messages the numbers of another's.
    fn place_new_queue(&self, kind: QueueKind, class: ShardClass) -> Placement {
        // What format 1 has logged must replay as it ran.
        let may_skip =
            kind == QueueKind::Stream && self.shards.cluster().is_none_or(|it| it.state.lock().is_past_format_1);
        let is_taken =
            |id| self.streams_by_number.range((topic_number(id), 0)..(topic_number(id) + 1, 0)).next().is_some();
        let mut placement = self.shards.place_queue(class);
        for _ in 0..self.streams_by_number.len() {
            if !(may_skip && is_taken(placement.id)) {
                break;
            }
            placement = self.shards.place_queue(class);
        }
        placement
    }

    /// Creates the queue in a shard, or configures the one that recovery found at `placement`.
    pub(super) fn start_queue(&self, config: QueueConfig, placement: Placement) -> (QueueAddr, Arc<QueueConfig>) {
        let config = Arc::new(QueueConfig { queue_id: placement.id, ..config });
        let key = self.shards.configure(placement.shard, config.clone());
        (QueueAddr { shard: placement.shard, key }, config)
    }

    /// Returns the queue's last statistics. Idempotent: deleting a missing queue succeeds.
    pub(crate) fn delete_queue(
        &mut self,
        name: &str,
        only: Conditions,
        client: ClientId,
    ) -> Result<Option<QueueStats>> {
        if self.queues.get(name).is_none() {
            return Ok(None);
        }
        let addr = self.queue_for(name, client)?.addr;
        let stats = match self.shards.serving(addr.shard).filter(|_| addr.is_node_owned()) {
            Some(engine) => {
                let stats = engine.with(|shard| only.drop_queue(shard, addr.key, name, &self.vhost))?;
                self.topology.counters_of_deleted += &stats.counters;
                stats
            }
            None => {
                let stats = self.shards.queue_stats(addr);
                only.check(addr.key.id, &stats, name, &self.vhost)?;
                stats
            }
        };
        self.remove_queue(name);
        Ok(Some(stats))
    }

    /// Deletes a client's exclusive queue, unless the name now belongs to another queue.
    pub(crate) fn delete_owned(&mut self, name: &str, client: ClientId) {
        if self.queues.get(name).is_some_and(|queue| queue.owner == Some(client)) {
            self.remove_queue(name);
        }
    }

    /// Deletes a queue, unless the name now belongs to another.
    pub(crate) fn remove_queue_with_id(&mut self, name: &str, id: QueueId) {
        if self.queue_with_id(name, id).is_some() {
            self.remove_queue(name);
        }
    }

    pub(super) fn remove_queue(&mut self, name: &str) {
        let Some(queue) = self.queues.get(name) else { return };
        let earlier_updates = self.updates.len();
        self.remove_bindings(queue.bindings.iter().cloned().collect());
        let Some(queue) = self.topology.queues.remove(name) else { return };
        events::topology::queue_deleted(&queue);
        self.topology.counters_of_deleted += &self.shards.queue_stats(queue.addr).counters;
        self.topology.churn.queues_deleted += u64::from(!queue.is_for_replies());
        self.topology.reply_queues -= usize::from(queue.is_for_replies());
        self.topology.streams_by_number.remove(&(topic_number(queue.addr.key.id), queue.addr.key.id));
        if queue.addr.is_node_owned() {
            self.topology.node_owned_queues -= usize::from(!queue.is_for_replies());
            // The deletion implies the unbinding.
            self.updates.truncate(earlier_updates);
            self.share(queue.addr.key.id, Update::Delete(queue.config.name.clone(), queue.addr.key.id));
        } else if self.is_cataloged(queue.is_stored()) {
            self.edit.remove(&queue.record());
        }
        self.edit.drop_queue(queue.addr.placement());
    }
}
