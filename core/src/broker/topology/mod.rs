//! Exchanges, queues and bindings: what exists in a vhost, and where a message goes.

mod arguments;
mod bindings;
pub(super) mod catalog;
mod exchanges;
pub(crate) mod explain;
mod plan;
mod policy;
mod queue_keys;
mod queue_settings;
mod queues;
mod replicas;
mod request;
mod router;
mod sweep;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use slab::Slab;

pub(crate) use self::arguments::{Arguments, INTERVAL, interval};
pub(crate) use self::catalog::{Edit, Placement, Record, ShardClass};
pub(crate) use self::exchanges::{Exchange, FIREHOSE};
pub(crate) use self::plan::Plan;
pub(crate) use self::policy::{Rule, merge_policies};
pub(crate) use self::queue_settings::{check_queue_type, queue_type_name};
pub(crate) use self::queues::{Declarant, GENERATED_QUEUE_PREFIX, Queue, REPLY_QUEUE_PREFIX, generate_name};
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

/// A running queue.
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

/// One tenant's topology. Its lock is taken before a shard's, never after.
pub(crate) struct Vhost {
    /// Tells it from an earlier vhost of its name.
    pub id: u64,
    pub name: Arc<str>,
    pub connections: Arc<Quota>,
    pub connections_opened: AtomicU64,
    pub channels_opened: AtomicU64,
    /// Of the connections that have closed.
    pub past_traffic: Mutex<Traffic>,
    topology: RwLock<Topology>,
    /// Rises with each change, so that publishers know when their last route is out of date.
    version: AtomicU64,
    traced: AtomicBool,
}

pub(crate) struct Topology {
    vhost: Arc<str>,
    exchanges: Named<Exchange>,
    queues: Named<Queue>,
    spec: VhostSpec,
    /// Its policies, the highest priority first.
    rules: Vec<Rule>,
    max_queues: Option<u64>,
    /// How many of the queues are for replies, and so neither listed nor counted.
    reply_queues: usize,
    counters_of_deleted: Counters,
    /// Only its figures for queues are kept here.
    pub churn: Churn,
    is_deleted: bool,
}

/// A change in progress.
pub(crate) struct Change<'a> {
    topology: &'a mut Topology,
    shards: &'a Shards,
    edit: Edit,
    /// It was asked for something durable that exists, but may not be on the disk yet.
    relies_on_catalog: bool,
}

impl Vhost {
    pub(crate) fn new(spec: VhostSpec) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let mut topology = Topology {
            vhost: spec.name.as_str().into(),
            exchanges: Named::default(),
            queues: Named::default(),
            spec,
            rules: Vec::new(),
            max_queues: None,
            reply_queues: 0,
            counters_of_deleted: Counters::default(),
            churn: Churn::default(),
            is_deleted: false,
        };
        topology.add_standard_exchanges();
        Self {
            id: MADE.fetch_add(1, Ordering::Relaxed),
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

    /// Whether its messages are copied to the firehose.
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

    /// Returns the outcome, and whether the caller should wait for [`Shards::catalog_synced`] before it reports it.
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
        let mut change = Change { topology, shards, edit: Edit::default(), relies_on_catalog: false };
        let outcome = work(&mut change);
        (outcome, change.edit.commit(shards) || change.relies_on_catalog)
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

    fn queue_count(&self) -> usize {
        self.queues.items.len() - self.reply_queues
    }

    pub(crate) fn counters_of_deleted(&self) -> Counters {
        self.counters_of_deleted
    }

    /// Those of the queues and delayed exchanges that a shard holds.
    pub(crate) fn settings_on(&self, shard: ShardId) -> Vec<Arc<QueueConfig>> {
        let queues = self.queues.items.iter().filter(|(_, queue)| queue.place.shard == shard);
        let parkings = self.exchanges.items.iter().filter_map(|(_, exchange)| {
            let queue_id = exchange.delay_queue.filter(|place| place.shard == shard)?.key.id;
            Some(Arc::new(QueueConfig { queue_id, ..self.delay_queue_config(&exchange.spec) }))
        });
        queues.map(|(_, queue)| queue.settings.clone()).chain(parkings).collect()
    }

    pub(crate) fn check_not_deleted(&self) -> Result<()> {
        if self.is_deleted { Err(Error::NotFound(Resource::global("vhost", &self.vhost))) } else { Ok(()) }
    }
}

impl Change<'_> {
    /// A cluster's catalog has what is transient too.
    fn records(&self, is_durable: bool) -> bool {
        is_durable || self.shards.cluster().is_some()
    }

    pub(crate) fn set_spec(&mut self, spec: VhostSpec) {
        self.topology.spec = spec;
    }

    pub(crate) fn set_max_queues(&mut self, max: Option<u64>) {
        self.topology.max_queues = max;
    }

    /// Brings back what the catalog holds, without writing it again.
    pub(crate) fn restore(&mut self, record: Record) -> Result<()> {
        let restored = match record {
            Record::Exchange { spec, delay_queue, .. } => self.add_exchange(spec, delay_queue),
            Record::Queue { spec, home, owner, .. } => self.add_queue(spec, owner, Some(home)).map(drop),
            Record::Binding { binding, .. } => self.add_binding(binding).map(drop),
            _ => Ok(()),
        };
        self.edit = Edit::default();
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

/// Things found by name when declared, and by number when routed to.
struct Named<T> {
    items: Slab<T>,
    numbers: HashMap<Box<[u8]>, u32>,
}

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self { items: Slab::new(), numbers: HashMap::default() }
    }
}

impl<T> Named<T> {
    #[inline]
    fn number(&self, name: impl AsRef<[u8]>) -> Option<u32> {
        self.numbers.get(name.as_ref()).copied()
    }

    fn get(&self, name: &str) -> Option<&T> {
        self.number(name).map(|number| &self[number])
    }

    /// Covers every number in use, and some that are not.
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

impl<T> std::ops::Index<u32> for Named<T> {
    type Output = T;

    #[inline]
    fn index(&self, number: u32) -> &T {
        &self.items[number as usize]
    }
}

impl<T> std::ops::IndexMut<u32> for Named<T> {
    fn index_mut(&mut self, number: u32) -> &mut T {
        &mut self.items[number as usize]
    }
}
