//! A message's properties in JSON, under their AMQP names.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use crossdock_core::{Annotations, Parts, Properties, Value};

use crate::body::JsonObject;
use crate::error::{ApiError, Result};
use crate::json::AsJson;
use crate::listing::Fields;

/// The length of an AMQP short string. A longer text could not be delivered to an AMQP consumer.
const MAX_SHORT_TEXT: usize = 255;

/// Ten years, as in RabbitMQ.
const MAX_EXPIRATION_MS: u64 = 315_360_000_000;

pub(crate) struct ParsedProperties {
    pub properties: Properties,
    pub persistent: bool,
    pub ttl: Option<u64>,
    pub annotations: Option<Annotations>,
}

pub(crate) fn short_text<'a>(name: &str, text: &'a str) -> Result<&'a str> {
    if text.len() > MAX_SHORT_TEXT {
        return Err(ApiError::bad_request(format!("{name} may be at most {MAX_SHORT_TEXT} bytes long")));
    }
    Ok(text)
}

pub(crate) fn parse(body: &JsonObject) -> Result<ParsedProperties> {
    let text = |name| body.text(name)?.map(|text| short_text(name, text).map(str::to_owned)).transpose();
    let mut headers = body.table("headers")?;
    for name in headers.keys() {
        short_text("a header's name", name)?;
    }
    let keys = |name: &str| match headers.get(name) {
        None => Ok(Vec::new()),
        Some(Value::List(keys)) => Ok(keys.iter().filter_map(Value::as_str).map(str::to_owned).collect()),
        Some(_) => Err(ApiError::bad_request(format!("header {name} must be a list"))),
    };
    let cc: Vec<_> = keys("CC")?;
    let bcc: Vec<_> = keys("BCC")?;
    headers.remove("BCC");

    let mut properties = Properties::default();
    properties.content_type = text("content_type")?;
    properties.content_encoding = text("content_encoding")?;
    properties.priority = body.number("priority")?;
    properties.correlation_id = text("correlation_id")?.map(String::into_bytes);
    properties.reply_to = text("reply_to")?;
    properties.message_id = text("message_id")?;
    properties.timestamp = body.number("timestamp")?;
    properties.kind = text("type")?;
    properties.user_id = text("user_id")?;
    properties.app_id = text("app_id")?;
    properties.headers = headers.into_iter().collect();
    let ttl = body.number("expiration")?;
    if ttl.is_some_and(|ttl| ttl > MAX_EXPIRATION_MS) {
        return Err(ApiError::bad_request(format!("'expiration' may be at most {MAX_EXPIRATION_MS}")));
    }
    let annotations = (cc.len() + bcc.len() > 0).then(|| Annotations::with_extra_keys(cc, bcc));
    Ok(ParsedProperties { properties, persistent: body.number::<u8>("delivery_mode")? == Some(2), ttl, annotations })
}

pub(crate) fn write(fields: &mut Fields<'_>, properties: &Properties, parts: &Parts<'_>) {
    fields.put_some("content_type", properties.content_type.as_ref());
    fields.put_some("content_encoding", properties.content_encoding.as_ref());
    fields.put_some("delivery_mode", parts.persistent.then_some(2));
    fields.put_some("priority", properties.priority);
    fields.put_some("correlation_id", properties.correlation_id.clone().map(Value::Bytes).as_ref().map(AsJson));
    fields.put_some("reply_to", properties.reply_to.as_ref());
    fields.put_some("expiration", parts.ttl.map(|ttl| ttl.to_string()));
    fields.put_some("message_id", properties.message_id.as_ref());
    fields.put_some("timestamp", properties.timestamp);
    fields.put_some("type", properties.kind.as_ref());
    fields.put_some("user_id", properties.user_id.as_ref());
    fields.put_some("app_id", properties.app_id.as_ref());
    if !properties.headers.is_empty() {
        fields.put_object("headers", |fields| {
            for (name, value) in &properties.headers {
                fields.put(name, AsJson(value));
            }
        });
    }
}

/// Writes the start of a body of `whole` bytes: as text if it is UTF-8, and otherwise or on request in base64.
pub(crate) fn write_payload(fields: &mut Fields<'_>, shown: &[u8], whole: usize, as_base64: bool) {
    let text = match str::from_utf8(shown) {
        _ if as_base64 => None,
        // A character that the cut has halved is dropped.
        Err(cut) if shown.len() < whole && cut.error_len().is_none() => {
            str::from_utf8(&shown[..cut.valid_up_to()]).ok()
        }
        all => all.ok(),
    };
    fields.put("payload", text.map_or_else(|| BASE64.encode(shown).into(), Cow::Borrowed));
    fields.put("payload_encoding", if text.is_some() { "string" } else { "base64" });
    fields.put("payload_bytes", whole);
}
