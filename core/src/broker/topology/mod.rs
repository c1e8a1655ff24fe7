//! A vhost's exchanges, queues and bindings, and routing messages through them.

mod arguments;
mod bindings;
pub(super) mod catalog;
mod default_type;
mod deletion;
mod exchanges;
pub(crate) mod explain;
mod flow_settings;
mod holds;
mod in_cluster;
mod node_owned;
mod plan;
mod policy;
pub(crate) mod preview;
mod queue_keys;
mod queue_settings;
mod queues;
mod replicas;
mod request;
mod router;
pub(crate) mod super_streams;
mod sweep;
mod unchanged;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::types::hash::HashMap;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use slab::Slab;

pub(crate) use self::arguments::{Arguments, INTERVAL, interval};
pub(crate) use self::catalog::{CatalogEdit, Placement, Record, ShardClass};
pub(crate) use self::deletion::Conditions;
pub(crate) use self::exchanges::{EVENT_EXCHANGE, Exchange, FIREHOSE};
pub(crate) use self::node_owned::{Scope, Update, home_of, random_first_id};
pub(crate) use self::plan::Plan;
pub(crate) use self::policy::{CompiledPolicy, merge_policies};
use self::policy::{PolicyChanges, Rules};
pub(crate) use self::queue_settings::{check_flow_arguments, check_queue_type, queue_type_name};
pub(crate) use self::queues::{Declarer, GENERATED_QUEUE_PREFIX, Queue, REPLY_QUEUE_PREFIX, generate_name};
pub(crate) use self::request::{TopologyRequest, TopologyResponse};
pub(crate) use self::router::{Hop, Origin, Router, delay_in, is_same_name};
use super::auth::Quota;
use super::definitions::VhostSpec;
use super::samples::{Churn, Traffic};
use super::shards::Shards;
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::{QueueId, QueueKey};
use crate::types::names::MAX_NAME_LEN;
use crate::types::queue_config::QueueConfig;
use crate::types::shard_id::ShardId;
use crate::types::stats::Counters;

/// Where to reach a running queue: its shard, and its key in that shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QueueAddr {
    pub shard: ShardId,
    pub key: QueueKey,
}

impl QueueAddr {
    pub(crate) const fn of(shard: ShardId, queue: QueueId) -> Self {
        Self { shard, key: QueueKey::by_id(queue) }
    }

    fn placement(self) -> Placement {
        Placement { shard: self.shard, id: self.key.id }
    }
}

/// A virtual host. Its topology lock is taken before any shard's lock, never after.
pub(crate) struct Vhost {
    /// Distinguishes this vhost from an earlier one with the same name.
    pub id: u64,
    pub name: Arc<str>,
    pub connections: Arc<Quota>,
    pub connections_opened: AtomicU64,
    pub channels_opened: AtomicU64,
    /// The total traffic of the connections that have closed.
    pub past_traffic: Mutex<Traffic>,
    topology: RwLock<Topology>,
    /// Incremented by each change, so that publishers can tell when their cached route is outdated.
    version: AtomicU64,
    traced: AtomicBool,
}

/// The contents of a vhost, behind its lock.
pub(crate) struct Topology {
    vhost: Arc<str>,
    exchanges: NameTable<Exchange>,
    queues: NameTable<Queue>,
    /// The streams' names, by the part of their id that is in their messages' numbers, and by their id.
    streams_by_number: BTreeMap<(u32, QueueId), Arc<str>>,
    spec: VhostSpec,
    rules: Rules,
    policy_changes: PolicyChanges,
    max_queues: Option<u64>,
    /// How many of the queues are for direct reply-to. They are not listed, and do not count against `max_queues`.
    reply_queues: usize,
    /// How many of the others are node-owned.
    node_owned_queues: usize,
    /// In a cluster, no later entry of the catalog has changed the exchanges, queues or bindings.
    changed_at: u64,
    counters_of_deleted: Counters,
    /// Only the queue counts are kept here. [`Vhost`] counts connections and channels.
    pub churn: Churn,
    is_deleted: bool,
}

/// A topology change in progress: the write-locked topology, and the catalog records to log when it ends.
pub(crate) struct Change<'a> {
    topology: &'a mut Topology,
    shards: &'a Shards,
    scope: Scope,
    edit: CatalogEdit,
    /// What has happened to this node's own queues, for the other nodes of a cluster.
    updates: Vec<Update>,
    /// The exchanges that this node's own queues no longer need to hold.
    releases: Vec<(String, QueueId)>,
    /// Set when a request declared something durable that already exists. Its record may not be fsynced yet, so the
    /// reply must still wait.
    needs_catalog_fsync: bool,
}

impl Vhost {
    pub(crate) fn new(spec: VhostSpec) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let mut topology = Topology {
            vhost: spec.name.as_str().into(),
            exchanges: NameTable::default(),
            queues: NameTable::default(),
            streams_by_number: BTreeMap::new(),
            spec,
            rules: Rules::default(),
            policy_changes: PolicyChanges::default(),
            max_queues: None,
            reply_queues: 0,
            node_owned_queues: 0,
            changed_at: 0,
            counters_of_deleted: Counters::default(),
            churn: Churn::default(),
            is_deleted: false,
        };
        topology.add_standard_exchanges();
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            name: topology.vhost.clone(),
            connections: Arc::default(),
            connections_opened: AtomicU64::new(0),
            channels_opened: AtomicU64::new(0),
            past_traffic: Mutex::default(),
            topology: RwLock::new(topology),
            version: AtomicU64::new(1),
            traced: AtomicBool::new(false),
        }
    }

    /// Whether the vhost's messages are copied to the firehose exchange.
    #[inline]
    pub(crate) fn is_traced(&self) -> bool {
        self.traced.load(Ordering::Relaxed)
    }

    pub(crate) fn set_traced(&self, on: bool) {
        self.traced.store(on, Ordering::Relaxed);
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, Topology> {
        self.topology.read()
    }

    /// Runs `work` with the topology locked. Returns its result, and whether the caller must wait for
    /// [`Shards::catalog_synced`] before replying.
    pub(crate) fn change<T>(&self, shards: &Shards, work: impl FnOnce(&mut Change<'_>) -> T) -> (T, bool) {
        self.change_locked(&mut self.topology.write(), shards, work)
    }

    fn change_locked<T>(
        &self,
        topology: &mut Topology,
        shards: &Shards,
        work: impl FnOnce(&mut Change<'_>) -> T,
    ) -> (T, bool) {
        self.version.fetch_add(1, Ordering::Release);
        let mut change = Change {
            topology,
            shards,
            scope: Scope::Catalog,
            edit: CatalogEdit::default(),
            updates: Vec::new(),
            releases: Vec::new(),
            needs_catalog_fsync: false,
        };
        let outcome = work(&mut change);
        if let Some(cluster) = shards.cluster() {
            if change.edit.has_records() {
                change.topology.changed_at = cluster.current_entry();
            }
            if !change.updates.is_empty() {
                cluster.share(&self.name, &change.updates);
            }
            for (exchange, queue) in change.releases {
                cluster.release_exchange(self, exchange, queue);
            }
        }
        (outcome, change.edit.commit(shards) || change.needs_catalog_fsync)
    }
}

impl Topology {
    pub(crate) fn spec(&self) -> &VhostSpec {
        &self.spec
    }

    pub(crate) fn max_queues(&self) -> Option<u64> {
        self.max_queues
    }

    pub(crate) fn exchange_count(&self) -> usize {
        self.exchanges.items.len()
    }

    fn queue_count(&self, scope: Scope) -> usize {
        let unseen = if scope == Scope::Catalog { self.node_owned_queues } else { 0 };
        self.queues.items.len() - self.reply_queues - unseen
    }

    pub(crate) fn counters_of_deleted(&self) -> Counters {
        self.counters_of_deleted
    }

    /// The configurations of the queues that a shard holds, including the queues of delayed exchanges.
    pub(crate) fn queue_configs_on(&self, shard: ShardId) -> Vec<Arc<QueueConfig>> {
        let queues = self.queues.items.iter().filter(|(_, queue)| queue.addr.shard == shard);
        let delay_queues = self.exchanges.items.iter().filter_map(|(_, exchange)| {
            let queue_id = exchange.delay_queue.filter(|addr| addr.shard == shard)?.key.id;
            Some(Arc::new(QueueConfig { queue_id, ..self.delay_queue_config(&exchange.spec) }))
        });
        queues.map(|(_, queue)| queue.config.clone()).chain(delay_queues).collect()
    }

    /// The shards that hold the vhost's queues, including the queues of delayed exchanges.
    pub(crate) fn shards_in_use(&self) -> BTreeSet<ShardId> {
        let delay_queues = self.exchanges.items.iter().filter_map(|(_, exchange)| exchange.delay_queue);
        self.queues.items.iter().map(|(_, queue)| queue.addr).chain(delay_queues).map(|addr| addr.shard).collect()
    }

    pub(crate) fn check_not_deleted(&self) -> Result<()> {
        if self.is_deleted { Err(Error::NotFound(Resource::global("vhost", &self.vhost))) } else { Ok(()) }
    }
}

impl Change<'_> {
    /// Whether an item that is not node-owned gets a catalog record. A single node records only durable items, and a
    /// cluster all.
    fn is_cataloged(&self, is_durable: bool) -> bool {
        is_durable || self.shards.cluster().is_some()
    }

    pub(crate) fn set_spec(&mut self, spec: VhostSpec) {
        self.topology.spec = spec;
    }

    pub(crate) fn set_max_queues(&mut self, max: Option<u64>) {
        self.topology.max_queues = max;
    }

    /// Recreates an exchange or a queue from its catalog record, without logging it again.
    pub(crate) fn restore(&mut self, record: Record) -> Result<()> {
        let restored = match record {
            Record::Exchange { spec, delay_queue, .. } => self.add_exchange(spec, delay_queue),
            Record::Queue { spec, placement, owner, .. } => self.add_queue(spec, owner, Some(placement)).map(drop),
            Record::Hold { exchange, queue, .. } if self.shards.cluster().is_some() => {
                self.hold_exchange(&exchange, queue);
                Ok(())
            }
            _ => Ok(()),
        };
        self.edit = CatalogEdit::default();
        restored
    }
}

impl Deref for Change<'_> {
    type Target = Topology;

    fn deref(&self) -> &Topology {
        self.topology
    }
}

fn check_new_name(name: &str, resource: impl Fn() -> Resource) -> Result<()> {
    if name.len() > MAX_NAME_LEN {
        return Err(Error::TooLong { what: "a name", limit: MAX_NAME_LEN });
    }
    if name.starts_with("amq.") {
        return Err(Error::Reserved {
            resource: resource(),
            rule: "contains reserved prefix 'amq.*': choose another name",
        });
    }
    Ok(())
}

/// Items that declarations find by name, and that routing finds by number.
struct NameTable<T> {
    items: Slab<T>,
    numbers: HashMap<Box<[u8]>, u32>,
}

impl<T> Default for NameTable<T> {
    fn default() -> Self {
        Self { items: Slab::new(), numbers: HashMap::default() }
    }
}

impl<T> NameTable<T> {
    #[inline]
    fn number(&self, name: impl AsRef<[u8]>) -> Option<u32> {
        self.numbers.get(name.as_ref()).copied()
    }

    fn get(&self, name: &str) -> Option<&T> {
        self.number(name).map(|number| &self[number])
    }

    /// A range that includes every number in use, and some unused ones.
    fn all_numbers(&self) -> std::ops::Range<u32> {
        0..self.items.capacity() as u32
    }

    fn insert(&mut self, name: &str, item: T) -> u32 {
        let number = self.items.insert(item) as u32;
        self.numbers.insert(name.as_bytes().into(), number);
        number
    }

    fn remove(&mut self, name: &str) -> Option<T> {
        self.numbers.remove(name.as_bytes()).map(|number| self.items.remove(number as usize))
    }
}

impl<T> std::ops::Index<u32> for NameTable<T> {
    type Output = T;

    #[inline]
    fn index(&self, number: u32) -> &T {
        &self.items[number as usize]
    }
}

impl<T> std::ops::IndexMut<u32> for NameTable<T> {
    fn index_mut(&mut self, number: u32) -> &mut T {
        &mut self.items[number as usize]
    }
}
