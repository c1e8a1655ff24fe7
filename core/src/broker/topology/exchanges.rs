//! Declares and deletes exchanges.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::types::hash::HashSet;

use super::arguments::{Arguments, Comparison};
use super::catalog::{Placement, Record, ShardClass};
use super::{Change, QueueAddr, Topology, check_new_name};
use crate::broker::definitions::Policy;
use crate::broker::events;
use crate::route::{HashOn, Matcher};
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::QueueId;
use crate::types::queue_config::{QueueConfig, QueueKind};
use crate::types::spec::{Binding, ExchangeSpec};

const DELAYED: &str = "x-delayed-message";

/// The exchange that gets copies of a traced vhost's messages.
pub(crate) const FIREHOSE: &str = "amq.rabbitmq.trace";

/// The exchange that gets the broker's own events.
pub(crate) const EVENT_EXCHANGE: &str = "amq.rabbitmq.event";

/// The number of the default exchange, which routes to the queue that the routing key names.
pub(super) const DEFAULT: u32 = 0;

pub(crate) struct Exchange {
    pub spec: Arc<ExchangeSpec>,
    pub matcher: Matcher,
    pub alternate: Option<String>,
    pub policy: Option<Arc<Policy>>,
    /// Where a delayed exchange keeps messages until they are due.
    pub delay_queue: Option<QueueAddr>,
    /// The bindings whose source is this exchange.
    pub outgoing: HashSet<Arc<Binding>>,
    /// The bindings whose destination is this exchange.
    pub incoming: HashSet<Arc<Binding>>,
    /// How many of `outgoing` lead to node-owned queues.
    pub(super) node_owned_bindings: usize,
    /// The node-owned queues that keep an auto-delete exchange. See `holds.rs`.
    pub(super) holds: BTreeSet<QueueId>,
}

impl Exchange {
    pub(super) fn new(spec: Arc<ExchangeSpec>) -> Result<Self> {
        let arguments = Arguments(&spec.arguments);
        let matcher = if spec.kind == DELAYED {
            let kind = arguments.name("x-delayed-type")?;
            let kind = kind
                .ok_or_else(|| Error::invalid("x-delayed-type", "a delayed exchange needs it, to know how to route"))?;
            matcher("x-delayed-type", kind, arguments)?
        } else {
            matcher("type", &spec.kind, arguments)?
        };
        let alternate = arguments.name("alternate-exchange")?.map(str::to_owned);
        Ok(Self {
            spec,
            matcher,
            alternate,
            policy: None,
            delay_queue: None,
            outgoing: HashSet::default(),
            incoming: HashSet::default(),
            node_owned_bindings: 0,
            holds: BTreeSet::new(),
        })
    }

    pub(crate) fn routes_by_topic(&self) -> bool {
        matches!(self.matcher, Matcher::Topic(_))
    }

    pub(super) fn check_equivalent(&self, requested: &ExchangeSpec, resource: Resource) -> Result<()> {
        let comparison = Comparison(resource);
        let current = &self.spec;
        comparison.same("type", Some(&requested.kind.as_str().into()), Some(&current.kind.as_str().into()))?;
        comparison.same_flag("durable", requested.durable, current.durable)?;
        comparison.same_flag("auto_delete", requested.auto_delete, current.auto_delete)?;
        comparison.same_flag("internal", requested.internal, current.internal)?;
        let compared = ["alternate-exchange", "x-delayed-type", "hash-header", "hash-property"];
        comparison.same_arguments(&compared, &requested.arguments, &current.arguments)
    }

    fn record(&self, vhost: &Arc<str>) -> Record {
        Record::Exchange {
            vhost: vhost.clone(),
            spec: self.spec.clone(),
            delay_queue: self.delay_queue.map(QueueAddr::placement),
        }
    }
}

fn matcher(setting: &str, kind: &str, arguments: Arguments<'_>) -> Result<Matcher> {
    Ok(match kind {
        "direct" => Matcher::Direct(Default::default()),
        "fanout" => Matcher::Fanout(Default::default()),
        "x-local-random" => Matcher::Random(Default::default()),
        "topic" => Matcher::Topic(Default::default()),
        "headers" => Matcher::Headers(Default::default()),
        "x-consistent-hash" => Matcher::Hash(hash_on(arguments)?, Vec::new()),
        _ => {
            let known = "direct, fanout, topic, headers, x-consistent-hash and x-local-random, each of which x-delayed-message can wrap";
            return Err(Error::invalid(setting, format!("unknown exchange type '{kind}': there are {known}")));
        }
    })
}

fn hash_on(arguments: Arguments<'_>) -> Result<HashOn> {
    let properties = [
        ("message_id", HashOn::MessageId),
        ("correlation_id", HashOn::CorrelationId),
        ("timestamp", HashOn::Timestamp),
    ];
    match (arguments.name("hash-header")?, arguments.choice("hash-property", &properties)?) {
        (Some(_), Some(_)) => Err(Error::invalid("hash-property", "give either this or hash-header, not both")),
        (Some(header), None) => Ok(HashOn::Header(header.to_owned())),
        (None, property) => Ok(property.unwrap_or(HashOn::RoutingKey)),
    }
}

impl Topology {
    pub(super) fn add_standard_exchanges(&mut self) {
        let standard = [
            ("", "direct"),
            ("amq.direct", "direct"),
            ("amq.fanout", "fanout"),
            ("amq.headers", "headers"),
            ("amq.match", "headers"),
            (FIREHOSE, "topic"),
            ("amq.topic", "topic"),
        ];
        for (name, kind) in standard {
            let spec = ExchangeSpec { durable: true, internal: name == FIREHOSE, ..ExchangeSpec::new(name, kind) };
            if let Ok(exchange) = Exchange::new(Arc::new(spec)) {
                self.exchanges.insert(name, exchange);
            }
        }
    }

    pub(super) fn delay_queue_config(&self, spec: &ExchangeSpec) -> QueueConfig {
        let vhost = self.vhost.clone();
        let name = spec.name.as_str().into();
        QueueConfig { vhost, name, kind: QueueKind::Delay, ..QueueConfig::default() }
    }

    pub(crate) fn exchange(&self, name: &str) -> Result<&Exchange> {
        self.exchanges.get(name).ok_or_else(|| Error::NotFound(Resource::exchange(name, &self.vhost)))
    }

    pub(super) fn check_not_default(&self, name: &str) -> Result<()> {
        if name.is_empty() {
            let rule = "is refused: operation not permitted on the default exchange";
            return Err(Error::Reserved { resource: Resource::exchange(name, &self.vhost), rule });
        }
        Ok(())
    }
}

impl Change<'_> {
    /// Returns whether the exchange is new.
    pub(crate) fn declare_exchange(&mut self, spec: ExchangeSpec) -> Result<bool> {
        self.check_not_default(&spec.name)?;
        let resource = || Resource::exchange(&spec.name, &self.vhost);
        let Some(current) = self.exchanges.get(&spec.name) else {
            check_new_name(&spec.name, resource)?;
            return self.add_exchange(Arc::new(spec), None).map(|()| true);
        };
        current.check_equivalent(&spec, resource())?;
        self.needs_catalog_fsync |= spec.durable;
        Ok(false)
    }

    pub(super) fn add_exchange(&mut self, spec: Arc<ExchangeSpec>, delay_queue: Option<Placement>) -> Result<()> {
        let mut exchange = Exchange::new(spec.clone())?;
        if spec.kind == DELAYED {
            let class = if self.is_cataloged(spec.durable) {
                ShardClass::Durable { replicas: None }
            } else {
                ShardClass::Scratch
            };
            let placement = delay_queue.unwrap_or_else(|| self.shards.place_queue(class));
            exchange.delay_queue = Some(self.start_queue(self.delay_queue_config(&spec), placement).0);
        }
        if self.is_cataloged(spec.durable) {
            self.edit.put(&exchange.record(&self.topology.vhost));
        }
        let number = self.topology.exchanges.insert(&spec.name, exchange);
        self.apply_policy_to_exchange(number);
        events::topology::exchange_created(&self.vhost, &spec);
        Ok(())
    }

    /// Unlike the other built-in exchanges it is stored, so that its bindings can be restored when events are off.
    pub(super) fn declare_event_exchange(&mut self) -> Result<()> {
        if self.exchanges.get(EVENT_EXCHANGE).is_some() {
            return Ok(());
        }
        let spec = ExchangeSpec { durable: true, internal: true, ..ExchangeSpec::new(EVENT_EXCHANGE, "topic") };
        self.add_exchange(Arc::new(spec), None)
    }

    /// Idempotent: deleting an exchange that does not exist succeeds.
    pub(crate) fn delete_exchange(&mut self, name: &str, if_unused: bool) -> Result<()> {
        self.check_not_default(name)?;
        let resource = || Resource::exchange(name, &self.vhost);
        if name.starts_with("amq.") {
            return Err(Error::Reserved { resource: resource(), rule: "belongs to the broker and cannot be deleted" });
        }
        let Some(exchange) = self.exchanges.get(name) else { return Ok(()) };
        if if_unused && exchange.is_in_use() {
            return Err(Error::WrongState { resource: resource(), state: "in use" });
        }
        self.remove_exchange(name);
        Ok(())
    }

    pub(super) fn remove_exchange(&mut self, name: &str) {
        let Some(number) = self.exchanges.number(name).filter(|_| !name.is_empty()) else { return };
        self.clear_holds(number);
        let exchange = &self.exchanges[number];
        self.remove_bindings(exchange.outgoing.iter().chain(&exchange.incoming).cloned().collect());
        self.remove_unbound_exchange(name);
    }

    pub(super) fn remove_unbound_exchange(&mut self, name: &str) {
        let Some(exchange) = self.topology.exchanges.remove(name) else { return };
        events::topology::exchange_deleted(&self.vhost, name);
        if self.is_cataloged(exchange.spec.durable) {
            self.edit.remove(&exchange.record(&self.topology.vhost));
        }
        if let Some(delay_queue) = exchange.delay_queue {
            self.edit.drop_queue(delay_queue.placement());
        }
    }
}
