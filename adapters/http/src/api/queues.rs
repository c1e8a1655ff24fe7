//! Listing, declaring, purging and deleting queues.

use std::borrow::Cow;

use axum::http::StatusCode;
use axum::response::Response;
use crossdock_core::admin::{Load, QueueReport};
use crossdock_core::{DeleteIf, HeldBy, QueueSpec, QueueStats};
use futures_util::future::join;
use serde_json::json;

use super::history::Charts;
use super::{NO_CONTENT, connections, created_if, stats};
use crate::body::JsonObject;
use crate::caller::Caller;
use crate::condition::{ABSENT, Condition, changed, exists_already};
use crate::error::{ApiError, Result};
use crate::impact::{self, queues::dead_letter_problem};
use crate::json::AsJson;
use crate::listing::{Fields, Row};

pub(crate) fn parse(name: &str, body: &JsonObject, durable_by_default: bool) -> Result<QueueSpec> {
    let mut spec = QueueSpec::new(name);
    spec.durable = body.flag("durable")?.unwrap_or(durable_by_default);
    spec.auto_delete = body.flag("auto_delete")?.unwrap_or(false);
    spec.arguments = body.settings("arguments")?;
    if let Some(kind) = body.text("type")?.filter(|kind| !matches!(*kind, "" | "classic")) {
        spec.arguments.entry("x-queue-type".into()).or_insert(kind.into());
    }
    Ok(spec)
}

pub(crate) fn write_spec(fields: &mut Fields<'_>, queue: &QueueReport) {
    fields.put("name", &queue.spec.name);
    fields.put("durable", queue.spec.durable);
    fields.put("auto_delete", queue.spec.auto_delete);
    fields.put("type", queue.kind);
}

impl Row for QueueReport {
    fn name(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.spec.name)
    }

    fn write(&self, fields: &mut Fields<'_>) {
        write_report(fields, self, &Charts::default());
    }
}

pub(super) fn state(queue: &QueueReport) -> &'static str {
    let available = if queue.flow.is_paused() { "paused" } else { "running" };
    match &queue.replicas {
        _ if queue.fault.is_some() => "stopped",
        Some(replicas) if replicas.members.is_empty() => available,
        Some(replicas) => match replicas.online.len() + replicas.behind.len() {
            0 if replicas.leader.is_none() => "down",
            answering if 2 * answering <= replicas.members.len() => "minority",
            _ => available,
        },
        None => available,
    }
}

/// Whether the queue's messages move, and if not why.
fn activity(queue: &QueueReport) -> &'static str {
    let (trend, load) = (&queue.load, &queue.load.now);
    let acks = trend.rate(|load| load.counters.acked);
    match state(queue) {
        "running" if queue.replicas.as_ref().is_some_and(|it| it.online.len() < it.members.len()) => "degraded",
        "running" if load.retrying > 0 && load.retrying == load.messages() => "retrying",
        "running" if trend.rate(|load| load.counters.redelivered) > 0.0 && acks <= 0.0 && load.messages() > 0 => {
            "redelivering"
        }
        "running" if matches!(queue.flow.held_by, Some(HeldBy::RateLimit | HeldBy::RateLimitPerKey)) => "limited",
        "running" if trend.rate(stats::deliveries) > 0.0 || acks > 0.0 => "flowing",
        "running" if load.messages() == 0 || queue.kind == "stream" => "idle",
        "running" if load.messages() == load.dead_letters => "dead-lettering",
        "running" if queue.consumers == 0 && load.unacked == 0 => "unread",
        "running" => "stalled",
        other => other,
    }
}

fn write_report(fields: &mut Fields<'_>, queue: &QueueReport, charts: &Charts) {
    write_spec(fields, queue);
    fields.put("vhost", &*queue.vhost);
    fields.put("arguments", AsJson(&queue.spec.arguments));
    fields.put("exclusive", queue.spec.exclusive);
    super::cluster::write_replicas(fields, queue.replicas.as_ref());
    fields.put("state", state(queue));
    fields.put("activity", activity(queue));
    super::flow::write_report(fields, queue);
    fields.put_some("fault", queue.fault.as_ref());
    fields.put("messages_damaged", queue.damaged);
    fields.put("policy", queue.policy.as_ref().map(|policy| &policy.name));
    fields.put("operator_policy", queue.operator_policy.as_ref().map(|policy| &policy.name));
    fields.put("effective_policy_definition", AsJson(&queue.effective_policy()));
    if let Some((exchange, key)) = &queue.dead_letter {
        fields.put("dead_letter_exchange", exchange);
        fields.put("dead_letter_routing_key", key);
    }
    match queue.delivery_limit {
        None if queue.kind == "quorum" => fields.put("delivery_limit", "unlimited"),
        limit => fields.put_some("delivery_limit", limit),
    }
    fields.put("consumers", queue.consumers);
    fields.put("oldest_message_at", queue.oldest);
    stats::put_depths(fields, &queue.load, charts);
    if queue.kind == "stream" {
        stats::put_lag(fields, &queue.load, charts);
    }
    fields.put("message_bytes", queue.ready_bytes + queue.unacked_bytes);
    fields.put("message_bytes_ready", queue.ready_bytes);
    fields.put("message_bytes_unacknowledged", queue.unacked_bytes);
    stats::put_message_stats(fields, &queue.load, charts);
}

pub(crate) fn find_all(caller: &Caller) -> Result<Vec<QueueReport>> {
    let mut queues = caller.collect_from_vhosts(|vhost| caller.admin.queues(vhost))?;
    queues.sort_by_cached_key(|queue| (queue.vhost.clone(), queue.spec.name.clone()));
    Ok(queues)
}

pub(crate) async fn list(caller: Caller) -> Result<Response> {
    let without_streams = caller.query_flag("without_streams")?;
    let find = move |caller: &Caller| {
        Ok(find_all(caller)?.into_iter().filter(|queue| !(without_streams && queue.kind == "stream")).collect())
    };
    caller.list(find).await
}

pub(crate) async fn show(caller: Caller) -> Result<Response> {
    let find = |caller: &Caller| {
        let vhost = caller.vhost()?;
        let name = caller.segment("name");
        Ok((caller.admin.queue(vhost, name)?, caller.admin.consumers(vhost, Some(name))?))
    };
    let job = caller.begin_job().await?;
    let (queue, consumers) = job.blocking(find).await?;
    let owners = job.admin.connections_of(queue.owner.into_iter().collect());
    let (consumers, owners) = join(connections::with_channels(&job, consumers), owners).await;
    let owner = owners.into_values().next();
    let show = move |caller: &Caller| {
        let charts = Charts::of_queue(caller, &queue.vhost, &queue.spec.name)?;
        let route = queue.dead_letter.as_ref();
        let problem = route.and_then(|(to, key)| dead_letter_problem(&caller.admin, &queue.vhost, to, key.as_deref()));
        caller.object(|fields| {
            write_report(fields, &queue, &charts);
            fields.put_some("dead_letter_problem", problem);
            fields.put_rows("consumer_details", &consumers);
            if let Some(owner) = &owner {
                fields.put_object("owner_pid_details", |fields| connections::write_reference(fields, owner));
            }
        })
    };
    job.blocking(show).await
}

pub(crate) async fn declare(caller: Caller, body: JsonObject) -> Result<StatusCode> {
    let mut client = caller.client()?;
    let spec = parse(&client.queue_name(caller.segment("name")), &body, false)?;
    check_declaration(&caller, "queue", &spec.name, caller.admin.queue(client.vhost(), &spec.name).is_ok())?;
    Ok(created_if(client.declare_queue(spec).await?.created))
}

/// A declaration changes nothing that exists, so its condition only says whether the name is to be new.
pub(super) fn check_declaration(caller: &Caller, kind: &str, name: &str, exists: bool) -> Result<()> {
    let subject = format!("{kind} '{name}' in vhost '{}'", caller.segment("vhost"));
    let wants_new = match caller.condition {
        None => return Ok(()),
        Some(Condition::Absent) => true,
        Some(Condition::Exists) => false,
        Some(Condition::Unchanged(version)) => version.identity == ABSENT,
    };
    match (wants_new, exists) {
        (true, true) => Err(exists_already(subject)),
        (false, false) => Err(changed(subject)),
        _ => Ok(()),
    }
}

pub(crate) async fn delete(caller: Caller) -> Result<Response> {
    let mut client = caller.client()?;
    let name = &client.queue_name(caller.segment("name"));
    let only_if = DeleteIf { unused: caller.query_flag("if-unused")?, empty: caller.query_flag("if-empty")? };
    caller.admin.queue(client.vhost(), name)?;
    caller.require_as_shown(impact::queues::delete(&caller)).await?;
    let last = client.delete_queue_as_seen(name, only_if, caller.seen()).await?;
    Ok(caller.done(NO_CONTENT, || json!({ "messages": deleted_with(&last) })))
}

/// What a stream's readers hold is still in it, so it counts once.
pub(super) fn deleted_with(last: &QueueStats) -> u64 {
    if last.in_stream > 0 { last.in_stream } else { Load::from(last).messages() }
}

pub(crate) async fn purge(caller: Caller) -> Result<Response> {
    let mut client = caller.client()?;
    caller.require_as_shown(impact::queues::purge(&caller)).await?;
    let purged = client.purge_as_seen(caller.segment("name"), caller.seen()).await?;
    Ok(caller.done(NO_CONTENT, || json!({ "messages": purged })))
}

pub(crate) async fn apply_action(caller: Caller, body: JsonObject) -> Result<Response> {
    match body.required_text("action")? {
        "purge" => purge(caller).await,
        _ => Err(ApiError::bad_request("'action' must be purge")),
    }
}
