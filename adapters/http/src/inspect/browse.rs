//! Browsing: showing a queue's messages without changing it.

use std::borrow::Cow;

use axum::response::Response;
use crossdock_core::inspect::{BrowseQuery, BrowseSource, BrowsedMessage, MessageState};
use crossdock_core::topics::Labels;
use crossdock_core::{Holder, Message, Properties};
use serde_json::{Value as Json, json};

use super::query;
use crate::api::{connections, properties};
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
    holder: Option<Json>,
}

impl MessageRow {
    fn new(browsed: BrowsedMessage, caller: &Caller, describe: impl Fn(&Caller, &Holder) -> Json) -> Self {
        let holder = browsed.holder.as_ref().map(|holder| describe(caller, holder));
        let mut properties = caller.broker.properties(&browsed.message);
        properties.replace_headers(browsed.history());
        Self { browsed, properties, holder, is_delayed: !matches!(query::source(caller), BrowseSource::Queue(_)) }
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
        fields.put_some("holder", self.holder.as_ref());
        let origin =
            browsed.origin().map(|from| json!({ "topic": from.topic, "group": from.group, "offset": from.offset }));
        fields.put_some("dead_letter", origin);
        let labels = Labels::detach(&mut self.properties.clone());
        fields.put_some("tag", labels.tag);
        fields.put_some("keys", Some(labels.keys).filter(|keys| !keys.is_empty()));
    }
}

pub(super) fn write_message(fields: &mut Fields<'_>, message: &Message, properties: &Properties, body_len: usize) {
    let parts = message.parts();
    fields.put("exchange", String::from_utf8_lossy(parts.exchange));
    fields.put("routing_key", String::from_utf8_lossy(parts.routing_key));
    fields.put_object("properties", |fields| properties::write(fields, properties, &parts));
    properties::write_payload(fields, parts.body, body_len, false);
    fields.put("truncated", parts.body.len() < body_len);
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
    let clients = page.messages.iter().filter_map(|it| Some(it.holder.as_ref()?.client)).collect();
    let holders = connections::of_holders(&caller, clients).await;
    let write = move |caller: &Caller| {
        let rows: Vec<_> =
            page.messages.into_iter().map(|browsed| MessageRow::new(browsed, caller, &holders)).collect();
        caller.object(|fields| {
            fields.put_rows("messages", &rows);
            fields.put("next", page.next.map(|cursor| cursor.to_string()));
            fields.put("scanned", page.scanned);
            fields.put("as_of", page.as_of.to_string());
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
    query.as_of = caller.query("as_of").map(str::parse).transpose()?;
    let mut page = client.messages().browse(query::source(&caller), query, truncate).await?;
    let browsed =
        page.messages.pop().ok_or_else(|| ApiError::not_found("there is no message at that position any more"))?;
    let holders = connections::of_holders(&caller, browsed.holder.iter().map(|holder| holder.client).collect()).await;
    let write = move |caller: &Caller| {
        caller.object(|fields| {
            MessageRow::new(browsed, caller, holders).write(fields);
            fields.put("as_of", page.as_of.to_string());
        })
    };
    held_in(room, caller.run_blocking(write).await?).await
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
