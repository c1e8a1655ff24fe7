//! Broker-wide metrics that belong to no queue. Clients update them once per batch, not per message.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Broker;
use crate::types::histogram::{Buckets, SIZES};

/// What is counted for each protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Count {
    ConnectionsOpened,
    ConnectionsClosed,
    /// Counted once for each queue that a message reaches.
    Routed,
    UnroutableDropped,
    UnroutableReturned,
    ConfirmsAsked,
    Confirmed,
    /// Publishers who asked for a confirm were told that a queue is full.
    Refused,
    Delivered,
    Acked,
}

pub(crate) const COUNTS: usize = Count::Acked as usize + 1;

pub(crate) struct ProtocolMeters {
    pub counts: [AtomicU64; COUNTS],
    pub sizes: Buckets,
    pub confirm_times: Buckets,
}

/// Why a client's connection or request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Login,
    ConnectionLimit,
    Permission,
    TooLarge,
}

impl Refusal {
    pub(crate) const NAMES: [&str; 4] = ["login", "connection_limit", "permission", "too_large"];
}

type Collect = dyn Fn() + Send + Sync;

#[derive(Default)]
pub(crate) struct Meters {
    pub protocols: Mutex<BTreeMap<String, Arc<ProtocolMeters>>>,
    pub refusals: [AtomicU64; Refusal::NAMES.len()],
    collectors: Mutex<Vec<Weak<Collect>>>,
}

/// A protocol's name without its version: `AMQP` for `AMQP 0-9-1`. AMQP 1.0 is another protocol, named as in RabbitMQ.
pub(crate) fn family(protocol: &str) -> &str {
    if protocol == "AMQP 1-0" { "AMQP10" } else { protocol.split(' ').next().unwrap_or_default() }
}

impl Meters {
    pub(crate) fn of(&self, protocol: &str) -> Arc<ProtocolMeters> {
        let fresh = || {
            let sizes = Buckets::new(&SIZES);
            let confirm_times = Buckets::of_times();
            Arc::new(ProtocolMeters { counts: Default::default(), sizes, confirm_times })
        };
        self.protocols.lock().entry(family(protocol).to_ascii_lowercase()).or_insert_with(fresh).clone()
    }

    #[cold]
    pub(crate) fn refuse(&self, why: Refusal) {
        self.refusals[why as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn run_collectors(&self) {
        let alive: Vec<_> = self.collectors.lock().iter().filter_map(Weak::upgrade).collect();
        for collect in alive.iter() {
            collect();
        }
    }
}

/// Keeps a function of [`Broker::add_collector`] in use until it is dropped.
#[must_use]
pub struct Collector {
    _collect: Arc<Collect>,
}

impl Broker {
    /// `collect` is called off the workers at each scrape, and reports through the macros of the `metrics` crate. What
    /// it stops reporting is gone from the next scrape.
    pub fn add_collector(&self, collect: impl Fn() + Send + Sync + 'static) -> Collector {
        let collect: Arc<Collect> = Arc::new(collect);
        let mut collectors = self.0.admin.meters.collectors.lock();
        collectors.retain(|known| known.strong_count() > 0);
        collectors.push(Arc::downgrade(&collect));
        Collector { _collect: collect }
    }
}
