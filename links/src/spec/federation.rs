//! Federation upstreams and upstream sets, and the links that policies make of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use crossdock_core::admin::{LinkParameter, Pattern, Policy};
use crossdock_core::{Destination, Table, Value};

use super::settings::Settings;
use super::{Address, CommonSettings, InvalidParameter, LinkKey, LinkSpec, UPSTREAM, UPSTREAM_SET, author_of, digest};
use crate::status::Kind;

/// The set that holds every upstream of a vhost.
const ALL: &str = "all";

/// The prefix of the queues and exchanges that links declare upstream, as in RabbitMQ. These are never federated.
const PREFIX: &str = "federation: ";

const TEN_YEARS_MS: u64 = 315_360_000_000;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Upstream {
    pub addresses: Vec<Address>,
    exchange: Option<String>,
    queue: Option<String>,
    pub consumer_tag: Option<String>,
    pub max_hops: usize,
    pub trusts_user_id: bool,
    /// The arguments of the queue that an exchange's link declares upstream.
    pub queue_arguments: Table,
    pub cleans_up: bool,
    pub common: CommonSettings,
}

impl Upstream {
    fn read(value: &Value) -> Result<Self, InvalidParameter> {
        let mut settings = Settings::of(value)?;
        let mut queue_arguments = Table::from([("x-internal-purpose".into(), "federation".into())]);
        for (key, least) in [("expires", 1), ("message-ttl", 0)] {
            let millis = settings.number(key, least..=TEN_YEARS_MS)?;
            queue_arguments.extend(millis.map(|millis| (format!("x-{key}"), Value::Int(millis as i64))));
        }
        let kind = settings.choice("queue-type", &[("classic", "classic"), ("quorum", "quorum")])?;
        queue_arguments.extend(kind.map(|kind| ("x-queue-type".into(), kind.into())));
        // RabbitMQ's hints on how to use its channels.
        settings.choice("channel-use-mode", &[("multiple", ()), ("single", ())])?;
        settings.flag("bind-nowait")?;
        let upstream = Self {
            addresses: settings.addresses("uri")?,
            exchange: settings.filled_name("exchange")?,
            queue: settings.filled_name("queue")?,
            consumer_tag: settings.filled_name("consumer-tag")?,
            max_hops: settings.number("max-hops", 1..=100)?.unwrap_or(1) as usize,
            trusts_user_id: settings.flag("trust-user-id")?,
            queue_arguments,
            cleans_up: settings
                .choice("resource-cleanup-mode", &[("default", true), ("never", false)])?
                .unwrap_or(true),
            common: CommonSettings::read(&mut settings, "prefetch-count")?,
        };
        settings.finish().map(|()| upstream)
    }
}

pub(super) fn check_upstream(value: &Value) -> Result<Vec<Address>, InvalidParameter> {
    Ok(Upstream::read(value)?.addresses)
}

pub(super) fn check_set(name: &str, value: &Value) -> Result<Vec<Address>, InvalidParameter> {
    if name == ALL {
        return Err(InvalidParameter::new("name", "the set 'all' is built in"));
    }
    let mut addresses = Vec::new();
    for (_, mut overrides) in members(value)? {
        let has_own = overrides.contains_key("uri");
        overrides.entry("uri".into()).or_insert("amqp://".into());
        let checked = check_upstream(&Value::Table(overrides))?;
        if has_own {
            addresses.extend(checked);
        }
    }
    Ok(addresses)
}

/// The members of an upstream set: each an upstream's name, and the settings that override that upstream's own.
fn members(set: &Value) -> Result<Vec<(String, Table)>, InvalidParameter> {
    let expected = || InvalidParameter::new("value", r#"expected a list such as [{"upstream": "name"}]"#);
    let Value::List(all) = set else { return Err(expected()) };
    let read = |member: &Value| {
        let Value::Table(mut overrides) = member.clone() else { return None };
        Some((overrides.remove("upstream")?.as_str()?.to_owned(), overrides))
    };
    all.iter().map(|member| read(member).ok_or_else(expected)).collect()
}

/// One exchange's or queue's link to one upstream.
#[derive(Debug, PartialEq)]
pub(crate) struct Federation {
    pub upstream: Upstream,
    /// The exchange or queue at the upstream.
    pub source: String,
    /// For an exchange: the queue in which its messages wait upstream. The name is unique among all brokers' links.
    pub buffer: String,
}

/// The upstreams and upstream sets of one vhost.
#[derive(Default)]
pub(crate) struct Upstreams<'a> {
    single: BTreeMap<&'a str, &'a LinkParameter>,
    sets: BTreeMap<&'a str, &'a Value>,
    /// The upstreams that each policy selects, by the policy's name.
    chosen: BTreeMap<String, Vec<Chosen<'a>>>,
}

type Chosen<'a> = (&'a LinkParameter, Upstream);

impl<'a> Upstreams<'a> {
    pub(crate) fn among(parameters: &'a [Arc<LinkParameter>]) -> Self {
        let of = |component| parameters.iter().filter(move |parameter| parameter.component == component);
        Self {
            single: of(UPSTREAM).map(|upstream| (&*upstream.name, &**upstream)).collect(),
            sets: of(UPSTREAM_SET).map(|set| (&*set.name, &set.value)).collect(),
            chosen: BTreeMap::new(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.single.is_empty()
    }

    pub(crate) fn links(&mut self, target: &Destination, policy: &Policy) -> Vec<(LinkKey, LinkSpec)> {
        if target.name().starts_with(PREFIX) {
            return Vec::new();
        }
        if !self.chosen.contains_key(&policy.name) {
            self.chosen.insert(policy.name.clone(), self.choose(policy));
        }
        self.chosen[&policy.name].iter().map(|(parameter, upstream)| link(target, parameter, upstream)).collect()
    }

    /// The upstreams that a policy selects. One that is not defined is skipped.
    fn choose(&self, policy: &Policy) -> Vec<Chosen<'a>> {
        let text = |key| policy.definition.get(key).and_then(Value::as_str);
        let plain = |name: &str| (name.to_owned(), Table::new());
        let mut wanted = Vec::from_iter(text(UPSTREAM).map(plain));
        match text(UPSTREAM_SET) {
            Some(ALL) => wanted.extend(self.single.keys().copied().map(plain)),
            Some(set) => wanted.extend(self.sets.get(set).and_then(|set| members(set).ok()).unwrap_or_default()),
            None => {}
        }
        if let Some(Ok(pattern)) = text("federation-upstream-pattern").map(|source| Pattern::new("", source)) {
            wanted.extend(self.single.keys().copied().filter(|name| pattern.matches(name)).map(plain));
        }
        let resolve = |(name, overrides): (String, Table)| {
            let parameter = *self.single.get(&*name)?;
            let Value::Table(mut settings) = parameter.value.clone() else { return None };
            let has_own_uri = overrides.contains_key("uri");
            let changes_source = ["queue", "exchange"].iter().any(|&key| overrides.contains_key(key));
            settings.extend(overrides);
            let mut upstream = Upstream::read(&Value::Table(settings)).ok()?;
            // A set by another author must not borrow the upstream's credentials, either for this broker or for another
            // source than the upstream's own.
            if !has_own_uri && upstream.common.author.as_deref() != author_of(&parameter.value) {
                for address in &mut upstream.addresses {
                    if changes_source || matches!(address, Address::Local { .. }) {
                        address.remove_login();
                    }
                }
            }
            Some((parameter, upstream))
        };
        wanted.into_iter().filter_map(resolve).collect()
    }
}

/// The vhosts of this broker in which a policy of this user would make links read with another user's rights.
pub fn vhosts_reached_by(policy: &Policy, user: &str, parameters: &[Arc<LinkParameter>]) -> Vec<String> {
    let of_vhost: Vec<_> = parameters.iter().filter(|parameter| parameter.vhost == policy.vhost).cloned().collect();
    let chosen = Upstreams::among(&of_vhost).choose(policy).into_iter().map(|(_, upstream)| upstream);
    let addresses =
        chosen.filter(|upstream| upstream.common.author.as_deref() != Some(user)).flat_map(|it| it.addresses);
    addresses
        .filter_map(|address| if let Address::Local { vhost, .. } = address { Some(vhost) } else { None })
        .collect()
}

fn link(target: &Destination, parameter: &LinkParameter, upstream: &Upstream) -> (LinkKey, LinkSpec) {
    let (kind, source, spec): (_, _, fn(_) -> _) = match target {
        Destination::Exchange(_) => (Kind::ExchangeFederation, &upstream.exchange, LinkSpec::Exchange),
        Destination::Queue(_) => (Kind::QueueFederation, &upstream.queue, LinkSpec::Queue),
    };
    let name = target.name().to_owned();
    let source = source.as_deref().unwrap_or(target.name()).to_owned();
    let mark = digest(&[&parameter.id.to_string(), &name, &source]);
    let buffer = format!("{PREFIX}{} -> crossdock-{mark}", &source[..source.floor_char_boundary(200)]);
    let key = LinkKey {
        vhost: parameter.vhost.clone(),
        kind,
        name,
        upstream: Some((parameter.name.clone(), source.clone())),
    };
    (key, spec(Federation { upstream: upstream.clone(), source, buffer }))
}

impl Federation {
    pub(crate) fn is_made_by_a_link(name: &str) -> bool {
        name.starts_with(PREFIX)
    }
}
