//! Starting, reading and stopping traces.

use std::borrow::Cow;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::Response;
use crossdock_core::Properties;
use crossdock_core::inspect::{Scope, Trace, TraceEvent, TraceRecord};

use super::{browse, query};
use crate::body::JsonObject;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::listing::{Fields, Row};

const DEFAULT_SECONDS: u64 = 600;
const DEFAULT_TRUNCATE: usize = 128;
const DEFAULT_LIMIT: usize = 1000;

impl Row for Trace {
    fn name(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.name)
    }

    fn write(&self, fields: &mut Fields<'_>) {
        let (queue, pattern) = match &self.scope {
            Scope::Queue(name) => (Some(name), None),
            Scope::Pattern(pattern) => (None, Some(pattern)),
        };
        fields.put("vhost", &*self.vhost);
        fields.put("name", &self.name);
        fields.put("user", &self.user);
        fields.put("queue", queue);
        fields.put("pattern", pattern);
        fields.put("truncate", self.truncate);
        fields.put("started_at", self.started_at);
        fields.put("ends_at", self.ends_at);
    }
}

pub(super) async fn list(caller: Caller) -> Result<Response> {
    caller.list(|caller| caller.collect_from_vhosts(|vhost| caller.admin.traces(vhost))).await
}

fn find(caller: &Caller) -> Result<Option<Trace>> {
    Ok(caller.admin.traces(caller.vhost()?)?.into_iter().find(|trace| trace.name == caller.segment("name")))
}

pub(super) async fn show(caller: Caller) -> Result<Response> {
    caller.show(&find(&caller)?.ok_or_else(|| ApiError::not_found("there is no such trace"))?)
}

/// Only an administrator ends another user's trace.
fn require_owner(caller: &Caller) -> Result<()> {
    if find(caller)?.is_none_or(|trace| trace.user == caller.user()) { Ok(()) } else { caller.require_administrator() }
}

pub(super) async fn start(caller: Caller, body: JsonObject) -> Result<StatusCode> {
    let client = caller.client()?;
    require_owner(&caller)?;
    query::reject_unknown_fields(&body, &["queue", "pattern", "seconds", "truncate"])?;
    let scope = match (body.text("queue")?, body.text("pattern")?) {
        (Some(queue), None) => Scope::Queue(queue.into()),
        (None, Some(pattern)) => Scope::Pattern(pattern.into()),
        _ => return Err(ApiError::bad_request("give either 'queue' or 'pattern'")),
    };
    let idle = Duration::from_secs(body.number("seconds")?.unwrap_or(DEFAULT_SECONDS));
    let truncate = body.number("truncate")?.unwrap_or(DEFAULT_TRUNCATE);
    let (Scope::Queue(queues) | Scope::Pattern(queues)) = scope.clone();
    let is_new = client.traces().start(caller.segment("name"), scope, truncate, idle).await?;
    caller.audit_log().log_change("trace started", caller.optional_segment("name"), format_args!("of '{queues}'"));
    Ok(if is_new { StatusCode::CREATED } else { StatusCode::NO_CONTENT })
}

pub(super) async fn stop(caller: Caller) -> Result<StatusCode> {
    let client = caller.client()?;
    require_owner(&caller)?;
    client.traces().stop(caller.segment("name")).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn events(caller: Caller) -> Result<Response> {
    let client = caller.client()?;
    let parameters = query::parameters(&caller);
    query::reject_unknown_fields(&parameters, &["after", "limit", "columns"])?;
    let limit = parameters.number("limit")?.unwrap_or(DEFAULT_LIMIT);
    let read = client.traces().read(caller.segment("name"), parameters.text("after")?, limit).await?;
    let write = move |caller: &Caller| {
        let decode = |record: &TraceRecord| record.message.as_ref().map(|message| caller.broker.properties(message));
        let events: Vec<_> =
            read.steps.into_iter().map(|record| EventRow { properties: decode(&record), record }).collect();
        caller.object(|fields| {
            fields.put_rows("events", &events);
            fields.put("next", &read.next);
            fields.put("missed", read.missed);
        })
    };
    caller.run_blocking(write).await
}

struct EventRow {
    record: TraceRecord,
    properties: Option<Properties>,
}

impl Row for EventRow {
    fn name(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.record.queue)
    }

    fn write(&self, fields: &mut Fields<'_>) {
        let (event, detail) = describe(&self.record.what);
        fields.put("time", self.record.time);
        fields.put("queue", &*self.record.queue);
        fields.put("position", self.record.position.map(|position| position.to_string()));
        fields.put("group", &self.record.group);
        fields.put("event", event);
        fields.put("detail", Some(detail).filter(|detail| !detail.is_empty()));
        if let Some((message, properties)) = self.record.message.as_ref().zip(self.properties.as_ref()) {
            fields.put("message_id", &properties.message_id);
            browse::write_message(fields, message, properties, self.record.body_len);
        }
    }
}

fn describe(what: &TraceEvent) -> (&'static str, String) {
    match what {
        TraceEvent::Published => ("published", String::new()),
        TraceEvent::Refused => ("refused", "the queue is full".into()),
        TraceEvent::Duplicate => ("duplicate", "the queue has seen its message id".into()),
        TraceEvent::Delivered { consumer, redelivered } => {
            let again = if *redelivered { "again, " } else { "" };
            let to = if consumer.is_empty() { "to a client".into() } else { format!("to consumer '{consumer}'") };
            ("delivered", format!("{again}{to}"))
        }
        TraceEvent::Acked { automatically } => ("acked", if *automatically { "on delivery" } else { "" }.into()),
        TraceEvent::Requeued { asked: true } => ("requeued", "by its consumer".into()),
        TraceEvent::Requeued { asked: false } => ("requeued", "its consumer went away or timed out".into()),
        TraceEvent::Retrying { delay } => ("retrying", format!("in {delay} ms")),
        TraceEvent::Discarded { reason, exchange } => {
            let (event, why) = match reason.as_str() {
                "rejected" => ("rejected", ""),
                "expired" => ("expired", ""),
                "maxlen" => ("dropped", "the queue is full; "),
                _ => ("dropped", "it has failed too often; "),
            };
            let destination = match exchange.as_deref() {
                None => "there is no dead-letter exchange".into(),
                Some("") => "it goes to the default exchange".into(),
                Some(name) => format!("it goes to exchange '{name}'"),
            };
            (event, format!("{why}{destination}"))
        }
        TraceEvent::GivenUp { reason, topic } => {
            let (event, why) = match reason.as_str() {
                "rejected" => ("rejected", ""),
                "undecided" => ("given_up", "no check has decided its transaction; "),
                _ => ("given_up", "it has failed too often; "),
            };
            (event, format!("{why}it goes to topic '{topic}'"))
        }
        TraceEvent::Due => ("due", "its delivery time has come".into()),
        TraceEvent::DeadLettered { arrived: true } => ("dead_lettered", String::new()),
        TraceEvent::DeadLettered { arrived: false } => ("dropped", "no queue took the dead letter".into()),
        TraceEvent::Removed => ("removed", "deleted or moved by an operator".into()),
        TraceEvent::Purged { messages } => ("purged", format!("{messages} messages")),
    }
}
