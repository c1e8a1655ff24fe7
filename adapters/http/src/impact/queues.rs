//! What changes to queues and exchanges would do.

use std::time::Duration;

use crossdock_core::admin::{Admin, LinkEndpoint, LinkKind, QueueReport};
use crossdock_core::{Destination, Value};

use super::Impact;
use super::words::{named, some, time};
use crate::api::queues;
use crate::body::JsonObject;
use crate::caller::Caller;
use crate::condition::{ABSENT, identity_of};
use crate::error::{ApiError, Result};

/// The queue as its leader has it now, and an impact that is about it.
pub(super) async fn look(caller: &Caller, kind: &'static str, name: &str) -> Result<(QueueReport, Impact)> {
    let vhost = caller.vhost()?;
    let is_current = caller.admin.refresh_reports(vhost, Some(name)).await?;
    let queue = caller.admin.queue(vhost, name)?;
    let mut impact = Impact::new(kind, name, Some(vhost), identity_of(queue.id));
    if !is_current {
        impact.counts_are_old();
    }
    Ok((queue, impact))
}

pub(crate) async fn purge(caller: &Caller) -> Result<Impact> {
    let (queue, mut impact) = look(caller, "queue", caller.segment("name")).await?;
    let load = &queue.load.now;
    if queue.kind == "stream" {
        return Err(ApiError::bad_request(format!("{} is a stream, which cannot be purged", impact.subject())));
    }
    impact.needs = Some(("read", Destination::Queue(queue.spec.name.clone())));
    impact.cost(queue.arrivals, load.ready);
    impact.figure(format!("It deletes {}. None is dead-lettered.", some(load.ready, "message")));
    if load.unacked > 0 {
        impact.figure(format!("It leaves {} that consumers hold.", some(load.unacked, "message")));
    }
    Ok(impact)
}

pub(crate) async fn delete(caller: &Caller) -> Result<Impact> {
    delete_as(caller, "queue", caller.segment("name")).await
}

pub(super) async fn delete_as(caller: &Caller, kind: &'static str, name: &str) -> Result<Impact> {
    let (queue, mut impact) = look(caller, kind, name).await?;
    let vhost = &*queue.vhost;
    let load = &queue.load.now;
    for (flag, count, noun) in
        [("if-empty", load.messages(), "message"), ("if-unused", queue.consumers as u64, "consumer")]
    {
        if count > 0 && caller.query_flag(flag)? {
            return Err(ApiError::bad_request(format!("{} has {}", impact.subject(), some(count, noun))));
        }
    }
    impact.needs = Some(("configure", Destination::Queue(name.to_owned())));
    impact.cost(queue.arrivals, load.messages());
    let messages = if queue.kind == "stream" { load.in_streams } else { load.messages() };
    impact.figure(format!("It deletes {}. None is dead-lettered.", some(messages, "message")));
    if queue.kind == "stream"
        && queue.replicas.as_ref().is_none_or(|replicas| replicas.leader.is_some())
        && let Ok(topic) = caller.admin.topic(vhost, name).await
    {
        // A stream's readers come and go, and what they hold is still in it.
        impact.cost(0, u32::MAX.into());
        for (count, noun) in [(topic.delayed, "delayed message"), (topic.half, "uncommitted message")] {
            if count > 0 {
                impact.figure(format!("It also deletes {}.", some(count, noun)));
            }
        }
        if let Some(groups) = named(topic.groups.iter().map(|group| &group.name), "group") {
            impact.effect(format!("It deletes {groups}."));
        }
    }
    if queue.consumers > 0 {
        impact.effect(format!("It cancels {}.", some(queue.consumers, "consumer")));
    }
    let target = Destination::Queue(name.to_owned());
    let bindings = caller.admin.bindings_to(vhost, &target)?;
    if let Some(sources) = named(bindings.iter().map(|binding| &binding.source), "exchange") {
        impact.effect(format!("It is unbound from {sources}."));
    }
    let sends_here = |(exchange, key): &(String, Option<String>)| match exchange.as_str() {
        "" => key.as_deref() == Some(name),
        exchange => bindings.iter().any(|binding| binding.source == exchange),
    };
    let senders = dead_lettering(caller, vhost, |other, route| other != name && sends_here(route)).await?;
    if let Some(senders) = senders {
        impact.effect(format!("It takes the dead letters of {senders}, which may then be dropped."));
    }
    add_links(caller, &mut impact, &target).await;
    Ok(impact)
}

pub(crate) async fn delete_exchange(caller: &Caller) -> Result<Impact> {
    let (vhost, name) = (caller.vhost()?, caller.exchange("name"));
    let is_delayed = caller.admin.exchange(vhost, name)?.delayed.is_some();
    let is_current = !is_delayed || caller.admin.refresh_reports(vhost, None).await?;
    let exchange = caller.admin.exchange(vhost, name)?;
    let mut impact = Impact::new("exchange", name, Some(vhost), !ABSENT);
    if crate::api::exchanges::is_built_in(name) {
        return Err(ApiError::bad_request(format!("{} is built in, and cannot be deleted", impact.subject())));
    }
    impact.needs = Some(("configure", Destination::Exchange(name.to_owned())));
    impact.depend_on(&(&exchange.spec.kind, exchange.spec.durable, exchange.spec.internal));
    if !is_current {
        impact.counts_are_old();
    }
    if let Some(delayed) = exchange.delayed {
        impact.cost(0, delayed);
        impact.figure(format!("It deletes {}.", some(delayed, "delayed message")));
    }
    let target = Destination::Exchange(name.to_owned());
    let outgoing = caller.admin.bindings_from(vhost, name)?;
    impact.effect(match named(outgoing.iter().map(|binding| binding.destination.name()), "destination") {
        Some(destinations) => format!("It no longer routes to {destinations}."),
        None => "Nothing is bound to it.".into(),
    });
    let incoming = caller.admin.bindings_to(vhost, &target)?;
    if let Some(sources) = named(incoming.iter().map(|binding| &binding.source), "exchange") {
        impact.effect(format!("It is unbound from {sources}."));
    }
    if let Some(senders) = dead_lettering(caller, vhost, |_, (exchange, _)| exchange == name).await? {
        impact.effect(format!("It is the dead-letter exchange of {senders}, whose dead letters are then dropped."));
    }
    let in_vhost = vhost.to_owned();
    let mut users = caller.read_blocking(move |admin| admin.exchanges(&in_vhost)).await?;
    users.retain(|other| other.alternate.as_deref() == Some(name));
    if let Some(users) = named(users.iter().map(|other| &other.spec.name), "exchange") {
        impact.effect(format!("It is the alternate exchange of {users}, whose unroutable messages are then dropped."));
    }
    add_links(caller, &mut impact, &target).await;
    Ok(impact)
}

/// Names the queues whose dead-letter route is `wanted`.
async fn dead_lettering(
    caller: &Caller,
    vhost: &str,
    wanted: impl Fn(&str, &(String, Option<String>)) -> bool,
) -> Result<Option<String>> {
    let vhost = vhost.to_owned();
    let mut queues = caller.read_blocking(move |admin| admin.queues(&vhost)).await?;
    queues.retain(|queue| queue.dead_letter.as_ref().is_some_and(|route| wanted(&queue.spec.name, route)));
    Ok(named(queues.iter().map(|queue| &queue.spec.name), "queue"))
}

async fn add_links(caller: &Caller, impact: &mut Impact, target: &Destination) {
    let is_target = |end: &LinkEndpoint| {
        let name = if let Destination::Queue(_) = target { &end.queue } else { &end.exchange };
        // A URI without a host is this broker.
        let is_local = end.uri.split_once("://").is_none_or(|(_, rest)| rest.is_empty() || rest.starts_with('/'));
        is_local && name.as_deref() == Some(target.name())
    };
    let mut links = caller.admin.links().await.found;
    links.retain(|(_, link)| {
        link.vhost == caller.segment("vhost") && (is_target(&link.source) || is_target(&link.destination))
    });
    let declares =
        matches!(target, Destination::Queue(_)) && links.iter().any(|(_, link)| link.kind == LinkKind::Shovel);
    let remark = if declares { " A shovel may declare it again." } else { "" };
    match named(links.iter().map(|(_, link)| &link.name), "link") {
        Some(links) if caller.may_see_links() => impact.effect(format!("It is used by {links}.{remark}")),
        Some(_) => impact.effect(format!("It is used by a link.{remark}")),
        None => {}
    }
}

/// Why the dead letters that take this route reach no queue, if that is certain.
pub(crate) fn dead_letter_problem(admin: &Admin, vhost: &str, exchange: &str, key: Option<&str>) -> Option<String> {
    match (admin.exchange(vhost, exchange), key) {
        (Err(_), _) => Some(format!("there is no exchange '{exchange}'")),
        (Ok(_), Some(queue)) if exchange.is_empty() => {
            admin.queue(vhost, queue).is_err().then(|| format!("there is no queue '{queue}'"))
        }
        (Ok(found), _) => {
            let is_dead_end = !exchange.is_empty() && found.alternate.is_none() && !admin.has_bindings(vhost, exchange);
            is_dead_end.then(|| format!("nothing is bound to the exchange '{exchange}'"))
        }
    }
}

pub(crate) async fn declare(caller: &Caller, body: &JsonObject) -> Result<Impact> {
    let (vhost, name) = (caller.vhost()?, caller.segment("name"));
    let identity = caller.admin.queue(vhost, name).map_or(ABSENT, |queue| identity_of(queue.id));
    let mut impact = Impact::new("queue", name, Some(vhost), identity);
    let arguments = queues::parse(name, body, false)?.arguments;
    let text = |name| arguments.get(name).and_then(Value::as_str);
    let key = text("x-dead-letter-routing-key");
    if let Some(exchange) = text("x-dead-letter-exchange").filter(|exchange| (*exchange, key) != ("", Some(name)))
        && let Some(problem) = dead_letter_problem(&caller.admin, vhost, exchange, key)
    {
        impact.figure(format!("Its dead letters would reach no queue, because {problem}."));
    }
    Ok(impact)
}

/// Only what the target would do with the messages. `messages/count` counts them.
pub(crate) async fn move_messages(caller: &Caller, body: &JsonObject) -> Result<Impact> {
    let source = caller.admin.queue(caller.vhost()?, caller.segment("name"))?;
    let name = body.required_text("to_queue")?;
    let (target, mut impact) = look(caller, "queue", name).await?;
    if impact.bounds.is_none() {
        return Err(ApiError::unavailable(format!("{} has no leader within reach", impact.subject())));
    }
    if source.spec.durable && (!target.spec.durable || target.spec.exclusive) {
        impact.effect(format!("'{name}' is transient: a restart deletes the messages, even persistent ones."));
    }
    if target.spec.auto_delete || target.spec.exclusive {
        impact.effect(format!("'{name}' is deleted, with its messages, when its clients go."));
    }
    if let Some(ttl) = target.message_ttl {
        impact.destroys = target.dead_letter.is_none();
        let fate = if impact.destroys { "dropped" } else { "dead-lettered" };
        impact.effect(format!(
            "Messages expire in '{name}' after {}, and are then {fate}.",
            time(Duration::from_millis(ttl))
        ));
    }
    if let Some(max) = target.max_length {
        let room = some(max.saturating_sub(target.load.now.ready - target.load.now.retrying), "more message");
        impact.figure(format!("'{name}' has room for {room}. What does not fit stays where it is."));
    }
    Ok(impact)
}
