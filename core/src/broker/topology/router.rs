//! Routes a message through exchanges to its queues.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::types::hash::{HashMap, HashSet};
use crate::types::ids::QueueId;
use crate::types::spec::Destination;

use super::exchanges::{DEFAULT, Exchange};
use super::{QueueAddr, Topology, Vhost};
use crate::route::{HashOn, MatchBuffers, Matcher, MessageFields, Target};
use crate::types::error::{Error, Resource, Result};
use crate::types::message::{Dialect, Dialects, Draft, Value};
use crate::types::queue_config::{QueueConfig, Room};
use crate::types::time::{LONGEST, Millis};

/// One queue that a message goes to.
#[derive(Clone)]
pub(crate) struct Hop {
    pub addr: QueueAddr,
    /// Set if the queue is a delayed exchange's own: how long the message must wait there.
    pub delay: Option<Millis>,
    /// The queue's configuration, if the queue needs the message's id or order key.
    pub config: Option<Arc<QueueConfig>>,
    /// Whether deduplication applies. It is false when the broker moves the message, since a queue may then rightly see
    /// the same id again.
    pub may_be_duplicate: bool,
    /// False for a message that has already waited in the broker, whose delivery time therefore no longer applies.
    pub is_from_client: bool,
    pub room: Room,
}

impl Hop {
    /// The hop for a message that is sent to a topic by name, without an exchange.
    pub(crate) fn to_topic(addr: QueueAddr, config: Arc<QueueConfig>) -> Self {
        Self {
            addr,
            delay: None,
            config: Some(config),
            may_be_duplicate: true,
            is_from_client: true,
            room: Room::AsConfigured,
        }
    }
}

/// Who hands a message to the router.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin<'a> {
    Client,
    DeadLetter,
    /// The delayed exchange with this name releases the message, because its delay is over.
    DelayedExchange(&'a str),
}

/// One publisher's routing state. It caches the last route, because the next message usually takes the same.
#[derive(Default)]
pub(crate) struct Router {
    hops: Vec<Hop>,
    /// The topology version for which `hops` is the route of every message with `exchange` and `key`. Zero if nothing
    /// is cached.
    version: u64,
    exchange: Vec<u8>,
    key: Vec<u8>,
    buffers: MatchBuffers,
    found: Vec<Target>,
    visited: HashSet<u32>,
}

/// Compares two names. Plain `==` on an empty `Vec` makes `memcmp` touch a dangling pointer, which on some processors
/// costs as much as the rest of a publish.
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

    fn headers(&self) -> Vec<(String, Value)> {
        let mut headers = self.dialect.decode(self.draft.properties).headers;
        headers.splice(..0, self.draft.annotations.into_iter().flat_map(|annotations| annotations.headers()));
        headers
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
    /// The `x-delay` that the sender set, so that a delayed dead-letter exchange delays a message on every rejection.
    pub(super) fn delay(&self) -> Option<Millis> {
        delay_in(self.dialect.header(self.draft.properties, "x-delay")?)
    }
}

/// Parses an `x-delay` header. Text is accepted, because some protocols have only text headers.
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
    /// The queues that a message goes to. Each appears once, however many bindings lead to it.
    #[inline]
    pub(crate) fn route(
        &mut self,
        vhost: &Vhost,
        draft: &Draft<'_>,
        origin: Origin<'_>,
        dialects: &Dialects,
    ) -> Result<&[Hop]> {
        let is_plain = origin == Origin::Client && draft.annotations.is_none();
        let is_cached = self.version == vhost.version.load(Ordering::Acquire)
            && is_plain
            && is_same_name(&self.key, draft.routing_key)
            && is_same_name(&self.exchange, draft.exchange);
        if !is_cached {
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

    /// The names of the queues on the last route.
    pub(crate) fn queue_names(&self, vhost: &Vhost) -> Vec<String> {
        let topology = vhost.read();
        let name = |target: &Target| match *target {
            Target::Queue(number) => Some(topology.queues.items.get(number as usize)?.spec.name.clone()),
            Target::Exchange(_) => None,
        };
        self.found.iter().filter_map(name).collect()
    }

    /// The names behind the hops of the last route, by queue id. A delayed exchange stands for its own queue.
    pub(crate) fn names_of_hops(&self, vhost: &Vhost, first: &[u8]) -> HashMap<QueueId, Destination> {
        let topology = vhost.read();
        let named = |&target: &Target| match target {
            Target::Queue(number) => {
                let queue = topology.queues.items.get(number as usize)?;
                Some((queue.addr.key.id, Destination::Queue(queue.spec.name.clone())))
            }
            Target::Exchange(number) => {
                let exchange = topology.exchanges.items.get(number as usize)?;
                Some((exchange.delay_queue?.key.id, Destination::Exchange(exchange.spec.name.clone())))
            }
        };
        self.found.iter().chain(&topology.exchanges.number(first).map(Target::Exchange)).filter_map(named).collect()
    }

    /// Computes the route. Returns whether it can be cached, because it depends only on the exchange and the key.
    fn follow(&mut self, topology: &Topology, message: &Message<'_>, origin: Origin<'_>) -> Result<bool> {
        let first = topology.entry_exchange(message.draft, origin)?;
        self.hops.clear();
        self.found.clear();
        if !self.visited.is_empty() {
            self.visited.clear();
        }
        let mut is_cacheable = self.visit(topology, first, message, origin);
        let mut next = 0;
        while let Some(&target) = self.found.get(next) {
            next += 1;
            if let Target::Exchange(number) = target
                && number != first
                && self.visited.insert(number)
            {
                is_cacheable &= self.visit(topology, number, message, origin);
            }
        }
        if self.found.len() > 1 {
            self.found.sort_unstable();
            self.found.dedup();
        }

        let history = message.draft.annotations.filter(|_| origin == Origin::DeadLetter);
        let was_dead_lettered = message.draft.annotations.is_some_and(|annotations| annotations.last_death().is_some());
        let may_be_duplicate = origin != Origin::DeadLetter && !was_dead_lettered;
        for &target in &self.found {
            let Target::Queue(number) = target else { break };
            let queue = &topology.queues[number];
            if history.is_none_or(|history| !history.would_cycle(&queue.spec.name)) {
                let config = queue.reads_properties.then(|| queue.config.clone());
                let is_from_client = origin != Origin::DeadLetter;
                let addr = queue.addr;
                self.hops.push(Hop {
                    addr,
                    delay: None,
                    config,
                    may_be_duplicate,
                    is_from_client,
                    room: Room::AsConfigured,
                });
            }
        }
        Ok(is_cacheable)
    }

    fn visit(&mut self, topology: &Topology, number: u32, message: &Message<'_>, origin: Origin<'_>) -> bool {
        let Exchange { matcher, alternate, delay_queue, .. } = &topology.exchanges[number];
        if let Some(addr) = *delay_queue
            && !matches!(origin, Origin::DelayedExchange(_))
            && let Some(delay) = message.delay()
        {
            self.hops.push(Hop {
                addr,
                delay: Some(delay),
                config: None,
                may_be_duplicate: false,
                is_from_client: false,
                room: Room::AsConfigured,
            });
            return false;
        }
        let before = self.found.len();
        let extra_keys = message.draft.annotations.into_iter().flat_map(|annotations| &annotations.extra_keys);
        for key in std::iter::once(message.draft.routing_key).chain(extra_keys.map(String::as_bytes)) {
            if number == DEFAULT {
                self.found.extend(topology.queues.number(key).map(Target::Queue));
            } else {
                matcher.route(key, message, &mut self.buffers, &mut self.found);
            }
            // These ignore the key, so further keys would find the same.
            if matches!(matcher, Matcher::Headers(_) | Matcher::Fanout(_)) {
                break;
            }
            // Deduplicate early, so that many keys that each reach many queues cannot exhaust memory.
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
        let name = if let Origin::DelayedExchange(exchange) = origin { exchange.as_bytes() } else { draft.exchange };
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
