//! Publishing and getting single messages.

use std::borrow::Cow;
use std::future::poll_fn;

use axum::body::Body;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use crossdock_core::{Client, Draft, Event, Fetched, Outcome, Properties, Routed};
use serde_json::json;

use super::properties::{self, short_text};
use crate::body::{self, Object, missing};
use crate::caller::Caller;
use crate::json;
use crate::listing::{Fields, Row};
use crate::problem::{Problem, Result};

/// One answer takes no more messages once it holds this many, or this many bytes of them.
const MAX_GOT: usize = 50_000;
const MAX_GOT_BYTES: usize = 64 << 20;

/// Room in a request for all but the payload.
const ENVELOPE_BYTES: usize = 1 << 20;

pub(crate) async fn publish(caller: Caller, body: Body) -> Result<Response> {
    let mut client = caller.client()?;
    let exchange = caller.exchange("name").to_owned();
    let bytes = body::read(body, 2 * caller.broker.options().max_message_size + ENVELOPE_BYTES).await?;
    let parse = move |_: &Caller| {
        let body = Object::parse(body::text(&bytes)?)?;
        let key = short_text("routing_key", body.required_text("routing_key")?)?.to_owned();
        Ok((key, properties::parse(&body.object("properties")?)?, payload(&body)?))
    };
    let (key, given, payload) = caller.heavy(parse).await?;
    if client.broker().admin().node().disk_is_low {
        return Err(Problem::unavailable("publishing is blocked while disk space is low"));
    }
    given.properties.user_id.iter().try_for_each(|claimed| client.check_user_id(claimed))?;
    let encoded = given.properties.encode();
    let mut draft = Draft::new(exchange.as_bytes(), key.as_bytes(), &payload);
    (draft.properties, draft.annotations) = (&encoded, given.annotations.as_ref());
    (draft.persistent, draft.ttl, draft.priority) =
        (given.persistent, given.ttl, given.properties.priority.unwrap_or(0));
    Ok(json::answer(&json!({ "routed": publish_confirmed(&mut client, &draft).await? == Routed::Somewhere })))
}

fn payload(body: &Object) -> Result<Vec<u8>> {
    let payload = body.required_text("payload")?;
    match body.text("payload_encoding")?.unwrap_or("string") {
        "string" => Ok(payload.into()),
        "base64" => {
            let joined: String = payload.split_ascii_whitespace().collect();
            BASE64.decode(joined).map_err(|_| Problem::bad("'payload' is not base64"))
        }
        _ => Err(Problem::bad("'payload_encoding' must be string or base64")),
    }
}

async fn publish_confirmed(client: &mut Client, draft: &Draft<'_>) -> Result<Routed> {
    let routed = client.publish(draft, Some(0))?;
    client.flush();
    let (mut events, mut is_confirmed) = (Vec::new(), false);
    // Waiting while the disk is behind slows a script down as it would a connection.
    while !is_confirmed || (client.is_throttled() && !client.broker().admin().node().disk_is_low) {
        poll_fn(|cx| client.poll_events(cx, &mut events)).await;
        for event in events.drain(..) {
            match event {
                Event::Confirmed(_) => is_confirmed = true,
                Event::Refused(_) => return Err(Problem::bad("Unable to publish message. Check queue limits.")),
                Event::Evicted(reason) if !is_confirmed => return Err(Problem::unavailable(reason)),
                _ => {}
            }
        }
    }
    Ok(routed)
}

struct Got {
    fetched: Fetched,
    properties: Properties,
    as_base64: bool,
    truncate: usize,
}

impl Row for Got {
    fn name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.fetched.delivery.message.parts().routing_key)
    }

    fn write(&self, fields: &mut Fields<'_>) {
        let parts = self.fetched.delivery.message.parts();
        fields.put("payload_bytes", parts.body.len());
        fields.put("redelivered", self.fetched.delivery.redelivered);
        fields.put("exchange", String::from_utf8_lossy(parts.exchange));
        fields.put("routing_key", self.name());
        fields.put("message_count", self.fetched.remaining);
        fields.put_object("properties", |fields| properties::write(fields, &self.properties, &parts));
        let shown = &parts.body[..parts.body.len().min(self.truncate)];
        let text = str::from_utf8(shown).ok().filter(|_| !self.as_base64);
        fields.put("payload", text.map_or_else(|| BASE64.encode(shown).into(), Cow::Borrowed));
        fields.put("payload_encoding", if text.is_some() { "string" } else { "base64" });
    }
}

pub(crate) async fn get(caller: Caller, body: Object) -> Result<Response> {
    let mut client = caller.client()?;
    let count: usize = body.number("count")?.ok_or_else(|| missing("count"))?;
    let outcome = match body.required_text("ackmode")? {
        // Tools look at messages with this one, and looking must not use up their attempts.
        "ack_requeue_true" => Outcome::Release,
        "reject_requeue_true" => Outcome::Requeue,
        "ack_requeue_false" => Outcome::Ack,
        "reject_requeue_false" => Outcome::Reject,
        _ => return Err(Problem::bad("'ackmode' must be ack_requeue_ or reject_requeue_, followed by true or false")),
    };
    let as_base64 = match body.text("encoding")?.unwrap_or("auto") {
        "auto" => false,
        "base64" => true,
        _ => return Err(Problem::bad("'encoding' must be auto or base64")),
    };
    let truncate = body.number("truncate")?.unwrap_or(usize::MAX);

    let (mut all, mut bytes) = (Vec::new(), 0);
    while all.len() < count.min(MAX_GOT)
        && bytes < MAX_GOT_BYTES
        && let Some(fetched) = client.fetch(caller.segment("name"), false).await?
    {
        let parts = fetched.delivery.message.parts();
        bytes += parts.body.len() + parts.properties.len();
        all.push(Got {
            properties: caller.broker.delivered_properties(&fetched.delivery),
            fetched,
            as_base64,
            truncate,
        });
    }
    // Nothing is settled until the answer is ready, so a failure before then loses no message.
    let leases: Vec<_> = all.iter().map(|got| got.fetched.delivery.lease).collect();
    let (log, queue) = (client.audit_log(), caller.segment("name").to_owned());
    let answer = caller.heavy(move |caller| Ok(caller.show_all(&all))).await?;
    if matches!(outcome, Outcome::Ack | Outcome::Reject) && !leases.is_empty() {
        log.log_deletion("messages taken", &queue, format_args!("{} messages", leases.len()));
    }
    leases.into_iter().for_each(|lease| client.settle(lease, outcome));
    client.flush();
    Ok(answer)
}
