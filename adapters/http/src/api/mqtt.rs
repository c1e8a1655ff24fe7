//! What MQTT leaves in the broker: stored sessions and retained messages.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use axum::response::Response;
use crossdock_core::admin::SessionReport;
use crossdock_core::{Properties, Retained, Value, swap_separators};
use serde_json::json;

use super::properties;
use crate::body::{JsonObject, missing};
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::inspect::query::{parameters, reject_unknown_fields};
use crate::json::held_in;
use crate::listing::{Fields, Row};

const EXCHANGE: &str = "amq.topic";
const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 1000;
const DEFAULT_TRUNCATE: usize = 4096;
/// A page is full at this many bytes of messages, or after this long.
const PAGE_BYTES: usize = 8 << 20;
const PAGE_TIME: Duration = Duration::from_secs(1);

impl Row for SessionReport {
    fn name(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.client_id)
    }

    fn other_names(&self) -> Vec<&str> {
        self.subscriptions.iter().map(String::as_str).collect()
    }

    fn write(&self, fields: &mut Fields<'_>) {
        let queue = &self.queue;
        fields.put("vhost", &*queue.vhost);
        fields.put("name", &self.client_id);
        fields.put("queue", &queue.spec.name);
        fields.put("connected", queue.consumers > 0);
        fields.put("subscriptions", &self.subscriptions);
        fields.put("messages", queue.load.now.messages());
        fields.put("oldest_message_at", queue.oldest);
        fields.put("expires_ms", queue.spec.arguments.get("x-expires").and_then(Value::as_int));
    }
}

pub(crate) async fn sessions(caller: Caller) -> Result<Response> {
    caller.list(|caller| caller.collect_from_vhosts(|vhost| caller.admin.mqtt_sessions(vhost))).await
}

struct RetainedRow {
    retained: Retained,
    properties: Properties,
    truncate: usize,
}

impl Row for RetainedRow {
    fn name(&self) -> Cow<'_, str> {
        topic_of(&self.retained).into()
    }

    fn write(&self, fields: &mut Fields<'_>) {
        let parts = self.retained.message.parts();
        fields.put("topic", self.name());
        fields.put("version", format!("{:x}", self.retained.version()));
        fields.put("expires_at", self.retained.expires_at);
        fields.put_object("properties", |fields| properties::write(fields, &self.properties, &parts));
        properties::write_payload(fields, &parts.body[..parts.body.len().min(self.truncate)], parts.body.len(), false);
    }
}

fn topic_of(retained: &Retained) -> String {
    swap_separators(&String::from_utf8_lossy(retained.message.parts().routing_key))
}

/// One page of retained messages. `next` is the `from` of the page after it.
pub(crate) async fn retained(caller: Caller) -> Result<Response> {
    let mut client = caller.client()?;
    let query = parameters(&caller);
    reject_unknown_fields(&query, &["prefix", "search", "from", "limit", "truncate", "columns"])?;
    let limit = Some(query.number("limit")?.unwrap_or(DEFAULT_LIMIT)).filter(|limit| (1..=MAX_LIMIT).contains(limit));
    let limit = limit.ok_or_else(|| ApiError::bad_request(format!("'limit' must be from 1 to {MAX_LIMIT}")))?;
    let truncate = query.number("truncate")?.unwrap_or(DEFAULT_TRUNCATE);
    let key = |name| Ok::<_, ApiError>(swap_separators(query.text(name)?.unwrap_or_default()).into_bytes());
    let prefix = key("prefix")?;
    // No byte of UTF-8 is 0xff.
    let mut keys = key("from")?.max(prefix.clone())..[&prefix[..], &[u8::MAX]].concat();

    let room = caller.broker.memory_budget().reserve_answer().await?;
    let started = Instant::now();
    let (mut found, mut bytes, mut next) = (Vec::new(), 0, None);
    'scan: while !keys.is_empty() {
        for retained in client.retained().search(EXCHANGE, &mut keys, query.text("search")?).await? {
            if found.len() == limit || bytes >= PAGE_BYTES {
                next = Some(topic_of(&retained));
                break 'scan;
            }
            bytes += retained.message.parts().body.len();
            found.push(retained);
        }
        if !keys.is_empty() && started.elapsed() >= PAGE_TIME {
            next = Some(swap_separators(&String::from_utf8_lossy(&keys.start)));
            break;
        }
    }
    let write = move |caller: &Caller| {
        let row = |retained: Retained| RetainedRow {
            properties: caller.broker.properties(&retained.message),
            retained,
            truncate,
        };
        let rows: Vec<_> = found.into_iter().map(row).collect();
        caller.object(|fields| {
            fields.put_rows("messages", &rows);
            fields.put("next", next);
        })
    };
    held_in(room, caller.run_blocking(write).await?).await
}

/// `messages` maps each topic to the version that was shown. One that has been replaced since stays.
pub(crate) async fn delete_retained(caller: Caller, body: JsonObject) -> Result<Response> {
    let mut client = caller.client()?;
    reject_unknown_fields(&body, &["messages"])?;
    let given = body.0.get("messages").and_then(|all| all.as_object()).ok_or_else(|| missing("messages"))?;
    let parse = |(topic, version): (&String, &serde_json::Value)| {
        Some((swap_separators(topic), u64::from_str_radix(version.as_str()?, 16).ok()?))
    };
    let chosen: Vec<_> =
        given.iter().map(parse).collect::<Option<_>>().filter(|all: &Vec<_>| all.len() <= MAX_LIMIT).ok_or_else(
            || ApiError::bad_request(format!("'messages' must map up to {MAX_LIMIT} topics to their versions")),
        )?;
    let done = client.retained().remove(EXCHANGE, &chosen).await?;
    caller.show(&json!({ "done": done, "skipped": { "changed": chosen.len() as u64 - done } }))
}
