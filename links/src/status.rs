//! The state and the counters of a link, as operators see them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use crossdock_core::admin::{LinkEndpoint, LinkReport};
pub(crate) use crossdock_core::admin::{LinkKind as Kind, LinkState as State};
use parking_lot::Mutex;

use crate::bridge::{Start, queue_name};
use crate::link::pick;
use crate::spec::{Address, LinkKey, LinkSpec, Shovel, Source, Target};

#[derive(Default)]
pub(crate) struct Status {
    /// `None` while another node owns the link.
    state: Mutex<Option<(State, SystemTime)>>,
    /// Selects the source's address, modulo their number. It goes up with each failure.
    pub address_index: AtomicU64,
    /// The same for the destination.
    pub destination_address_index: AtomicU64,
    forwarded: AtomicU64,
    received: AtomicU64,
    backlog: Mutex<BacklogStats>,
}

#[derive(Clone, Default)]
struct BacklogStats {
    pending: u64,
    refused: u64,
    refusal: Option<String>,
}

impl Status {
    /// Returns whether the state has changed.
    pub(crate) fn set(&self, state: Option<State>) -> bool {
        let mut current = self.state.lock();
        let is_change = current.as_ref().map(|(current, _)| current) != state.as_ref();
        if is_change {
            *current = state.map(|state| (state, SystemTime::now()));
        }
        is_change
    }

    pub(crate) fn is_blocked(&self) -> bool {
        matches!(*self.state.lock(), Some((State::Blocked(_), _)))
    }

    pub(crate) fn count_forwarded(&self, messages: usize) {
        self.forwarded.fetch_add(messages as u64, Relaxed);
    }

    pub(crate) fn count_received(&self) {
        self.received.fetch_add(1, Relaxed);
    }

    /// For a bridge, which does not keep what is refused.
    pub(crate) fn count_refused(&self, reason: String) {
        let mut backlog = self.backlog.lock();
        backlog.refused += 1;
        backlog.refusal = Some(reason);
    }

    pub(crate) fn set_backlog(&self, pending: usize, refused: usize, refusal: Option<String>) {
        *self.backlog.lock() = BacklogStats { pending: pending as u64, refused: refused as u64, refusal };
    }

    /// The addresses in use for the source and the destination.
    pub(crate) fn addresses_of<'a>(&self, shovel: &'a Shovel) -> [&'a Address; 2] {
        [
            pick(&shovel.from, self.address_index.load(Relaxed)),
            pick(&shovel.to, self.destination_address_index.load(Relaxed)),
        ]
    }

    pub(crate) fn forwarded(&self) -> u64 {
        self.forwarded.load(Relaxed)
    }

    pub(crate) fn report(&self, key: &LinkKey, spec: &LinkSpec) -> Option<LinkReport> {
        let (state, since) = self.state.lock().clone()?;
        let [source, destination] = endpoint_reports(key, spec, self);
        let BacklogStats { pending, refused, refusal } = self.backlog.lock().clone();
        Some(LinkReport {
            id: key.id(),
            vhost: key.vhost.clone(),
            kind: key.kind,
            name: key.upstream.as_ref().map_or(&key.name, |(upstream, _)| upstream).clone(),
            source,
            destination,
            state,
            retries: match spec {
                LinkSpec::Bridge(bridge) => bridge.start != Start::Once,
                _ => spec.common().is_some_and(|common| !common.reconnect_delay.is_zero()),
            },
            since,
            forwarded: self.forwarded(),
            received: self.received.load(Relaxed),
            pending,
            refused,
            refusal,
        })
    }
}

fn endpoint_reports(key: &LinkKey, spec: &LinkSpec, status: &Status) -> [LinkEndpoint; 2] {
    let address_index = status.address_index.load(Relaxed);
    let [mut from, mut to] = [LinkEndpoint::default(), LinkEndpoint::default()];
    match spec {
        LinkSpec::Shovel(shovel) => {
            [from.uri, to.uri] = status.addresses_of(shovel).map(ToString::to_string);
            match &shovel.source {
                Source::Queue(queue) => from.queue = Some(queue.name.clone()),
                Source::Exchange { name, key, .. } => {
                    from.exchange = Some(name.clone());
                    from.key = Some(key.clone());
                }
            }
            match &shovel.target {
                Target::Queue(queue) => to.queue = Some(queue.name.clone()),
                Target::Exchange { name, key } => (to.exchange, to.key) = (name.clone(), key.clone()),
                Target::FederatedExchange(name) => to.exchange = Some(name.clone()),
            }
        }
        LinkSpec::Exchange(federation) => {
            from.uri = pick(&federation.upstream.addresses, address_index).to_string();
            from.exchange = Some(federation.source.clone());
            to.exchange = Some(key.name.clone());
        }
        LinkSpec::Queue(federation) => {
            from.uri = pick(&federation.upstream.addresses, address_index).to_string();
            from.queue = Some(federation.source.clone());
            to.queue = Some(key.name.clone());
        }
        LinkSpec::Bridge(bridge) => {
            from.queue = Some(queue_name(bridge));
            to.uri = bridge.uri(address_index);
        }
    }
    [from, to]
}
