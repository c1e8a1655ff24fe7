//! Publishing and getting single messages.

use std::borrow::Cow;
use std::future::poll_fn;

use axum::body::Body;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use crossdock_core::{Arrival, Client, Destination, Draft, Event, Fate, Fetched, MemoryUse, Outcome, Properties};
use serde_json::{Value as Json, json};

use super::properties::{self, short_text};
use crate::body::{self, JsonObject, missing};
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json;
use crate::listing::{Fields, Row};

/// A `get` stops once it has this many messages, or has filled its room.
const MAX_GET_MESSAGES: usize = 50_000;

/// About what a fetched message takes beside its body and properties.
const ROW_BYTES: usize = 512;

/// How much of a publish request may be something other than the payload.
const ENVELOPE_BYTES: usize = 1 << 20;

pub(crate) async fn publish(caller: Caller, body: Body) -> Result<Response> {
    let mut client = caller.client()?;
    let exchange = caller.exchange("name").to_owned();
    let caller_wants_result = caller.wants_result();
    client.await_memory().await?;
    let budget = caller.broker.memory_budget().clone();
    let bytes = body::read(body, 2 * caller.broker.options().max_message_size + ENVELOPE_BYTES, &budget).await?;
    // For the payload, which outlives the request's bytes.
    let _decoded = budget.charge(MemoryUse::Messages, bytes.len());
    let parse = move |_: &Caller| {
        let body = JsonObject::parse(body::text(&bytes)?)?;
        let key = short_text("routing_key", body.required_text("routing_key")?)?.to_owned();
        Ok((key, properties::parse(&body.object("properties")?)?, payload(&body)?))
    };
    let (key, given, payload) = caller.run_blocking(parse).await?;
    if client.broker().admin().node().disk_is_low {
        return Err(ApiError::unavailable("publishing is blocked while disk space is low"));
    }
    if let Some(user_id) = &given.properties.user_id {
        client.check_user_id(user_id)?;
    }
    let encoded = given.properties.encode();
    let mut draft = Draft::new(exchange.as_bytes(), key.as_bytes(), &payload);
    draft.properties = &encoded;
    draft.annotations = given.annotations.as_ref();
    draft.persistent = given.persistent;
    draft.ttl = given.ttl;
    draft.priority = given.properties.priority.unwrap_or(0);
    let arrivals = client.publish_with_receipt(&draft).await?;
    wait_while_throttled(&mut client).await;
    let has = |fate| arrivals.iter().any(|arrival| arrival.fate == fate);
    if caller_wants_result {
        Ok(json::response(&receipt(&arrivals)))
    } else if has(Fate::Unknown) {
        Err(ApiError::unavailable("a queue has no leader within reach, so it may or may not have the message"))
    } else if has(Fate::Refused) {
        Err(ApiError::bad_request("Unable to publish message. Check queue limits."))
    } else {
        Ok(json::response(&json!({ "routed": !arrivals.is_empty() })))
    }
}

/// The names behind each fate.
fn receipt(arrivals: &[Arrival]) -> Json {
    let mut receipt = json!({ "routed": !arrivals.is_empty() });
    let fates = [
        ("queued", Fate::Queued),
        ("delayed", Fate::Delayed),
        ("duplicate", Fate::Duplicate),
        ("refused", Fate::Refused),
        ("unknown", Fate::Unknown),
    ];
    for (name, fate) in fates {
        let describe = |arrival: &Arrival| {
            let kind = if let Destination::Queue(_) = arrival.at { "queue" } else { "exchange" };
            json!({ "name": arrival.at.name(), "type": kind })
        };
        receipt[name] = arrivals.iter().filter(|arrival| arrival.fate == fate).map(describe).collect();
    }
    receipt
}

fn payload(body: &JsonObject) -> Result<Vec<u8>> {
    let payload = body.required_text("payload")?;
    match body.text("payload_encoding")?.unwrap_or("string") {
        "string" => Ok(payload.into()),
        "base64" => {
            let joined: String = payload.split_ascii_whitespace().collect();
            BASE64.decode(joined).map_err(|_| ApiError::bad_request("'payload' is not base64"))
        }
        _ => Err(ApiError::bad_request("'payload_encoding' must be string or base64")),
    }
}

/// Back-pressure: while the disk is behind, the response waits, which slows a script as it would a connection.
async fn wait_while_throttled(client: &mut Client) {
    let mut events = Vec::new();
    while client.is_throttled() {
        poll_fn(|cx| client.poll_events(cx, &mut events)).await;
        // An alarm refuses the next request, so this one need not wait and keep its memory.
        if events.drain(..).any(|event| matches!(event, Event::Blocked | Event::Evicted(_))) {
            return;
        }
    }
}

struct FetchedRow {
    fetched: Fetched,
    properties: Properties,
    as_base64: bool,
    truncate: usize,
}

impl Row for FetchedRow {
    fn name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.fetched.delivery.message.parts().routing_key)
    }

    fn write(&self, fields: &mut Fields<'_>) {
        let parts = self.fetched.delivery.message.parts();
        fields.put("redelivered", self.fetched.delivery.redelivered);
        fields.put("exchange", String::from_utf8_lossy(parts.exchange));
        fields.put("routing_key", self.name());
        fields.put("message_count", self.fetched.remaining);
        fields.put_object("properties", |fields| properties::write(fields, &self.properties, &parts));
        let shown = &parts.body[..parts.body.len().min(self.truncate)];
        properties::write_payload(fields, shown, parts.body.len(), self.as_base64);
    }
}

pub(crate) async fn get(caller: Caller, body: JsonObject) -> Result<Response> {
    let mut client = caller.client()?;
    let count: usize = body.number("count")?.ok_or_else(|| missing("count"))?;
    let outcome = match body.required_text("ackmode")? {
        // Tools browse with this mode, so it must not count as a delivery attempt.
        "ack_requeue_true" => Outcome::Release,
        "reject_requeue_true" => Outcome::Requeue,
        "ack_requeue_false" => Outcome::Ack,
        "reject_requeue_false" => Outcome::Reject,
        _ => {
            return Err(ApiError::bad_request(
                "'ackmode' must be ack_requeue_ or reject_requeue_, followed by true or false",
            ));
        }
    };
    let as_base64 = match body.text("encoding")?.unwrap_or("auto") {
        "auto" => false,
        "base64" => true,
        _ => return Err(ApiError::bad_request("'encoding' must be auto or base64")),
    };
    let truncate = body.number("truncate")?.unwrap_or(usize::MAX);

    // The response is a larger copy of all that is fetched.
    let room = caller.broker.memory_budget().reserve_answer().await?;
    let max_bytes = room.bytes() / 2;
    let mut all = Vec::new();
    let mut bytes = 0;
    while all.len() < count.min(MAX_GET_MESSAGES)
        && bytes < max_bytes
        && let Some(fetched) = client.fetch(caller.segment("name"), false).await?
    {
        let parts = fetched.delivery.message.parts();
        bytes += ROW_BYTES + parts.body.len() + parts.properties.len();
        all.push(FetchedRow {
            properties: caller.broker.delivered_properties(&fetched.delivery),
            fetched,
            as_base64,
            truncate,
        });
    }
    // Nothing is settled until the response is ready, so a failure before then loses no message.
    let leases: Vec<_> = all.iter().map(|row| row.fetched.delivery.lease).collect();
    let log = client.audit_log();
    let queue = caller.segment("name").to_owned();
    let answer = caller.run_blocking(move |caller| Ok(caller.show_all(&all))).await?;
    let answer = json::held_in(room, answer).await?;
    if matches!(outcome, Outcome::Ack | Outcome::Reject) && !leases.is_empty() {
        log.log_deletion("messages taken", &queue, format_args!("{} messages", leases.len()));
    }
    for lease in leases {
        client.settle(lease, outcome);
    }
    client.flush();
    Ok(answer)
}
