//! Turns a queue's declaration into its [`QueueConfig`], and compares redeclarations.

use std::sync::Arc;

use super::arguments::{Arguments, Comparison, INTERVAL, interval, number_in};
use super::flow_settings;
use super::queue_keys::{Key, target_of};
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::PartitionId;
use crate::types::message::Value;
use crate::types::names;
use crate::types::queue_config::{DeadLetterRoute, Overflow, QueueConfig, QueueKind};
use crate::types::spec::QueueSpec;
use crate::types::time::LONGEST;
use crate::types::topic::MAX_PARTITIONS;
use crate::types::topic::{Flush, MESSAGE_GROUP};

const QUORUM_DELIVERY_LIMIT: u64 = 20;
const MAX_RETRY_DELAYS: usize = 1000;

const KINDS: [(&str, QueueKind); 3] =
    [("classic", QueueKind::Classic), ("quorum", QueueKind::Quorum), ("stream", QueueKind::Stream)];

pub(super) fn kind_of(spec: &QueueSpec) -> Result<QueueKind> {
    Ok(Arguments(&spec.arguments).choice("x-queue-type", &KINDS)?.unwrap_or_default())
}

pub(crate) fn check_queue_type(name: &str) -> Result<()> {
    let setting = "default_queue_type";
    Arguments(&[(setting.to_owned(), name.into())].into()).choice(setting, &KINDS).map(drop)
}

pub(crate) fn queue_type_name(kind: QueueKind) -> &'static str {
    KINDS.iter().find(|known| known.1 == kind).map_or("", |known| known.0)
}

impl QueueConfig {
    /// Whether publishers must find each message's id or order key for the queue.
    pub(super) fn reads_properties(&self) -> bool {
        self.dedup_window.is_some() || self.order_key.is_some()
    }
}

/// Validates a declaration and parses its arguments. The caller fills in the queue's id.
pub(super) fn resolve(spec: &QueueSpec, vhost: &Arc<str>) -> Result<QueueConfig> {
    let kind = kind_of(spec)?;
    check_kind(spec, kind)?;
    let arguments = Arguments(&spec.arguments);
    // Every queue keeps its backlog on disk, so both modes are the same.
    arguments.choice("x-queue-mode", &[("default", ()), ("lazy", ())])?;
    let overflows = [
        ("drop-head", Overflow::DropHead),
        ("reject-publish", Overflow::Reject),
        ("reject-publish-dlx", Overflow::RejectAndDeadLetter),
    ];
    let delivery_limit = match arguments.get("x-delivery-limit", "a whole number, or -1 for none", Value::as_int)? {
        Some(limit) => u64::try_from(limit).ok(),
        // With retry delays, the length of their list limits the attempts instead.
        None => (kind == QueueKind::Quorum && !spec.arguments.contains_key("x-retry-delays"))
            .then_some(QUORUM_DELIVERY_LIMIT),
    };
    let age = |name| arguments.get(name, INTERVAL, |value| interval(value.as_str()?));
    Ok(QueueConfig {
        queue_id: 0,
        vhost: vhost.clone(),
        name: spec.name.as_str().into(),
        kind,
        auto_delete: spec.auto_delete,
        exclusive: spec.exclusive,
        max_priority: arguments.number("x-max-priority", 0..=255)?.map(|max| max as u8),
        message_ttl: arguments.number("x-message-ttl", 0..=LONGEST)?,
        expires: arguments.number("x-expires", 1..=LONGEST)?,
        max_length: arguments.number("x-max-length", 0..=u64::MAX)?,
        max_bytes: arguments.number("x-max-length-bytes", 0..=u64::MAX)?,
        max_age: age("x-max-age")?.or(age("x-retention")?),
        flush: arguments.choice("x-flush", &Flush::NAMES)?.unwrap_or_default(),
        // A stored queue may have the argument from when it meant nothing.
        partitions: partitions(arguments).ok().flatten().filter(|_| kind == QueueKind::Stream),
        overflow: arguments.choice("x-overflow", &overflows)?.unwrap_or_default(),
        dead_letter: dead_letter_route(arguments)?,
        single_active_consumer: arguments.flag("x-single-active-consumer")?,
        delivery_limit,
        consumer_timeout: arguments.number("x-consumer-timeout", 1..=LONGEST)?,
        dedup_window: arguments.number("x-dedup-window", 0..=LONGEST)?.filter(|&window| window > 0),
        retry_delays: arguments.get("x-retry-delays", "a list of up to 1000 delays in milliseconds", retry_delays)?,
        order_key: match kind {
            QueueKind::Stream => Some(MESSAGE_GROUP.into()),
            _ => arguments.get("x-order-key", "a header's name", header_name)?,
        },
        flow: flow_settings::resolve(arguments).filter(|_| kind != QueueKind::Stream),
    })
}

fn check_kind(spec: &QueueSpec, kind: QueueKind) -> Result<()> {
    if kind != QueueKind::Classic && (!spec.durable || spec.exclusive || spec.auto_delete) {
        let problem =
            format!("a {} queue must be durable, and neither exclusive nor auto-delete", queue_type_name(kind));
        return Err(Error::invalid("x-queue-type", problem));
    }
    let was_unknown = |name: &str, key: &Key| name == names::PARTITIONS || flow_settings::is_flow_key(key.name);
    let mut settings = known_arguments(spec).filter(|&(name, key)| key.is_setting() && !was_unknown(name, key));
    settings.try_for_each(|(name, key)| check_fits(name, key, kind))
}

fn partitions(arguments: Arguments<'_>) -> Result<Option<PartitionId>> {
    Ok(arguments.number(names::PARTITIONS, 1..=MAX_PARTITIONS.into())?.map(|count| count as PartitionId))
}

/// Extra checks for a new queue. [`resolve`] omits them, because a stored queue may fail them.
pub(super) fn check_new(spec: &QueueSpec) -> Result<()> {
    let kind = kind_of(spec)?;
    for (name, key) in known_arguments(spec) {
        check_fits(name, key, kind)?;
        key.check_new_value(name, Arguments(&spec.arguments))?;
    }
    partitions(Arguments(&spec.arguments)).map(drop)
}

/// The part of [`check_new`] that concerns flow control. It is for imports too, or a limit would silently be none.
pub(crate) fn check_flow_arguments(spec: &QueueSpec) -> Result<()> {
    for (name, key) in known_arguments(spec).filter(|(_, key)| flow_settings::is_flow_key(key.name)) {
        check_fits(name, key, kind_of(spec)?)?;
        key.check_new_value(name, Arguments(&spec.arguments))?;
    }
    flow_settings::check_keys(&spec.arguments, "x-")
}

fn known_arguments(spec: &QueueSpec) -> impl Iterator<Item = (&str, &'static Key)> {
    spec.arguments.keys().filter_map(|name| Some((name.as_str(), Key::of_argument(name)?)))
}

fn check_fits(argument: &str, key: &Key, kind: QueueKind) -> Result<()> {
    if key.as_argument & target_of(kind) == 0 {
        return Err(Error::invalid(argument, format!("a {} queue does not take it", queue_type_name(kind))));
    }
    Ok(())
}

fn dead_letter_route(arguments: Arguments<'_>) -> Result<Option<DeadLetterRoute>> {
    let routing_key = arguments.name("x-dead-letter-routing-key")?.map(str::to_owned);
    let strategies = [("at-most-once", false), ("at-least-once", true)];
    let at_least_once = arguments.choice("x-dead-letter-strategy", &strategies)?.unwrap_or(false);
    match arguments.name("x-dead-letter-exchange")? {
        Some(exchange) => Ok(Some(DeadLetterRoute { exchange: exchange.to_owned(), routing_key, at_least_once })),
        None if routing_key.is_some() => {
            Err(Error::invalid("x-dead-letter-routing-key", "it needs x-dead-letter-exchange"))
        }
        None => Ok(None),
    }
}

fn retry_delays(value: &Value) -> Option<Vec<u64>> {
    let Value::List(delays) = value else { return None };
    (delays.len() <= MAX_RETRY_DELAYS).then(|| delays.iter().map(|delay| number_in(delay, &(0..=LONGEST))).collect())?
}

pub(super) fn header_name(value: &Value) -> Option<Arc<str>> {
    value.as_str().filter(|name| (1..=255).contains(&name.len())).map(Arc::from)
}

pub(super) fn check_equivalent(requested: &QueueSpec, current: &QueueSpec, resource: Resource) -> Result<()> {
    let comparison = Comparison(resource);
    if !current.exclusive {
        comparison.same_flag("durable", requested.durable, current.durable)?;
    }
    comparison.same_flag("auto_delete", requested.auto_delete, current.auto_delete)?;
    let kind = |spec| kind_of(spec).map(|kind| Value::from(queue_type_name(kind)));
    comparison.same("x-queue-type", Some(&kind(requested)?), Some(&kind(current)?))?;
    for (name, _) in known_arguments(requested).chain(known_arguments(current)).filter(|(_, key)| key.is_compared()) {
        let values = [requested, current].map(|spec| spec.arguments.get(name));
        if !flow_settings::is_same_rate(name, values) {
            comparison.same(name, values[0], values[1])?;
        }
    }
    Ok(())
}
