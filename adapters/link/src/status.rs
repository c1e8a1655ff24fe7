//! What operators see of a link.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::link::{pick, pick_second};
use crate::plan::{Key, Plan, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Shovel,
    ExchangeFederation,
    QueueFederation,
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Shovel => "shovel",
            Self::ExchangeFederation => "exchange_federation",
            Self::QueueFederation => "queue_federation",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    Starting,
    Running,
    /// With the reason. It stays so while the link tries again.
    Failed(String),
}

/// A link that this node runs. Nothing in it holds a password.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// For [`Links::restart`](crate::Links::restart).
    pub id: String,
    pub vhost: String,
    pub kind: Kind,
    /// Of the shovel, or of the federation's upstream.
    pub name: String,
    pub source: Side,
    pub destination: Side,
    pub state: State,
    /// When the state last changed.
    pub since: SystemTime,
    /// Messages that the destination has confirmed, and those that it has yet to.
    pub forwarded: u64,
    pub pending: u64,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Side {
    /// The one in use, or the last that was tried.
    pub uri: String,
    pub queue: Option<String>,
    pub exchange: Option<String>,
    pub key: Option<String>,
}

#[derive(Default)]
pub(crate) struct Status {
    /// `None` while the link is another node's to run.
    state: Mutex<Option<(State, SystemTime)>>,
    /// Which of its addresses the link is at.
    pub round: AtomicU64,
    forwarded: AtomicU64,
    pending: AtomicU64,
}

impl Status {
    /// Returns whether that is a change.
    pub(crate) fn set(&self, state: Option<State>) -> bool {
        self.pending.store(0, Relaxed);
        let mut current = self.state.lock();
        let is_change = current.as_ref().map(|(current, _)| current) != state.as_ref();
        if is_change {
            *current = state.map(|state| (state, SystemTime::now()));
        }
        is_change
    }

    pub(crate) fn count(&self, forwarded: u64, pending: usize) {
        self.forwarded.fetch_add(forwarded, Relaxed);
        self.pending.store(pending as u64, Relaxed);
    }

    pub(crate) fn forwarded(&self) -> u64 {
        self.forwarded.load(Relaxed)
    }

    pub(crate) fn report(&self, key: &Key, plan: &Plan) -> Option<Report> {
        let (state, since) = self.state.lock().clone()?;
        let [source, destination] = sides(key, plan, self.round.load(Relaxed));
        Some(Report {
            id: key.id(),
            vhost: key.vhost.clone(),
            kind: key.kind,
            name: key.upstream.as_ref().map_or(&key.name, |(upstream, _)| upstream).clone(),
            source,
            destination,
            state,
            since,
            forwarded: self.forwarded(),
            pending: self.pending.load(Relaxed),
        })
    }
}

fn sides(key: &Key, plan: &Plan, round: u64) -> [Side; 2] {
    let [mut from, mut to] = [Side::default(), Side::default()];
    match plan {
        Plan::Shovel(shovel) => {
            (from.uri, to.uri) =
                (pick(&shovel.from, round).to_string(), pick_second(&shovel.from, &shovel.to, round).to_string());
            match &shovel.source {
                Source::Queue(queue) => from.queue = Some(queue.name.clone()),
                Source::Exchange { name, key } => (from.exchange, from.key) = (Some(name.clone()), Some(key.clone())),
            }
            to.queue = shovel.target_queue.as_ref().map(|queue| queue.name.clone());
            (to.exchange, to.key) = (shovel.target_exchange.clone(), shovel.target_key.clone());
        }
        Plan::Exchange(federation) => {
            from.uri = pick(&federation.upstream.addresses, round).to_string();
            (from.exchange, to.exchange) = (Some(federation.source.clone()), Some(key.name.clone()));
        }
        Plan::Queue(federation) => {
            from.uri = pick(&federation.upstream.addresses, round).to_string();
            (from.queue, to.queue) = (Some(federation.source.clone()), Some(key.name.clone()));
        }
    }
    [from, to]
}
