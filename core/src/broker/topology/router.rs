//! Following a message through exchanges to its queues.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashSet;

use super::exchanges::{DEFAULT, Exchange};
use super::{QueueAddr, Topology, Vhost};
use crate::route::{HashOn, MessageFields, Target, Walk};
use crate::types::error::{Error, Resource, Result};
use crate::types::message::{Dialect, Dialects, Draft, Value};
use crate::types::queue_config::QueueConfig;
use crate::types::time::{LONGEST, Millis};

/// One queue that a message goes to.
#[derive(Clone)]
pub(crate) struct Hop {
    pub place: QueueAddr,
    /// If the queue is a delayed exchange's parking.
    pub delay: Option<Millis>,
    /// If the queue needs the message's id or order key.
    pub settings: Option<Arc<QueueConfig>>,
    /// False if it is the broker that moves the message, which a queue may so rightly see again.
    pub may_be_duplicate: bool,
    /// False for a message that has waited in the broker, and whose delivery time therefore counts no more.
    pub is_from_client: bool,
}

impl Hop {
    /// For a message that is sent to a topic by its name.
    pub(crate) fn to_topic(place: QueueAddr, config: Arc<QueueConfig>) -> Self {
        Self { place, delay: None, settings: Some(config), may_be_duplicate: true, is_from_client: true }
    }
}

/// Who hands a message to the router.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin<'a> {
    Client,
    DeadLetter,
    /// Its delay in this exchange is over.
    Parking(&'a str),
}

/// One publisher's means of routing. It remembers the last route, which is mostly also the next.
#[derive(Default)]
pub(crate) struct Router {
    hops: Vec<Hop>,
    /// The version of the topology in which `hops` hold for any message with this exchange and key, or zero.
    version: u64,
    exchange: Vec<u8>,
    key: Vec<u8>,
    walk: Walk,
    found: Vec<Target>,
    visited: HashSet<u32>,
}

/// Comparing with an empty `Vec` the plain way has `memcmp` touch its dangling pointer, which takes some processors as
/// long as the rest of a publish.
#[inline]
pub(crate) fn is_same_name(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && (a.is_empty() || a == b)
}

pub(super) struct Message<'a> {
    pub draft: &'a Draft<'a>,
    pub dialect: &'static dyn Dialect,
}

impl MessageFields for Message<'_> {
    fn header(&self, name: &str) -> Option<Value> {
        let added = self.draft.annotations.and_then(|annotations| annotations.header(name));
        added.or_else(|| self.dialect.header(self.draft.properties, name))
    }

    fn hashed(&self, on: &HashOn) -> Vec<u8> {
        let properties = || self.dialect.decode(self.draft.properties);
        let found = match on {
            HashOn::RoutingKey => Some(self.draft.routing_key.to_vec()),
            HashOn::Header(name) => self.header(name).map(Value::into_key),
            HashOn::MessageId => self.dialect.message_id(self.draft.properties).map(String::into_bytes),
            HashOn::CorrelationId => properties().correlation_id,
            HashOn::Timestamp => properties().timestamp.map(|seconds| seconds.to_le_bytes().to_vec()),
        };
        found.unwrap_or_default()
    }
}

impl Message<'_> {
    /// As the sender gave it, so that a delayed dead-letter exchange delays every rejection.
    pub(super) fn delay(&self) -> Option<Millis> {
        delay_in(self.dialect.header(self.draft.properties, "x-delay")?)
    }
}

/// Reads `x-delay`. Text counts, because some protocols have nothing else.
pub(crate) fn delay_in(header: Value) -> Option<Millis> {
    let millis = match header {
        Value::Int(millis) => millis,
        Value::Float(millis) => millis as i64,
        Value::Text(text) => text.trim().parse().ok()?,
        _ => return None,
    };
    u64::try_from(millis).ok().filter(|&millis| millis > 0).map(|millis| millis.min(LONGEST))
}

impl Router {
    /// Each queue comes once, however many bindings lead to it.
    #[inline]
    pub(crate) fn route(
        &mut self,
        vhost: &Vhost,
        draft: &Draft<'_>,
        origin: Origin<'_>,
        dialects: &Dialects,
    ) -> Result<&[Hop]> {
        let is_plain = origin == Origin::Client && draft.annotations.is_none();
        let is_known = self.version == vhost.version.load(Ordering::Acquire)
            && is_plain
            && is_same_name(&self.key, draft.routing_key)
            && is_same_name(&self.exchange, draft.exchange);
        if !is_known {
            self.version = 0;
            let topology = vhost.read();
            let message = Message { draft, dialect: dialects.get(draft.dialect) };
            if self.follow(&topology, &message, origin)? && is_plain {
                self.version = vhost.version.load(Ordering::Acquire);
                draft.exchange.clone_into(&mut self.exchange);
                draft.routing_key.clone_into(&mut self.key);
            }
        }
        Ok(&self.hops)
    }

    /// Of the last route.
    pub(crate) fn queue_names(&self, vhost: &Vhost) -> Vec<String> {
        let topology = vhost.read();
        let name = |target: &Target| match *target {
            Target::Queue(number) => Some(topology.queues.items.get(number as usize)?.spec.name.clone()),
            Target::Exchange(_) => None,
        };
        self.found.iter().filter_map(name).collect()
    }

    /// Returns whether the route depends on nothing but the exchange and the key.
    fn follow(&mut self, topology: &Topology, message: &Message<'_>, origin: Origin<'_>) -> Result<bool> {
        let first = topology.entry_exchange(message.draft, origin)?;
        self.hops.clear();
        self.found.clear();
        if !self.visited.is_empty() {
            self.visited.clear();
        }
        let mut by_key_alone = self.visit(topology, first, message, origin);
        let mut next = 0;
        while let Some(&target) = self.found.get(next) {
            next += 1;
            if let Target::Exchange(number) = target
                && number != first
                && self.visited.insert(number)
            {
                by_key_alone &= self.visit(topology, number, message, origin);
            }
        }
        if self.found.len() > 1 {
            self.found.sort_unstable();
            self.found.dedup();
        }

        let history = message.draft.annotations.filter(|_| origin == Origin::DeadLetter);
        let has_died = message.draft.annotations.is_some_and(|annotations| annotations.last_death().is_some());
        let may_be_duplicate = origin != Origin::DeadLetter && !has_died;
        for &target in &self.found {
            let Target::Queue(number) = target else { break };
            let queue = &topology.queues[number];
            if history.is_none_or(|history| !history.would_cycle(&queue.spec.name)) {
                let settings = queue.reads_properties.then(|| queue.settings.clone());
                let is_from_client = origin != Origin::DeadLetter;
                self.hops.push(Hop { place: queue.place, delay: None, settings, may_be_duplicate, is_from_client });
            }
        }
        Ok(by_key_alone)
    }

    fn visit(&mut self, topology: &Topology, number: u32, message: &Message<'_>, origin: Origin<'_>) -> bool {
        let Exchange { matcher, alternate, delay_queue, .. } = &topology.exchanges[number];
        if let Some(place) = *delay_queue
            && !matches!(origin, Origin::Parking(_))
            && let Some(delay) = message.delay()
        {
            self.hops.push(Hop {
                place,
                delay: Some(delay),
                settings: None,
                may_be_duplicate: false,
                is_from_client: false,
            });
            return false;
        }
        let before = self.found.len();
        let extra_keys = message.draft.annotations.into_iter().flat_map(|annotations| &annotations.extra_keys);
        for key in std::iter::once(message.draft.routing_key).chain(extra_keys.map(String::as_bytes)) {
            if number == DEFAULT {
                self.found.extend(topology.queues.number(key).map(Target::Queue));
            } else {
                matcher.route(key, message, &mut self.walk, &mut self.found);
            }
            // Many keys that each reach many queues must not add up.
            if self.found.len() - before > 2 * (topology.queues.items.len() + topology.exchanges.items.len()) {
                let mut unique = self.found.split_off(before);
                unique.sort_unstable();
                unique.dedup();
                self.found.append(&mut unique);
            }
        }
        if self.found.len() == before {
            self.found
                .extend(alternate.as_ref().and_then(|name| topology.exchanges.number(name)).map(Target::Exchange));
        }
        delay_queue.is_none() && !matcher.reads_properties()
    }
}

impl Topology {
    pub(super) fn entry_exchange(&self, draft: &Draft<'_>, origin: Origin<'_>) -> Result<u32> {
        let name = if let Origin::Parking(exchange) = origin { exchange.as_bytes() } else { draft.exchange };
        let resource = || Resource::exchange(&String::from_utf8_lossy(name), &self.vhost);
        let number = self.exchanges.number(name).ok_or_else(|| Error::NotFound(resource()))?;
        if origin == Origin::Client && self.exchanges[number].spec.internal {
            return Err(Error::Reserved {
                resource: resource(),
                rule: "is internal: publish to an exchange bound to it",
            });
        }
        Ok(number)
    }
}
