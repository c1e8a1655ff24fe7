//! Topics, and finding their messages.

use std::borrow::Cow;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::Response;
use crossdock_core::topics::PartitionReport;
use crossdock_core::topics::{Flush, Labels, Query, Start, Stored, TopicReport, TopicSpec};
use crossdock_core::{DeleteIf, Properties};
use serde_json::json;

use super::connections::describe_client;
use super::groups::Group;
use super::{NO_CONTENT, created_if, properties};
use crate::body::JsonObject;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::impact;
use crate::inspect::query::reject_unknown_fields;
use crate::json::held_in;
use crate::listing::{Fields, Row};

const DEFAULT_LIMIT: u64 = 32;
const MAX_LIMIT: u64 = 1000;

impl Row for TopicReport {
    fn name(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.name)
    }

    fn write(&self, fields: &mut Fields<'_>) {
        fields.put("vhost", &*self.vhost);
        fields.put("name", &*self.name);
        fields.put("state", if self.is_paused { "paused" } else { "running" });
        fields.put("messages", self.next_offset - self.first_offset);
        fields.put("bytes", self.bytes);
        fields.put("first_offset", self.first_offset);
        fields.put("next_offset", self.next_offset);
        fields.put("delayed", self.delayed);
        fields.put("half", self.half);
        fields.put("retention_ms", self.retention.map(|retention| retention.as_millis()));
        fields.put("max_bytes", self.max_bytes);
        fields.put("flush", self.flush.name());
        fields.put("partitions", self.partitions);
        fields.put("partitioned", self.is_partitioned);
        fields.put_rows("groups", &Group::all_of(self));
    }
}

/// The topic in the path. If the path has none, every topic that the caller may see.
pub(super) async fn find_all(caller: &Caller) -> Result<Vec<TopicReport>> {
    if let Some(topic) = caller.optional_segment("topic") {
        return Ok(vec![caller.admin.topic(caller.vhost()?, topic).await?]);
    }
    let mut all = Vec::new();
    for vhost in caller.vhosts()? {
        all.extend(caller.admin.topics(&vhost).await.unwrap_or_default());
    }
    Ok(all)
}

pub(crate) async fn list(caller: Caller) -> Result<Response> {
    let all = find_all(&caller).await?;
    caller.list(|_| Ok(all)).await
}

pub(crate) async fn show(caller: Caller) -> Result<Response> {
    caller.show(&caller.admin.topic(caller.vhost()?, caller.segment("topic")).await?)
}

/// A number, or `unlimited` for the highest one.
fn limit(body: &JsonObject, name: &str) -> Result<Option<u64>> {
    if body.0.get(name).is_some_and(|given| given == "unlimited") { Ok(Some(u64::MAX)) } else { body.number(name) }
}

pub(crate) fn parse(body: &JsonObject) -> Result<TopicSpec> {
    reject_unknown_fields(body, &["retention_ms", "max_bytes", "flush", "partitions"])?;
    let flush = |name| Flush::NAMES.iter().find(|known| known.0 == name).map(|known| known.1);
    let flush = body
        .text("flush")?
        .map(|name| flush(name).ok_or_else(|| ApiError::bad_request("'flush' must be sync or background")));
    let mut spec = TopicSpec::default();
    let retention = limit(body, "retention_ms")?;
    spec.retention = retention.map(|ms| if ms == u64::MAX { Duration::MAX } else { Duration::from_millis(ms) });
    spec.max_bytes = limit(body, "max_bytes")?;
    spec.flush = flush.transpose()?;
    spec.partitions = body.number::<u64>("partitions")?.map(|count| count.try_into().unwrap_or(u16::MAX));
    Ok(spec)
}

pub(crate) async fn declare(caller: Caller, body: JsonObject) -> Result<StatusCode> {
    let spec = parse(&body)?;
    let mut client = caller.client()?;
    caller.require_as_shown(impact::topics::change(&caller, &body)).await?;
    Ok(created_if(client.declare_topic(caller.segment("topic"), spec).await?))
}

/// With the parameter `group`, it says where that group stands in each, and who reads it for the group.
pub(crate) async fn partitions(caller: Caller) -> Result<Response> {
    let (topic, group) = (caller.segment("topic"), caller.query("group"));
    let client = caller.client()?;
    if let Some(group) = group
        && client.topics().report(topic, Some(group)).await?.groups.is_empty()
    {
        return Err(super::groups::missing(topic, group));
    }
    let reports = client.topics().partitions(topic, group).await?;
    let owners = caller.admin.connections_of(reports.iter().filter_map(|report| report.owner).collect()).await;
    let describe = |(partition, report): (usize, &PartitionReport)| {
        json!({
            "partition": partition,
            "first_offset": report.offsets.start,
            "next_offset": report.offsets.end,
            "last_arrived_at": report.last_arrival,
            "committed": report.committed,
            "lag": report.committed.map(|offset| report.offsets.end.saturating_sub(offset.max(report.offsets.start))),
            "owner": describe_client(&caller, report.owner.and_then(|client| owners.get(&client))),
        })
    };
    let rows: Vec<_> = reports.iter().enumerate().map(describe).collect();
    caller.list(|_| Ok(rows)).await
}

pub(crate) async fn delete(caller: Caller) -> Result<Response> {
    let mut client = caller.client()?;
    let name = caller.segment("topic");
    caller.admin.topic(client.vhost(), name).await?;
    caller.require_as_shown(impact::topics::delete(&caller)).await?;
    let last = client.delete_queue_as_seen(name, DeleteIf::default(), caller.seen()).await?;
    Ok(caller.done(NO_CONTENT, || json!({ "messages": super::queues::deleted_with(&last) })))
}

struct MessageRow {
    stored: Stored,
    properties: Properties,
    truncate: usize,
}

impl Row for MessageRow {
    fn name(&self) -> Cow<'_, str> {
        self.properties.message_id.as_deref().unwrap_or_default().into()
    }

    fn write(&self, fields: &mut Fields<'_>) {
        let parts = self.stored.message.parts();
        let mut rest = self.properties.clone();
        let labels = Labels::detach(&mut rest);
        fields.put("offset", self.stored.offset);
        fields.put("arrived_at", self.stored.arrived_at);
        fields.put("message_id", self.name());
        fields.put("tag", labels.tag);
        fields.put("keys", labels.keys);
        fields.put("message_group", labels.message_group);
        fields.put("deliver_at", labels.deliver_at);
        fields.put_object("properties", |fields| properties::write(fields, &rest, &parts));
        properties::write_payload(fields, &parts.body[..parts.body.len().min(self.truncate)], parts.body.len(), false);
        let origin =
            self.stored.origin().map(|from| json!({ "topic": from.topic, "group": from.group, "offset": from.offset }));
        fields.put("dead_letter", origin);
    }
}

fn number(name: &str, text: Option<&str>) -> Result<Option<u64>> {
    text.map(|text| text.parse().map_err(|_| ApiError::bad_request(format!("'{name}' must be a whole number"))))
        .transpose()
}

pub(crate) async fn find(caller: Caller) -> Result<Response> {
    let [since, offset, before, limit, truncate] =
        ["since", "offset", "before", "limit", "truncate"].map(|name| number(name, caller.query(name)));
    let query = match (caller.query("id"), caller.query("key"), since?, offset?, before?) {
        (Some(id), None, None, None, before) => Query::Id { id: id.to_owned(), before },
        (None, Some(key), None, None, before) => Query::Key { key: key.to_owned(), before },
        (None, None, Some(time), None, None) => Query::From(Start::Time(time)),
        (None, None, None, Some(offset), None) => Query::From(Start::Offset(offset)),
        _ => {
            return Err(ApiError::bad_request(
                "give one of 'id', 'key', 'since' and 'offset'; 'before' goes with the first two",
            ));
        }
    };
    let limit = Some(limit?.unwrap_or(DEFAULT_LIMIT)).filter(|limit| (1..=MAX_LIMIT).contains(limit));
    let limit = limit.ok_or_else(|| ApiError::bad_request(format!("'limit' must be from 1 to {MAX_LIMIT}")))?;
    let truncate = truncate?.map_or(usize::MAX, |bytes| bytes as usize);
    let client = caller.client()?;
    let room = caller.broker.memory_budget().reserve_answer().await?;
    let found = client.topics().find(caller.segment("topic"), query, limit as usize).await?;
    let describe = move |caller: &Caller| {
        Ok(found
            .into_iter()
            .map(|stored| MessageRow { properties: caller.broker.stored_properties(&stored), stored, truncate })
            .collect())
    };
    held_in(room, caller.list(describe).await?).await
}

pub(crate) async fn resend(caller: Caller) -> Result<StatusCode> {
    let offset = number("offset", caller.optional_segment("offset"))?.unwrap_or_default();
    caller.client()?.topics().resend(caller.segment("topic"), offset).await?;
    Ok(NO_CONTENT)
}
