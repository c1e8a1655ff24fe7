//! Explains which queues a message would reach, and why it would miss the others. It uses the same matchers as real
//! routing, so the two cannot disagree.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::types::hash::HashSet;

use super::exchanges::DEFAULT;
use super::router::{Message, Origin};
use super::{Topology, Vhost};
use crate::broker::BrokerState;
use crate::route::{BindingView, MatchBuffers, Matcher, Target};
use crate::types::error::Result;
use crate::types::message::Draft;
use crate::types::queue_config::{Overflow, QueueKind};
use crate::types::spec::{Binding, Destination, ExchangeSpec};

const MAX_SHOWN_BINDINGS: usize = 1000;

/// The explained route of one message.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Route {
    /// The queues that the message reaches, sorted by name.
    pub queues: Vec<String>,
    /// The exchanges that the message passes through, in order.
    pub steps: Vec<RouteStep>,
    /// Queues that the message reaches, each with a reason why it may not get to a consumer.
    pub warnings: Vec<(String, &'static str)>,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct RouteStep {
    pub exchange: Arc<ExchangeSpec>,
    pub notes: Vec<String>,
    /// The alternate exchange, if the message is passed on to it.
    pub alternate: Option<String>,
    /// The exchange's bindings, the matching ones first.
    pub bindings: Vec<BindingMatch>,
    pub bindings_omitted: usize,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct BindingMatch {
    pub binding: Arc<Binding>,
    pub matched: bool,
    pub reason: String,
}

/// What one exchange does with the message.
struct Visit {
    step: RouteStep,
    reached: Vec<Destination>,
    bindings: Vec<Arc<Binding>>,
    /// An empty matcher of the exchange's type, for trying one binding at a time.
    matcher: Matcher,
}

impl BrokerState {
    pub(crate) fn explain(&self, vhost: &Vhost, draft: &Draft<'_>) -> Result<Route> {
        let message = Message { draft, dialect: self.environment.dialects.get(draft.dialect) };
        let extra_keys = draft.annotations.into_iter().flat_map(|annotations| &annotations.extra_keys);
        let keys: Vec<_> = std::iter::once(draft.routing_key).chain(extra_keys.map(String::as_bytes)).collect();
        let first = String::from_utf8_lossy(draft.exchange).into_owned();
        vhost.read().entry_exchange(draft, Origin::Client)?;

        let mut route = Route::default();
        let mut queues = BTreeSet::new();
        let mut exchanges = vec![first.clone()];
        let mut known = HashSet::from_iter([first]);
        let mut next = 0;
        while let Some(name) = exchanges.get(next) {
            next += 1;
            let Some(mut visit) = vhost.read().visit(name, &keys, &message) else { continue };
            visit.match_bindings(&keys, &message);
            for destination in visit.reached {
                match destination {
                    Destination::Queue(name) => drop(queues.insert(name)),
                    Destination::Exchange(name) => exchanges.extend(known.insert(name.clone()).then_some(name)),
                }
            }
            route.steps.push(visit.step);
        }
        let warning = |name: &String| Some((name.clone(), self.warning(vhost, name, draft.body.len() as u64)?));
        route.warnings = queues.iter().filter_map(warning).collect();
        route.queues = queues.into_iter().collect();
        Ok(route)
    }

    fn warning(&self, vhost: &Vhost, name: &str, body_len: u64) -> Option<&'static str> {
        let (addr, config) = vhost.read().queue(name).map(|queue| (queue.addr, queue.config.clone())).ok()?;
        let stats = self.shards.queue_stats(addr);
        let is_full = config.exceeded_by(stats.ready + 1, stats.ready_bytes + body_len);
        Some(match config.overflow {
            _ if stats.fault.is_some() => "it has stopped, because its next message cannot be read",
            _ if stats.flow.is_paused() && !is_full => "it is paused",
            _ if config.kind == QueueKind::Stream => return None,
            Overflow::DropHead if is_full => "it is full, so its oldest message makes room",
            _ if is_full => "it is full and refuses new messages",
            _ if stats.consumers > 0 => return None,
            _ if config.message_ttl == Some(0) => {
                "it has no consumer and a TTL of zero, so the message expires at once"
            }
            _ => "it has no consumer",
        })
    }
}

impl Topology {
    fn visit(&self, name: &str, keys: &[&[u8]], message: &Message<'_>) -> Option<Visit> {
        let number = self.exchanges.number(name)?;
        let exchange = &self.exchanges[number];
        let mut targets = Vec::new();
        let mut notes = Vec::new();
        for key in keys {
            if number != DEFAULT {
                exchange.matcher.route(key, message, &mut MatchBuffers::default(), &mut targets);
                targets.sort_unstable();
                targets.dedup();
                continue;
            }
            let queue = self.queues.number(key);
            let found = if queue.is_some() { "there is a queue" } else { "there is no queue" };
            notes.push(format!("The routing key names the queue, and {found} '{}'.", String::from_utf8_lossy(key)));
            targets.extend(queue.map(Target::Queue));
        }
        if let Some(delay) = exchange.delay_queue.and_then(|_| message.delay()) {
            notes.push(format!("It waits here for {delay} ms, and is routed by the bindings of that moment."));
        }
        if number != DEFAULT && exchange.outgoing.is_empty() {
            notes.push("The exchange has no bindings.".into());
        }
        let mut alternate = exchange.alternate.clone().filter(|_| targets.is_empty());
        if let Some(missing) = alternate.take_if(|name| self.exchanges.get(name).is_none()) {
            notes.push(format!("Its alternate exchange '{missing}' does not exist."));
        }
        let named = targets.into_iter().map(|target| match target {
            Target::Queue(number) => Destination::Queue(self.queues[number].spec.name.clone()),
            Target::Exchange(number) => Destination::Exchange(self.exchanges[number].spec.name.clone()),
        });
        Some(Visit {
            reached: named.chain(alternate.clone().map(Destination::Exchange)).collect(),
            bindings: exchange.outgoing.iter().cloned().collect(),
            matcher: exchange.matcher.without_bindings(),
            step: RouteStep {
                exchange: exchange.spec.clone(),
                notes,
                alternate,
                bindings: Vec::new(),
                bindings_omitted: 0,
            },
        })
    }
}

impl Visit {
    fn match_bindings(&mut self, keys: &[&[u8]], message: &Message<'_>) {
        let reached: HashSet<_> = self.reached.iter().collect();
        let mut buffers = MatchBuffers::default();
        let mut found = Vec::new();
        let mut matches = |binding: &Binding| {
            let mut single_binding = self.matcher.without_bindings();
            let key = &*binding.key;
            let arguments = &binding.arguments;
            single_binding.insert(BindingView { target: Target::Queue(0), target_name: "", key, arguments });
            found.clear();
            for key in keys {
                single_binding.route(key, message, &mut buffers, &mut found);
            }
            !found.is_empty()
        };
        let results = self.bindings.iter().map(|it| (reached.contains(&it.destination) && matches(it), it));
        let mut results: Vec<_> = results.collect();
        results.sort_by_key(|&(matched, binding)| {
            let (Destination::Queue(name) | Destination::Exchange(name)) = &binding.destination;
            (!matched, name, &binding.key)
        });
        self.step.bindings_omitted = results.len().saturating_sub(MAX_SHOWN_BINDINGS);
        let shown = results.into_iter().take(MAX_SHOWN_BINDINGS).map(|(matched, binding)| BindingMatch {
            reason: self.matcher.reason(&binding.key, &binding.arguments, matched, keys, message),
            binding: binding.clone(),
            matched,
        });
        self.step.bindings = shown.collect();
    }
}
