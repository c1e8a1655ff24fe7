//! Which policies a queue or exchange has, and how they merge with its own arguments.

use std::cmp::Reverse;
use std::sync::Arc;

use super::arguments::{Arguments, interval};
use super::catalog::Record;
use super::{Change, QueueSpec, Topology, Vhost, queue_settings, replicas};
use crate::access::Pattern;
use crate::admin::Policy;
use crate::error::{Error, Resource, Result};
use crate::message::{Table, Value};
use crate::shard::{QueueKind, Settings};
use crate::shards::Shards;

/// Things that a policy may apply to, as bits.
type Targets = u8;

const EXCHANGES: Targets = 1;
const CLASSIC: Targets = 2;
const QUORUM: Targets = 4;
const STREAMS: Targets = 8;
const QUEUES: Targets = CLASSIC | QUORUM | STREAMS;

const APPLY_TO: [(&str, Targets); 6] = [
    ("all", EXCHANGES | QUEUES),
    ("exchanges", EXCHANGES),
    ("queues", QUEUES),
    ("classic_queues", CLASSIC),
    ("quorum_queues", QUORUM),
    ("streams", STREAMS),
];

const ALTERNATE_EXCHANGE: &str = "alternate-exchange";

/// Each stands for the argument of that name with `x-` in front. A queue of another type passes over the whole policy.
const QUEUE_KEYS: [(&str, Targets); 15] = [
    ("consumer-timeout", QUEUES),
    ("dead-letter-exchange", CLASSIC | QUORUM),
    ("dead-letter-routing-key", CLASSIC | QUORUM),
    ("dead-letter-strategy", CLASSIC | QUORUM),
    ("dedup-window", QUEUES),
    ("delivery-limit", CLASSIC | QUORUM),
    ("expires", CLASSIC | QUORUM),
    ("max-age", STREAMS),
    ("max-length", CLASSIC | QUORUM),
    ("max-length-bytes", QUEUES),
    ("message-ttl", CLASSIC | QUORUM),
    ("order-key", CLASSIC | QUORUM),
    ("overflow", CLASSIC | QUORUM),
    ("queue-mode", CLASSIC | QUORUM),
    ("retry-delays", CLASSIC | QUORUM),
];

/// Each chooses upstreams. The links that they call for are not the core's to run.
const FEDERATION_KEYS: [&str; 3] = ["federation-upstream", "federation-upstream-set", "federation-upstream-pattern"];

/// Of two values for one of these, the lower holds.
const BOUNDS: [&str; 7] =
    ["consumer-timeout", "delivery-limit", "expires", "max-age", "max-length", "max-length-bytes", "message-ttl"];

/// RabbitMQ's hints on file layout and placement. They change nothing that a client can see.
const HINTS: [&str; 7] = [
    "max-in-memory-bytes",
    "max-in-memory-length",
    "queue-leader-locator",
    "queue-master-locator",
    "queue-version",
    "stream-filter-size-bytes",
    "stream-max-segment-size-bytes",
];

/// A policy that has been checked.
pub(crate) struct Rule {
    policy: Arc<Policy>,
    pattern: Pattern,
    targets: Targets,
}

impl Rule {
    pub(crate) fn new(policy: Policy) -> Result<Self> {
        let apply_to = Table::from([("apply-to".to_owned(), policy.apply_to.as_str().into())]);
        let mut targets = Arguments(&apply_to).choice("apply-to", &APPLY_TO)?.unwrap_or_default();
        if policy.operator {
            targets &= QUEUES;
        }
        if policy.definition.is_empty() {
            return Err(Error::invalid("definition", "a policy needs at least one setting"));
        }
        for (key, value) in &policy.definition {
            if !replicas::check_setting(key, &policy.definition)? {
                targets &= EXCHANGES | check_setting(key, value, policy.operator)?;
            }
        }
        Ok(Self { pattern: Pattern::new("pattern", &policy.pattern)?, policy: Arc::new(policy), targets })
    }
}

impl Policy {
    pub(super) fn federates(&self) -> bool {
        FEDERATION_KEYS.iter().any(|&key| self.definition.contains_key(key))
    }
}

/// Returns the queues that can have the setting.
fn check_setting(key: &str, value: &Value, operator: bool) -> Result<Targets> {
    let refuse = |problem: &str| Err(Error::invalid(key, problem));
    if HINTS.contains(&key) {
        return Ok(QUEUES);
    }
    if operator && !BOUNDS.contains(&key) && key != "overflow" {
        return refuse(&format!("an operator policy takes only overflow, {}", BOUNDS.join(", ")));
    }
    if key == ALTERNATE_EXCHANGE {
        return Arguments(&[(key.to_owned(), value.clone())].into()).name(key).map(|_| QUEUES);
    }
    if FEDERATION_KEYS.contains(&key) {
        let Some(text) = value.as_str() else { return refuse("expected a text") };
        if key.ends_with("pattern") {
            Pattern::new(key, text)?;
        }
        return Ok(CLASSIC | QUORUM);
    }
    let Some(&(_, targets)) = QUEUE_KEYS.iter().find(|known| known.0 == key) else {
        return refuse("it is not a known policy setting");
    };
    let kind = if targets == STREAMS { "stream" } else { "classic" };
    let mut spec = QueueSpec { durable: true, ..QueueSpec::default() };
    spec.arguments.insert("x-queue-type".into(), kind.into());
    if key == "dead-letter-routing-key" {
        spec.arguments.insert("x-dead-letter-exchange".into(), "".into());
    }
    spec.arguments.insert(format!("x-{key}"), value.clone());
    match queue_settings::resolve(&spec, &Arc::default()) {
        Err(Error::InvalidArgument { problem, .. }) => refuse(&problem),
        outcome => outcome.map(|_| targets),
    }
}

/// The policies that apply to one queue.
#[derive(Default, PartialEq)]
pub(crate) struct Policies {
    pub ordinary: Option<Arc<Policy>>,
    pub operator: Option<Arc<Policy>>,
}

impl Policies {
    /// The caller fills in the queue's id.
    pub(super) fn resolve(&self, spec: &QueueSpec, vhost: &Arc<str>) -> Result<Settings> {
        let own = queue_settings::resolve(spec, vhost)?;
        if self.ordinary.is_none() && self.operator.is_none() {
            return Ok(own);
        }
        let mut merged = spec.clone();
        let settings = [&self.ordinary, &self.operator].into_iter().flatten().flat_map(|policy| {
            let known = policy.definition.iter().filter(|(key, _)| QUEUE_KEYS.iter().any(|known| known.0 == *key));
            known.map(|setting| (setting, policy.operator))
        });
        for ((key, value), overrules) in settings {
            let current = merged.arguments.entry(format!("x-{key}")).or_insert_with(|| value.clone());
            merge(key, current, value, overrules);
        }
        if !merged.arguments.contains_key("x-dead-letter-exchange") {
            merged.arguments.remove("x-dead-letter-routing-key");
        }
        queue_settings::resolve(&merged, vhost)
    }
}

pub(crate) fn merge_policies(ordinary: Option<&Policy>, operator: Option<&Policy>) -> Table {
    let mut merged = ordinary.map(|policy| policy.definition.clone()).unwrap_or_default();
    for (key, value) in operator.iter().flat_map(|policy| &policy.definition) {
        merge(key, merged.entry(key.clone()).or_insert_with(|| value.clone()), value, true);
    }
    merged
}

fn merge(key: &str, current: &mut Value, offered: &Value, overrules: bool) {
    // A negative delivery limit is none at all.
    let size = |value: &Value| match value {
        Value::Int(number) => u64::try_from(*number).unwrap_or(u64::MAX),
        other => other.as_str().and_then(interval).unwrap_or(u64::MAX),
    };
    if if BOUNDS.contains(&key) { size(offered) < size(current) } else { overrules } {
        current.clone_from(offered);
    }
}

impl Topology {
    pub(crate) fn policies(&self) -> Vec<Arc<Policy>> {
        self.rules.iter().map(|rule| rule.policy.clone()).collect()
    }

    fn policy_for(&self, name: &str, target: Targets, operator: bool) -> Option<Arc<Policy>> {
        let mut fitting =
            self.rules.iter().filter(|rule| rule.policy.operator == operator && rule.targets & target != 0);
        fitting.find(|rule| rule.pattern.matches(name)).map(|rule| rule.policy.clone())
    }

    pub(super) fn policies_for_queue(&self, spec: &QueueSpec) -> Result<Policies> {
        if self.rules.is_empty() || spec.is_for_replies() {
            return Ok(Policies::default());
        }
        let target = match queue_settings::kind_of(spec)? {
            QueueKind::Quorum => QUORUM,
            QueueKind::Stream => STREAMS,
            QueueKind::Classic | QueueKind::Parking => CLASSIC,
        };
        let [ordinary, operator] = [false, true].map(|operator| self.policy_for(&spec.name, target, operator));
        Ok(Policies { ordinary, operator })
    }
}

impl Change<'_> {
    /// Returns whether it is new. [`Vhost::apply_policies`] brings it to what exists.
    pub(crate) fn put_policy(&mut self, rule: Rule) -> bool {
        let is_new = self.take_rule(&rule.policy.name, rule.policy.operator).is_none();
        // Between equal priorities the name decides, so that a restart changes nothing.
        fn order(rule: &Rule) -> (Reverse<i64>, &str) {
            (Reverse(rule.policy.priority), &rule.policy.name)
        }
        let place = self.rules.partition_point(|other| order(other) < order(&rule));
        self.topology.rules.insert(place, rule);
        is_new
    }

    pub(crate) fn remove_policy(&mut self, name: &str, operator: bool) -> Result<()> {
        let rule = self.take_rule(name, operator);
        let rule = rule.ok_or_else(|| Error::NotFound(Resource::in_vhost("policy", name, &self.vhost)))?;
        self.edit.remove(&Record::Policy((*rule.policy).clone()));
        Ok(())
    }

    fn take_rule(&mut self, name: &str, operator: bool) -> Option<Rule> {
        let place = self.rules.iter().position(|rule| rule.policy.name == name && rule.policy.operator == operator)?;
        Some(self.topology.rules.remove(place))
    }

    pub(super) fn apply_policy_to_exchange(&mut self, number: u32) {
        let Some(exchange) = self.exchanges.items.get(number as usize) else { return };
        let name = &exchange.spec.name;
        let policy = self.policy_for(name, EXCHANGES, false).filter(|_| !name.is_empty());
        let by_policy = policy.as_ref().and_then(|policy| policy.definition.get(ALTERNATE_EXCHANGE));
        let alternate = exchange.spec.arguments.get(ALTERNATE_EXCHANGE).or(by_policy).and_then(Value::as_str);
        let alternate = alternate.map(str::to_owned);
        let exchange = &mut self.topology.exchanges[number];
        (exchange.alternate, exchange.policy) = (alternate, policy);
    }

    fn apply_policies_to_queue(&mut self, number: u32) {
        let Some(queue) = self.queues.items.get(number as usize) else { return };
        let Ok(policies) = self.policies_for_queue(&queue.spec) else { return };
        if policies == queue.policies {
            return;
        }
        // Each setting has been checked alone, and none rules out another.
        let Ok(settings) = policies.resolve(&queue.spec, &self.vhost) else { return };
        self.reconfigure_queue(number, settings);
        self.topology.queues[number].policies = policies;
    }
}

impl Vhost {
    pub(crate) fn apply_policies(&self, shards: &Shards) {
        let topology = self.read();
        let (exchanges, queues) = (topology.exchanges.all_numbers(), topology.queues.all_numbers());
        drop(topology);
        self.change_each(shards, exchanges, |change, number| change.apply_policy_to_exchange(number));
        self.change_each(shards, queues, |change, number| change.apply_policies_to_queue(number));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shard::Overflow;

    fn table(pairs: &[(&str, Value)]) -> Table {
        pairs.iter().map(|(name, value)| ((*name).to_owned(), value.clone())).collect()
    }

    fn policy(operator: bool, definition: &[(&str, Value)]) -> Policy {
        let [vhost, name, pattern, apply_to] = ["/", "p", ".*", "all"].map(String::from);
        Policy { vhost, name, operator, pattern, apply_to, priority: 0, definition: table(definition) }
    }

    #[test]
    fn lowest_bound_holds_and_otherwise_the_operator_and_then_the_argument() {
        let arguments = table(&[
            ("x-max-length", 5.into()),
            ("x-message-ttl", 900.into()),
            ("x-delivery-limit", (-1).into()),
            ("x-dead-letter-exchange", "own".into()),
            ("x-overflow", "drop-head".into()),
        ]);
        let ordinary = [
            ("max-length", 9.into()),
            ("message-ttl", 500.into()),
            ("dead-letter-exchange", "theirs".into()),
            ("dead-letter-routing-key", "key".into()),
        ];
        let operator =
            [("message-ttl", 700.into()), ("delivery-limit", 3.into()), ("overflow", "reject-publish".into())];
        let policies = Policies {
            ordinary: Some(policy(false, &ordinary).into()),
            operator: Some(policy(true, &operator).into()),
        };
        let settings = policies.resolve(&QueueSpec { arguments, ..QueueSpec::new("q") }, &"/".into()).unwrap();
        assert_eq!((settings.max_length, settings.message_ttl, settings.delivery_limit), (Some(5), Some(500), Some(3)));
        assert_eq!(settings.overflow, Overflow::Reject);
        let route = settings.dead_letter.unwrap();
        assert_eq!((&*route.exchange, route.routing_key.as_deref()), ("own", Some("key")));
    }

    #[test]
    fn stream_passes_over_a_policy_that_it_cannot_follow() {
        let targets = |definition: &[(&str, Value)]| Rule::new(policy(false, definition)).unwrap().targets;
        assert_eq!(targets(&[("message-ttl", 1.into()), ("max-length-bytes", 1.into())]) & QUEUES, CLASSIC | QUORUM);
        assert_eq!(targets(&[("max-age", "7D".into())]) & QUEUES, STREAMS);
    }

    #[test]
    fn bad_setting_is_refused_by_its_name() {
        for (operator, key, value) in [
            (false, "max-length", Value::from("ten")),
            (false, "expires", 0.into()),
            (false, "alternate-exchange", 1.into()),
            (false, "ha-mode", "exactly".into()),
            (false, "nonsense", 1.into()),
            (false, "federation-upstream", 1.into()),
            (false, "federation-upstream-pattern", "(".into()),
            (true, "dead-letter-exchange", "x".into()),
        ] {
            let error = Rule::new(policy(operator, &[(key, value)])).err().unwrap().to_string();
            assert!(error.starts_with(&format!("invalid arg '{key}'")), "{error}");
        }
    }
}
