//! The consumer groups of topics.

use std::borrow::Cow;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::Response;
use crossdock_core::admin::{Definition, GroupSpec};
use crossdock_core::topics::{GroupReport, RetryPolicy, Start, TopicReport, dead_letter_topic};
use serde_json::json;

use super::{NO_CONTENT, created_if, topics};
use crate::body::{self, JsonObject};
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::impact;
use crate::inspect::query::reject_unknown_fields;
use crate::listing::{Fields, Row};

const POSITION_FIELDS: [&str; 3] = ["to", "offset", "time"];

pub(super) struct Group {
    vhost: Arc<str>,
    topic: Arc<str>,
    report: GroupReport,
}

impl Group {
    pub(super) fn all_of(topic: &TopicReport) -> Vec<Self> {
        let group = |report: &GroupReport| Self {
            vhost: topic.vhost.clone(),
            topic: topic.name.clone(),
            report: report.clone(),
        };
        topic.groups.iter().map(group).collect()
    }
}

impl Row for Group {
    fn name(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.report.name)
    }

    fn other_names(&self) -> Vec<&str> {
        vec![&self.topic]
    }

    fn write(&self, fields: &mut Fields<'_>) {
        let report = &self.report;
        let policy = self.report.policy.as_ref();
        fields.put("vhost", &*self.vhost);
        fields.put("topic", &*self.topic);
        fields.put("name", &report.name);
        fields.put("state", if report.is_paused { "paused" } else { "running" });
        fields.put("offset", report.offset);
        fields.put("lag", report.lag);
        fields.put("pending", report.pending);
        fields.put("unread", report.unread);
        fields.put("consumers", report.consumers);
        fields.put("filter", &report.filter);
        fields.put("default_retries", !report.has_own_policy);
        fields.put("max_attempts", policy.map(RetryPolicy::max_attempts));
        fields.put("retry_delays_ms", policy.map(RetryPolicy::delays_ms));
        fields.put("dead_letter_topic", policy.map(|_| dead_letter_topic(&report.name)));
    }
}

async fn find_all(caller: &Caller) -> Result<Vec<Group>> {
    Ok(topics::find_all(caller).await?.iter().flat_map(Group::all_of).collect())
}

pub(crate) async fn list(caller: Caller) -> Result<Response> {
    let all = find_all(&caller).await?;
    caller.list(|_| Ok(all)).await
}

pub(crate) async fn show(caller: Caller) -> Result<Response> {
    let topic = caller.segment("topic");
    let name = caller.segment("name");
    let found = find_all(&caller).await?.into_iter().find(|group| group.report.name == name);
    caller.show(&found.ok_or_else(|| missing(topic, name))?)
}

pub(super) fn missing(topic: &str, name: &str) -> ApiError {
    ApiError::not_found(format!("no group '{name}' of topic '{topic}'"))
}

pub(crate) fn in_path(caller: &Caller, topic: &TopicReport) -> Result<GroupReport> {
    let name = caller.segment("name");
    topic.groups.iter().find(|group| group.name == name).cloned().ok_or_else(|| missing(&topic.name, name))
}

pub(crate) fn required_start(body: &JsonObject) -> Result<Start> {
    reject_unknown_fields(body, &POSITION_FIELDS)?;
    parse_start(body)?.ok_or_else(no_position)
}

fn parse_start(body: &JsonObject) -> Result<Option<Start>> {
    Ok(Some(match (body.text("to")?, body.number("offset")?, body.number("time")?) {
        (None, None, None) => return Ok(None),
        (Some("first"), None, None) => Start::First,
        (Some("next"), None, None) => Start::Next,
        (None, Some(offset), None) => Start::Offset(offset),
        (None, None, Some(time)) => Start::Time(time),
        _ => return Err(no_position()),
    }))
}

fn no_position() -> ApiError {
    ApiError::bad_request("give one of 'offset', 'time' (milliseconds since the Unix epoch) and 'to' (first or next)")
}

fn delays(body: &JsonObject) -> Result<Option<Vec<u64>>> {
    let refusal = || ApiError::bad_request("'retry_delays_ms' must be a list of whole numbers");
    let Some(given) = body.0.get("retry_delays_ms").filter(|json| !json.is_null()) else { return Ok(None) };
    let delays = given.as_array().and_then(|all| all.iter().map(body::number).collect());
    delays.map(Some).ok_or_else(refusal)
}

/// Parses a group in a definitions file. What the entry leaves out of a retry policy is taken from `default`.
pub(crate) fn parse(vhost: &str, name: &str, body: &JsonObject, default: &RetryPolicy) -> Result<Definition> {
    let policy = match (body.number("max_attempts")?, delays(body)?) {
        (None, None) => None,
        (attempts, delays) => Some(with_overrides(default, attempts, delays)?),
    };
    let topic = body.required_text("topic")?.to_owned();
    Ok(Definition::Group(GroupSpec { vhost: vhost.to_owned(), topic, name: name.to_owned(), policy }))
}

pub(crate) fn write_spec(fields: &mut Fields<'_>, spec: &GroupSpec) {
    fields.put("topic", &spec.topic);
    fields.put("name", &spec.name);
    fields.put_some("max_attempts", spec.policy.as_ref().map(RetryPolicy::max_attempts));
    fields.put_some("retry_delays_ms", spec.policy.as_ref().map(RetryPolicy::delays_ms));
}

fn with_overrides(policy: &RetryPolicy, attempts: Option<u32>, delays: Option<Vec<u64>>) -> Result<RetryPolicy> {
    Ok(RetryPolicy::new(
        attempts.unwrap_or(policy.max_attempts()),
        delays.unwrap_or_else(|| policy.delays_ms().into()),
    )?)
}

pub(crate) async fn put(caller: Caller, body: JsonObject) -> Result<StatusCode> {
    reject_unknown_fields(
        &body,
        &[&POSITION_FIELDS[..], &["max_attempts", "retry_delays_ms", "default_retries"]].concat(),
    )?;
    let client = caller.client()?;
    let topic = caller.segment("topic");
    let name = caller.segment("name");
    let from_default = body.flag("default_retries")? == Some(true);
    let policy = match (body.number("max_attempts")?, delays(&body)?) {
        (None, None) => None,
        (attempts, delays) if from_default => {
            Some(with_overrides(&caller.broker.options().topics.retries, attempts, delays)?)
        }
        (attempts, delays) => {
            Some(with_overrides(&client.topics().retry_policy(topic, name).await?, attempts, delays)?)
        }
    };
    let start = parse_start(&body)?;
    if caller.condition.is_some() || from_default {
        let exists = !client.topics().report(topic, Some(name)).await?.groups.is_empty();
        super::queues::check_declaration(&caller, "group", name, exists)?;
        if exists {
            if policy.is_some() || from_default {
                client.topics().change_group(topic, name, policy).await?;
            }
            return Ok(NO_CONTENT);
        }
    }
    Ok(created_if(client.topics().configure_group(topic, name, start, policy).await?))
}

pub(crate) async fn reset(caller: Caller, body: JsonObject) -> Result<Response> {
    let start = required_start(&body)?;
    let client = caller.client()?;
    caller.require_as_shown(impact::topics::reset_group(&caller, &body)).await?;
    let offset = client.topics().reset_group(caller.segment("topic"), caller.segment("name"), start).await?;
    caller.show(&json!({ "offset": offset }))
}

pub(crate) async fn delete(caller: Caller) -> Result<StatusCode> {
    caller.require_as_shown(impact::topics::delete_group(&caller)).await?;
    caller.client()?.topics().delete_group(caller.segment("topic"), caller.segment("name")).await?;
    Ok(NO_CONTENT)
}
