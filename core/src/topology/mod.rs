//! Exchanges, queues and bindings: what exists in a vhost, and where a message goes.

pub(crate) mod arguments;
mod bindings;
pub(crate) mod catalog;
mod exchanges;
mod queue_settings;
mod queues;
mod router;
mod spec;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::{RwLock, RwLockReadGuard};
use slab::Slab;

use self::catalog::{Edit, Home, Record};
use self::exchanges::Exchange;
use self::queues::Queue;
pub(crate) use self::queues::{Declarer, REPLY_QUEUE_PREFIX, generate_name};
pub(crate) use self::router::{Hop, Origin, Router};
pub use self::spec::{Binding, DeleteIf, Destination, ExchangeSpec, QueueSpec, QueueStatus};
use crate::error::{Error, Resource, Result};
use crate::shard::QueueKey;
use crate::shards::Shards;

const MAX_NAME_LEN: usize = 255;

/// A running queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub shard: u8,
    pub key: QueueKey,
}

impl Place {
    fn home(self) -> Home {
        Home { shard: self.shard, id: self.key.id }
    }
}

/// One tenant's topology. Its lock is taken before a shard's, never after.
pub(crate) struct Vhost {
    pub name: Arc<str>,
    topology: RwLock<Topology>,
    /// Rises with each change, so that publishers know when their last route is out of date.
    version: AtomicU64,
}

pub(crate) struct Topology {
    vhost: Arc<str>,
    exchanges: Named<Exchange>,
    queues: Named<Queue>,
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
    pub(crate) fn new(name: &str) -> Self {
        let mut topology = Topology { vhost: name.into(), exchanges: Named::default(), queues: Named::default() };
        topology.add_standard_exchanges();
        Self { name: topology.vhost.clone(), topology: RwLock::new(topology), version: AtomicU64::new(1) }
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, Topology> {
        self.topology.read()
    }

    /// Returns the outcome, and whether the caller should wait for [`Shards::catalog_synced`] before it reports it.
    pub(crate) fn change<T>(&self, shards: &Shards, work: impl FnOnce(&mut Change<'_>) -> T) -> (T, bool) {
        let mut topology = self.topology.write();
        self.version.fetch_add(1, Ordering::Release);
        let mut change = Change { topology: &mut topology, shards, edit: Edit::default(), relies_on_catalog: false };
        let outcome = work(&mut change);
        (outcome, change.edit.commit(shards) || change.relies_on_catalog)
    }
}

impl Change<'_> {
    /// Brings back what the catalog holds, without writing it again.
    pub(crate) fn restore(&mut self, record: Record) -> Result<()> {
        let restored = match record {
            Record::Exchange { spec, parking, .. } => self.add_exchange(spec, parking),
            Record::Queue { spec, home, .. } => self.add_queue(spec, None, Some(home)).map(drop),
            Record::Binding { binding, .. } => self.add_binding(binding).map(drop),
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

    fn insert(&mut self, name: &str, item: T) {
        self.numbers.insert(name.as_bytes().into(), self.items.insert(item) as u32);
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
