//! What operators see of a link.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::link::pick;
use crate::plan::{Address, Key, Plan, Shovel, Source, Target};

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
    /// It is connected, but the destination takes nothing. With the reason.
    Blocked(String),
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
    /// Of those that are pending, how many the destination refuses for what they are, and why it refused the last.
    pub refused: u64,
    pub refusal: Option<String>,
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
    /// Which of its source's addresses the link is at, and which of its destination's.
    pub round: AtomicU64,
    pub destination_round: AtomicU64,
    forwarded: AtomicU64,
    backlog: Mutex<Backlog>,
}

#[derive(Clone, Default)]
struct Backlog {
    pending: u64,
    refused: u64,
    refusal: Option<String>,
}

impl Status {
    /// Returns whether that is a change.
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

    pub(crate) fn set_backlog(&self, pending: usize, refused: usize, refusal: Option<String>) {
        *self.backlog.lock() = Backlog { pending: pending as u64, refused: refused as u64, refusal };
    }

    /// Those of the source and of the destination.
    pub(crate) fn addresses_of<'a>(&self, shovel: &'a Shovel) -> [&'a Address; 2] {
        [pick(&shovel.from, self.round.load(Relaxed)), pick(&shovel.to, self.destination_round.load(Relaxed))]
    }

    pub(crate) fn forwarded(&self) -> u64 {
        self.forwarded.load(Relaxed)
    }

    pub(crate) fn report(&self, key: &Key, plan: &Plan) -> Option<Report> {
        let (state, since) = self.state.lock().clone()?;
        let [source, destination] = sides(key, plan, self);
        let Backlog { pending, refused, refusal } = self.backlog.lock().clone();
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
            pending,
            refused,
            refusal,
        })
    }
}

fn sides(key: &Key, plan: &Plan, status: &Status) -> [Side; 2] {
    let round = status.round.load(Relaxed);
    let [mut from, mut to] = [Side::default(), Side::default()];
    match plan {
        Plan::Shovel(shovel) => {
            [from.uri, to.uri] = status.addresses_of(shovel).map(ToString::to_string);
            match &shovel.source {
                Source::Queue(queue) => from.queue = Some(queue.name.clone()),
                Source::Exchange { name, key, .. } => {
                    (from.exchange, from.key) = (Some(name.clone()), Some(key.clone()))
                }
            }
            match &shovel.target {
                Target::Queue(queue) => to.queue = Some(queue.name.clone()),
                Target::Exchange { name, key } => (to.exchange, to.key) = (name.clone(), key.clone()),
                Target::FederatedExchange(name) => to.exchange = Some(name.clone()),
            }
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
