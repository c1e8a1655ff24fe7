//! Browsing: showing a queue's messages without changing it.

use std::borrow::Cow;

use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use crossdock_core::inspect::{BrowseQuery, BrowseSource, BrowsedMessage, MessageState};
use crossdock_core::{Message, Properties};
use serde_json::json;

use super::query;
use crate::api::properties;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json::held_in;
use crate::listing::{Fields, Row};

const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 1000;
const DEFAULT_TRUNCATE: usize = 4096;

struct MessageRow {
    browsed: BrowsedMessage,
    properties: Properties,
    is_delayed: bool,
}

impl MessageRow {
    fn new(browsed: BrowsedMessage, caller: &Caller) -> Self {
        let mut properties = caller.broker.properties(&browsed.message);
        properties.replace_headers(browsed.history());
        Self { browsed, properties, is_delayed: !matches!(query::source(caller), BrowseSource::Queue(_)) }
    }
}

impl Row for MessageRow {
    fn name(&self) -> Cow<'_, str> {
        self.browsed.position().to_string().into()
    }

    fn write(&self, fields: &mut Fields<'_>) {
        let browsed = &self.browsed;
        let state = match browsed.state {
            MessageState::Ready => "ready",
            MessageState::Unacked => "unacked",
            MessageState::Retrying => "retrying",
            MessageState::Leaving => "leaving",
            MessageState::Delayed => "delayed",
            MessageState::Damaged => "damaged",
        };
        fields.put("position", self.name());
        fields.put("offset", browsed.position().offset());
        fields.put("state", state);
        fields.put("arrived_at", browsed.arrived_at);
        fields.put("expires_at", browsed.deadline.filter(|_| !self.is_delayed));
        fields.put_some("due_at", browsed.deadline.filter(|_| self.is_delayed));
        fields.put("attempts", browsed.attempts);
        write_message(fields, &browsed.message, &self.properties, browsed.body_len());
        let death = browsed.death().map(|death| {
            json!({
                "queue": death.queue, "reason": death.reason, "count": death.count, "time": death.time,
                "exchange": death.exchange, "routing_keys": death.routing_keys,
            })
        });
        fields.put("death", death);
    }
}

pub(super) fn write_message(fields: &mut Fields<'_>, message: &Message, properties: &Properties, body_len: usize) {
    let parts = message.parts();
    fields.put("exchange", String::from_utf8_lossy(parts.exchange));
    fields.put("routing_key", String::from_utf8_lossy(parts.routing_key));
    fields.put_object("properties", |fields| properties::write(fields, properties, &parts));
    let truncated = parts.body.len() < body_len;
    let text = as_text(parts.body, truncated);
    fields.put("payload", text.map_or_else(|| BASE64.encode(parts.body).into(), Cow::Borrowed));
    fields.put("payload_encoding", if text.is_some() { "string" } else { "base64" });
    fields.put("payload_bytes", body_len);
    fields.put("truncated", truncated);
}

/// The body as text, if it is UTF-8. A character that truncation has cut in two is dropped.
fn as_text(body: &[u8], truncated: bool) -> Option<&str> {
    match str::from_utf8(body) {
        Err(cut) if truncated && cut.error_len().is_none() => str::from_utf8(&body[..cut.valid_up_to()]).ok(),
        whole => whole.ok(),
    }
}

pub(super) async fn page(caller: Caller) -> Result<Response> {
    let mut client = caller.client()?;
    let parameters = query::parameters(&caller);
    let query = query::parse(&parameters, &["truncate", "columns"], DEFAULT_LIMIT)?;
    if query.limit > MAX_LIMIT {
        return Err(ApiError::bad_request(format!("'limit' may be at most {MAX_LIMIT}")));
    }
    let truncate = parameters.number("truncate")?.unwrap_or(DEFAULT_TRUNCATE);
    let room = caller.broker.memory_budget().reserve_answer().await?;
    let page = client.messages().browse(query::source(&caller), query, truncate).await?;
    let write = move |caller: &Caller| {
        let rows: Vec<_> = page.messages.into_iter().map(|browsed| MessageRow::new(browsed, caller)).collect();
        caller.object(|fields| {
            fields.put_rows("messages", &rows);
            fields.put("next", page.next.map(|cursor| cursor.to_string()));
            fields.put("scanned", page.scanned);
        })
    };
    held_in(room, caller.run_blocking(write).await?).await
}

pub(super) async fn one(caller: Caller) -> Result<Response> {
    let mut client = caller.client()?;
    let mut query = BrowseQuery::default();
    query.selection.positions = Some(vec![caller.segment("position").parse()?]);
    query.limit = 1;
    let truncate = query::parameters(&caller).number("truncate")?.unwrap_or(usize::MAX);
    let room = caller.broker.memory_budget().reserve_answer().await?;
    let found = client.messages().browse(query::source(&caller), query, truncate).await?.messages.pop();
    let browsed = found.ok_or_else(|| ApiError::not_found("there is no message at that position any more"))?;
    held_in(room, caller.run_blocking(|caller| caller.show(&MessageRow::new(browsed, caller))).await?).await
}

pub(super) async fn delayed_counts(caller: Caller) -> Result<Response> {
    let find = |caller: &Caller| {
        let mut exchanges = caller.collect_from_vhosts(|vhost| caller.admin.exchanges(vhost))?;
        exchanges.sort_by_cached_key(|exchange| (exchange.vhost.clone(), exchange.spec.name.clone()));
        let rows = exchanges.into_iter().filter_map(|exchange| {
            Some(json!({ "vhost": exchange.vhost, "exchange": exchange.spec.name, "messages": exchange.delayed? }))
        });
        Ok(rows.collect())
    };
    caller.list(find).await
}
