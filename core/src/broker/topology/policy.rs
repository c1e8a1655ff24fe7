//! Finds the policies that apply to a queue or exchange, and merges them with its own arguments.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::arguments::{Arguments, interval};
use super::catalog::Record;
use super::queue_keys::{
    CLASSIC, EXCHANGES, KEYS, Key, NOT_STREAMS, QUEUES, QUORUM, Role, STREAMS, Targets, target_of,
};
use super::{Change, Topology, Vhost, flow_settings, queue_settings, replicas};
use crate::broker::definitions::Policy;
use crate::broker::shards::Shards;
use crate::types::error::{Error, Resource, Result};
use crate::types::flow::Rate;
use crate::types::message::{Table, Value};
use crate::types::pattern::Pattern;
use crate::types::queue_config::{QueueConfig, QueueKind};
use crate::types::spec::QueueSpec;
use crate::types::time::LONGEST;

const APPLY_TO: [(&str, Targets); 6] = [
    ("all", EXCHANGES | QUEUES),
    ("exchanges", EXCHANGES),
    ("queues", QUEUES),
    ("classic_queues", CLASSIC),
    ("quorum_queues", QUORUM),
    ("streams", STREAMS),
];

const ALTERNATE_EXCHANGE: &str = "alternate-exchange";

/// A policy that has been validated, with its pattern compiled.
#[derive(Clone)]
pub(crate) struct CompiledPolicy {
    policy: Arc<Policy>,
    pattern: Pattern,
    /// The kinds of exchange and queue that the policy applies to.
    targets: Targets,
    /// The queue types that take their replica count from the policy. This is wider than `targets`, because a cluster
    /// replicates every durable queue. Replaying a cluster's log places its queues again, so this rule must never
    /// change.
    placement_targets: Targets,
}

impl CompiledPolicy {
    pub(crate) fn new(policy: Policy) -> Result<Self> {
        let apply_to = Table::from([("apply-to".to_owned(), policy.apply_to.as_str().into())]);
        let mut targets = Arguments(&apply_to).choice("apply-to", &APPLY_TO)?.unwrap_or_default();
        if policy.operator {
            targets &= QUEUES;
        }
        if policy.definition.is_empty() {
            return Err(Error::invalid("definition", "a policy needs at least one setting"));
        }
        let mut placement_targets = targets;
        for (name, value) in &policy.definition {
            let key = check_setting(name, value, &policy)?;
            targets &= EXCHANGES | key.in_policy;
            placement_targets &= match key.role {
                Role::Hint | Role::Replicas => QUEUES,
                Role::Federation => NOT_STREAMS,
                _ if key.in_policy & STREAMS == 0 => NOT_STREAMS,
                _ => key.in_policy,
            };
        }
        flow_settings::check_keys(&policy.definition, "")?;
        if let Some(name) = policy.definition.keys().find(|name| flow_settings::is_flow_key(name))
            && targets & NOT_STREAMS == 0
        {
            return Err(Error::invalid(name, "it is for classic and quorum queues, and this policy applies to none"));
        }
        let pattern = Pattern::new("pattern", &policy.pattern)?;
        Ok(Self { pattern, policy: Arc::new(policy), targets, placement_targets })
    }
}

/// The policies that have been put or removed, and not yet applied to existing queues and exchanges.
#[derive(Default)]
pub(super) struct PolicyChanges {
    /// Ordinary and operator policies by name, with their new form unless they are removed.
    by_name: [BTreeMap<String, Option<CompiledPolicy>>; 2],
}

impl PolicyChanges {
    fn note(&mut self, policy: &Policy, now: Option<CompiledPolicy>) {
        self.by_name[usize::from(policy.operator)].insert(policy.name.clone(), now);
    }

    /// Whether an ordinary or an operator policy other than `current` may now apply to the queue or exchange.
    fn affect(&self, name: &str, target: Targets, operator: bool, current: Option<&Policy>) -> bool {
        let changes = &self.by_name[usize::from(operator)];
        let takes_over = |rule: &CompiledPolicy| {
            rule.targets & target != 0
                && current.is_none_or(|current| rule.policy.rank() < current.rank())
                && rule.pattern.matches(name)
        };
        current.is_some_and(|current| changes.contains_key(&current.name)) || changes.values().flatten().any(takes_over)
    }
}

impl Policy {
    /// The lowest wins. Between equal priorities the name decides, so that a restart changes nothing.
    fn rank(&self) -> (Reverse<i64>, &str) {
        (Reverse(self.priority), &self.name)
    }

    fn keys(&self) -> impl Iterator<Item = &'static Key> {
        self.definition.keys().filter_map(|name| Key::named(name))
    }

    pub(super) fn federates(&self) -> bool {
        self.keys().any(|key| key.role == Role::Federation)
    }

    /// Extra checks for a new policy. [`CompiledPolicy::new`] omits them, because a stored policy may fail them.
    pub(crate) fn check_new(&self) -> Result<()> {
        self.keys().try_for_each(|key| key.check_new_value(key.name, Arguments(&self.definition)))
    }
}

fn check_setting(name: &str, value: &Value, policy: &Policy) -> Result<&'static Key> {
    let key = Key::named(name).filter(|key| key.in_policy != 0);
    let key = key.ok_or_else(|| Error::invalid(name, "it is not a known policy setting"))?;
    if policy.operator && !key.is_for_operators() {
        let bounds: Vec<_> = KEYS.iter().filter(|key| key.role == Role::Bound).map(|key| key.name).collect();
        return Err(Error::invalid(name, format!("an operator policy takes only overflow, {}", bounds.join(", "))));
    }
    match key.role {
        Role::Hint => {}
        Role::Replicas => replicas::check_setting(name, &policy.definition)?,
        Role::AlternateExchange => drop(Arguments(&policy.definition).name(name)?),
        Role::Federation => {
            let text = value.as_str().ok_or_else(|| Error::invalid(name, "expected a text"))?;
            if name.ends_with("pattern") {
                Pattern::new(name, text)?;
            }
        }
        _ if flow_settings::is_flow_key(name) => flow_settings::check_value(name, Arguments(&policy.definition))?,
        Role::Bound | Role::Setting => check_as_argument(key, value)?,
    }
    Ok(key)
}

fn check_as_argument(key: &Key, value: &Value) -> Result<()> {
    let kind = if key.in_policy == STREAMS { "stream" } else { "classic" };
    let mut spec = QueueSpec { durable: true, ..QueueSpec::default() };
    spec.arguments.insert("x-queue-type".into(), kind.into());
    if key.name == "dead-letter-routing-key" {
        spec.arguments.insert("x-dead-letter-exchange".into(), "".into());
    }
    spec.arguments.insert(format!("x-{}", key.name), as_argument(key, value));
    match queue_settings::resolve(&spec, &Arc::default()) {
        Err(Error::InvalidArgument { problem, .. }) => Err(Error::invalid(key.name, problem)),
        outcome => outcome.map(drop),
    }
}

/// Clamps a policy's time to what an argument may be. RabbitMQ accepts longer times in policies than in arguments.
fn as_argument(key: &Key, value: &Value) -> Value {
    match (key.name, value) {
        ("consumer-timeout" | "expires" | "message-ttl", &Value::Int(time)) => Value::Int(time.min(LONGEST as i64)),
        _ => value.clone(),
    }
}

/// The policies that apply to one queue.
#[derive(Default, PartialEq)]
pub(crate) struct Policies {
    pub ordinary: Option<Arc<Policy>>,
    pub operator: Option<Arc<Policy>>,
}

impl Policies {
    /// Merges the policies with a queue's arguments. The caller fills in the queue's id.
    pub(super) fn resolve(&self, spec: &QueueSpec, vhost: &Arc<str>) -> Result<QueueConfig> {
        let own = queue_settings::resolve(spec, vhost)?;
        if self.ordinary.is_none() && self.operator.is_none() {
            return Ok(own);
        }
        queue_settings::resolve(&self.merge_into(spec, own.kind), vhost)
    }

    fn merge_into(&self, spec: &QueueSpec, kind: QueueKind) -> QueueSpec {
        let mut merged = spec.clone();
        for (name, value) in merge_policies(self.ordinary.as_deref(), self.operator.as_deref()) {
            let Some(key) = Key::named(&name).filter(|key| key.is_setting()) else { continue };
            let offered = as_argument(key, &value);
            let current = merged.arguments.entry(format!("x-{name}")).or_insert_with(|| offered.clone());
            if key.policy_wins & target_of(kind) != 0 || (key.role == Role::Bound && is_lower(&offered, current)) {
                *current = offered;
            }
        }
        if !merged.arguments.contains_key("x-dead-letter-exchange") {
            merged.arguments.remove("x-dead-letter-routing-key");
        }
        merged
    }
}

/// Merges two policies. For a limit the lower value wins, and for any other key the operator's.
pub(crate) fn merge_policies(ordinary: Option<&Policy>, operator: Option<&Policy>) -> Table {
    let mut merged = ordinary.map(|policy| policy.definition.clone()).unwrap_or_default();
    for (name, value) in operator.iter().flat_map(|policy| &policy.definition) {
        let is_bound = Key::named(name).is_some_and(|key| key.role == Role::Bound);
        if !is_bound || merged.get(name).is_none_or(|current| is_lower(value, current)) {
            merged.insert(name.clone(), value.clone());
        }
    }
    merged
}

fn is_lower(bound: &Value, than: &Value) -> bool {
    if let Some((rate, other)) = Rate::from_value(bound).zip(Rate::from_value(than)) {
        return rate < other;
    }
    // A negative delivery limit means no limit.
    let size = |value: &Value| match value {
        Value::Int(number) => u64::try_from(*number).unwrap_or(u64::MAX),
        other => other.as_str().and_then(interval).unwrap_or(u64::MAX),
    };
    size(bound) < size(than)
}

/// A vhost's policies, highest priority first.
#[derive(Clone, Default)]
pub(super) struct Rules(Vec<CompiledPolicy>);

impl Rules {
    /// Returns whether the policy is new.
    pub(super) fn put(&mut self, rule: CompiledPolicy) -> bool {
        let is_new = self.take(&rule.policy.name, rule.policy.operator).is_none();
        let index = self.0.partition_point(|other| other.policy.rank() < rule.policy.rank());
        self.0.insert(index, rule);
        is_new
    }

    pub(super) fn take(&mut self, name: &str, operator: bool) -> Option<CompiledPolicy> {
        let index = self.0.iter().position(|rule| rule.policy.name == name && rule.policy.operator == operator)?;
        Some(self.0.remove(index))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &CompiledPolicy> {
        self.0.iter()
    }

    fn find(&self, name: &str, operator: bool, fits: impl Fn(&CompiledPolicy) -> bool) -> Option<Arc<Policy>> {
        let rule =
            self.iter().find(|rule| rule.policy.operator == operator && fits(rule) && rule.pattern.matches(name));
        rule.map(|rule| rule.policy.clone())
    }

    fn for_spec(&self, spec: &QueueSpec, fits: impl Fn(&CompiledPolicy) -> bool) -> Policies {
        if spec.is_for_replies() {
            return Policies::default();
        }
        Policies { ordinary: self.find(&spec.name, false, &fits), operator: self.find(&spec.name, true, &fits) }
    }

    pub(super) fn for_queue(&self, spec: &QueueSpec) -> Result<Policies> {
        if self.0.is_empty() {
            return Ok(Policies::default());
        }
        let target = target_of(queue_settings::kind_of(spec)?);
        Ok(self.for_spec(spec, |rule| rule.targets & target != 0))
    }

    pub(super) fn for_exchange(&self, name: &str) -> Option<Arc<Policy>> {
        self.find(name, false, |rule| rule.targets & EXCHANGES != 0).filter(|_| !name.is_empty())
    }
}

impl Topology {
    pub(crate) fn policies(&self) -> Vec<Arc<Policy>> {
        self.rules.iter().map(|rule| rule.policy.clone()).collect()
    }

    pub(super) fn policies_for_queue(&self, spec: &QueueSpec) -> Result<Policies> {
        self.rules.for_queue(spec)
    }

    /// Refuses flow control that a queue with these arguments could not have, under the policies as they are.
    pub(crate) fn check_flow(&self, spec: &QueueSpec) -> Result<()> {
        let merged = self.policies_for_queue(spec)?.merge_into(spec, queue_settings::kind_of(spec)?);
        queue_settings::check_flow_arguments(spec)?;
        flow_settings::check_combination(&spec.arguments, &merged.arguments)
    }

    /// Refuses a policy that would give a queue both a fair key and an order key.
    pub(crate) fn check_against_queues(&self, policy: &Policy) -> Result<()> {
        let pairs = [("fair-key", "x-order-key"), ("order-key", "x-fair-key")];
        let Some((key, rival)) = pairs.into_iter().find(|(key, _)| policy.definition.contains_key(*key)) else {
            return Ok(());
        };
        let mut rules = self.rules.clone();
        rules.put(CompiledPolicy::new(policy.clone())?);
        for (_, queue) in self.queues.items.iter().filter(|(_, queue)| queue.spec.arguments.contains_key(rival)) {
            if rules.for_queue(&queue.spec)?.ordinary.is_some_and(|winner| winner.name == policy.name) {
                let name = &queue.spec.name;
                let problem =
                    format!("queue '{name}' has {rival}, and a queue cannot have a fair key and an order key");
                return Err(Error::invalid(key, problem));
            }
        }
        Ok(())
    }

    pub(super) fn policies_for_placement(&self, spec: &QueueSpec, kind: QueueKind) -> Policies {
        self.rules.for_spec(spec, |rule| rule.placement_targets & target_of(kind) != 0)
    }

    pub(crate) fn warn_of_skipped_policies(&self) {
        if self.rules.iter().all(|rule| rule.placement_targets & !rule.targets == 0) {
            return;
        }
        let mut skipped = BTreeMap::<(String, &str, &str), usize>::new();
        for (_, queue) in &self.queues.items {
            let kind = queue.config.kind;
            let Policies { ordinary, operator } = self.policies_for_placement(&queue.spec, kind);
            for policy in ordinary.into_iter().chain(operator) {
                if let Some(key) = policy.keys().find(|key| key.in_policy & target_of(kind) == 0) {
                    let found = (policy.name.clone(), queue_settings::queue_type_name(kind), key.name);
                    *skipped.entry(found).or_default() += 1;
                }
            }
        }
        for ((policy, queue_type, key), queues) in skipped {
            let vhost = &*self.vhost;
            tracing::warn!(
                vhost,
                policy,
                key,
                queue_type,
                queues,
                "queues pass over a policy with a key of another type"
            );
        }
    }
}

impl Change<'_> {
    /// Adds or replaces a policy, and returns whether it is new. Existing queues and exchanges are unaffected until
    /// [`Vhost::apply_policies`].
    pub(crate) fn put_policy(&mut self, rule: CompiledPolicy) -> bool {
        self.topology.policy_changes.note(&rule.policy, Some(rule.clone()));
        self.topology.rules.put(rule)
    }

    pub(crate) fn remove_policy(&mut self, name: &str, operator: bool) -> Result<()> {
        let rule = self.topology.rules.take(name, operator);
        let rule = rule.ok_or_else(|| Error::NotFound(Resource::in_vhost("policy", name, &self.vhost)))?;
        self.topology.policy_changes.note(&rule.policy, None);
        self.edit.remove(&Record::Policy((*rule.policy).clone()));
        Ok(())
    }

    pub(super) fn apply_policy_to_exchange(&mut self, number: u32) {
        let Some(exchange) = self.exchanges.items.get(number as usize) else { return };
        let policy = self.rules.for_exchange(&exchange.spec.name);
        let by_policy = policy.as_ref().and_then(|policy| policy.definition.get(ALTERNATE_EXCHANGE));
        let alternate = exchange.spec.arguments.get(ALTERNATE_EXCHANGE).or(by_policy).and_then(Value::as_str);
        let alternate = alternate.map(str::to_owned);
        let exchange = &mut self.topology.exchanges[number];
        exchange.alternate = alternate;
        exchange.policy = policy;
    }

    fn apply_policies_to_queue(&mut self, number: u32, changes: &PolicyChanges) {
        let Some(queue) = self.queues.items.get(number as usize) else { return };
        let Policies { ordinary, operator } = &queue.policies;
        let (name, target) = (&queue.spec.name, target_of(queue.config.kind));
        if !changes.affect(name, target, false, ordinary.as_deref())
            && !changes.affect(name, target, true, operator.as_deref())
        {
            return;
        }
        let Ok(policies) = self.policies_for_queue(&queue.spec) else { return };
        if policies == queue.policies {
            return;
        }
        // This cannot fail: each setting has been validated alone, and of two that conflict one is left out.
        let Ok(config) = policies.resolve(&queue.spec, &self.vhost) else { return };
        self.reconfigure_queue(number, config);
        self.topology.queues[number].policies = policies;
    }
}

impl Vhost {
    /// Tries the changed policies on each queue and exchange. Only those that they affect are matched against all.
    pub(crate) fn apply_policies(&self, shards: &Shards) {
        let mut topology = self.topology.write();
        let changes = std::mem::take(&mut topology.policy_changes);
        let exchanges = topology.exchanges.all_numbers();
        let queues = topology.queues.all_numbers();
        drop(topology);
        self.change_each(shards, exchanges, |change, number| {
            let exchange = change.exchanges.items.get(number as usize);
            if exchange.is_some_and(|it| changes.affect(&it.spec.name, EXCHANGES, false, it.policy.as_deref())) {
                change.apply_policy_to_exchange(number);
            }
        });
        self.change_each(shards, queues, |change, number| change.apply_policies_to_queue(number, &changes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::queue_config::Overflow;

    fn table(pairs: &[(&str, Value)]) -> Table {
        pairs.iter().map(|(name, value)| ((*name).to_owned(), value.clone())).collect()
    }

    fn policy(operator: bool, definition: &[(&str, Value)]) -> Policy {
        let [vhost, name, pattern, apply_to] = ["/", "p", ".*", "all"].map(String::from);
        Policy { vhost, name, operator, pattern, apply_to, priority: 0, definition: table(definition) }
    }

    #[test]
    fn lowest_bound_wins_and_otherwise_the_argument() {
        let arguments = table(&[
            ("x-max-length", 5.into()),
            ("x-message-ttl", 900.into()),
            ("x-dead-letter-exchange", "own".into()),
            ("x-overflow", "reject-publish".into()),
        ]);
        let ordinary = [
            ("max-length", 9.into()),
            ("message-ttl", 500.into()),
            ("dead-letter-exchange", "theirs".into()),
            ("dead-letter-routing-key", "key".into()),
        ];
        let operator = [("message-ttl", 700.into()), ("expires", i64::MAX.into()), ("overflow", "drop-head".into())];
        let policies = Policies {
            ordinary: Some(policy(false, &ordinary).into()),
            operator: Some(policy(true, &operator).into()),
        };
        let config = policies.resolve(&QueueSpec { arguments, ..QueueSpec::new("q") }, &"/".into()).unwrap();
        assert_eq!((config.max_length, config.message_ttl, config.expires), (Some(5), Some(500), Some(LONGEST)));
        assert_eq!(config.overflow, Overflow::Reject);
        let route = config.dead_letter.unwrap();
        assert_eq!((&*route.exchange, route.routing_key.as_deref()), ("own", Some("key")));
    }

    #[test]
    fn queue_that_passes_over_a_policy_still_takes_its_number_of_replicas() {
        let rule = CompiledPolicy::new(policy(false, &[("ha-mode", "all".into()), ("message-ttl", 1.into())])).unwrap();
        assert_eq!((rule.targets & QUEUES, rule.placement_targets), (CLASSIC, NOT_STREAMS));
    }

    #[test]
    fn change_affects_only_what_it_had_or_takes_over() {
        let named = |name: &str, pattern: &str, priority| Policy {
            name: name.into(),
            pattern: pattern.into(),
            priority,
            ..policy(false, &[("max-length", 1.into())])
        };
        let (put, removed) = (named("put", "^a$", 5), named("removed", ".*", 9));
        let mut changes = PolicyChanges::default();
        changes.note(&put, Some(CompiledPolicy::new(put.clone()).unwrap()));
        changes.note(&removed, None);
        let (lower, higher) = (named("lower", ".*", 4), named("higher", ".*", 6));
        for (queue, current, is_affected) in [
            ("a", None, true),
            ("a", Some(&lower), true),
            ("a", Some(&higher), false),
            ("b", None, false),
            ("b", Some(&lower), false),
            ("b", Some(&put), true),
            ("b", Some(&removed), true),
        ] {
            assert_eq!(changes.affect(queue, CLASSIC, false, current), is_affected, "{queue} with {current:?}");
        }
        assert!(!changes.affect("a", STREAMS, false, None) && !changes.affect("a", CLASSIC, true, None));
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
            let error = CompiledPolicy::new(policy(operator, &[(key, value)])).err().unwrap().to_string();
            assert!(error.starts_with(&format!("invalid arg '{key}'")), "{error}");
        }
    }
}
