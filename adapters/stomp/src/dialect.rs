//! Headers as the properties that other protocols see, and the other way round.
//!
//! A message's raw properties are header lines in the escaping of STOMP 1.2, ready to be delivered.

use std::borrow::Cow;

use crossdock_core::{Dialect, DialectId, Properties, Value};
use foldhash::HashSet;

use crate::codec::encode;
use crate::codec::frame::whole_number;
use crate::codec::version::{Version, unescape};
use crate::destination::{self, Destination, REPLY_QUEUE, TOPIC_EXCHANGE};

pub(crate) const DIALECT: DialectId = DialectId(3);

/// A reply address that starts with this is a routing key of the topic exchange.
const TOPIC_REPLY: &str = "amq.topic.";
const TOPIC_REPLY_HEADER: &str = "x-reply-to-topic";

/// Whether a header is the broker's to set on a MESSAGE frame, and so never part of a message.
#[inline]
pub(crate) fn is_reserved(name: &[u8]) -> bool {
    matches!(
        name,
        b"destination"
            | b"content-length"
            | b"message-id"
            | b"subscription"
            | b"ack"
            | b"redelivered"
            | b"receipt"
            | b"transaction"
            | b"persistent"
            | b"expiration"
    )
}

pub(crate) fn lines(raw: &[u8]) -> impl Iterator<Item = (Cow<'_, [u8]>, Cow<'_, [u8]>)> {
    raw.split(|&byte| byte == b'\n').filter_map(|line| {
        let colon = line.iter().position(|&byte| byte == b':')?;
        Some((unescape(&line[..colon])?, unescape(&line[colon + 1..])?))
    })
}

pub(crate) struct StompDialect;

impl Dialect for StompDialect {
    fn id(&self) -> DialectId {
        DIALECT
    }

    fn decode(&self, raw: &[u8]) -> Properties {
        let mut properties = Properties::default();
        let mut seen = HashSet::default();
        for (name, value) in lines(raw).filter(|(name, _)| seen.insert(name.clone())) {
            if !set_property(&mut properties, &name, &value) {
                properties.headers.push((text(&name), header_value(value)));
            }
        }
        let topic = properties.reply_to.as_deref().and_then(|address| address.strip_prefix(TOPIC_REPLY));
        if let Some(key) = topic.filter(|_| properties.header(TOPIC_REPLY_HEADER).is_none()) {
            properties.headers.push((TOPIC_REPLY_HEADER.into(), key.into()));
        }
        properties
    }

    fn header(&self, raw: &[u8], name: &str) -> Option<Value> {
        if name == TOPIC_REPLY_HEADER {
            return self.decode(raw).header(name).cloned();
        }
        let (name, value) = lines(raw).find(|(found, _)| *found == name.as_bytes())?;
        (!set_property(&mut Properties::default(), &name, &value)).then(|| header_value(value))
    }

    fn message_id(&self, raw: &[u8]) -> Option<String> {
        lines(raw).find(|(name, _)| **name == *b"amqp-message-id").map(|(_, value)| text(&value))
    }
}

/// Returns false for a header that is no property.
fn set_property(properties: &mut Properties, name: &[u8], value: &[u8]) -> bool {
    match name {
        b"content-type" => properties.content_type = Some(text(value)),
        b"content-encoding" => properties.content_encoding = Some(text(value)),
        b"priority" => properties.priority = whole_number(value).and_then(|number| number.try_into().ok()),
        b"correlation-id" => properties.correlation_id = Some(value.to_vec()),
        b"reply-to" => properties.reply_to = Some(reply_address(value)),
        b"amqp-message-id" => properties.message_id = Some(text(value)),
        b"timestamp" if whole_number(value).is_some() => properties.timestamp = whole_number(value),
        b"type" => properties.kind = Some(text(value)),
        b"user-id" => properties.user_id = Some(text(value)),
        b"app-id" => properties.app_id = Some(text(value)),
        _ => return false,
    }
    true
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn header_value(value: Cow<'_, [u8]>) -> Value {
    String::from_utf8(value.into_owned()).map_or_else(|error| Value::Bytes(error.into_bytes()), Value::Text)
}

/// A `reply-to` destination as the reply address of other protocols, where they have one for it.
fn reply_address(header: &[u8]) -> String {
    match Destination::parse(header).as_ref().map(Destination::route) {
        Ok(("", queue)) => queue.to_owned(),
        Ok((TOPIC_EXCHANGE, key)) => format!("{TOPIC_REPLY}{key}"),
        _ => text(header),
    }
}

/// Appends a `reply-to` header that holds a destination, whether `address` is one or only a queue's name.
pub(crate) fn write_reply_to(out: &mut Vec<u8>, version: Version, address: &[u8]) {
    if let Some(key) = address.strip_prefix(TOPIC_REPLY.as_bytes()) {
        let mut topic = Vec::new();
        destination::write(TOPIC_EXCHANGE.as_bytes(), key, &mut topic);
        return encode::header(out, version, b"reply-to", &topic);
    }
    let kinds = ["/queue/", "/topic/", "/exchange/", "/amq/queue/", REPLY_QUEUE];
    out.extend_from_slice(b"reply-to:");
    if !kinds.iter().any(|kind| address.starts_with(kind.as_bytes())) {
        out.extend_from_slice(REPLY_QUEUE.as_bytes());
    }
    version.escape(address, out);
    out.push(b'\n');
}

/// Appends the headers of a message that came in another protocol.
pub(crate) fn write(out: &mut Vec<u8>, version: Version, properties: &Properties) {
    if let Some(priority) = properties.priority {
        encode::number(out, b"priority:", priority.into());
    }
    if let Some(seconds) = properties.timestamp {
        encode::number(out, b"timestamp:", seconds);
    }
    if let Some(address) = &properties.reply_to {
        write_reply_to(out, version, address.as_bytes());
    }
    let correlation_id = properties.correlation_id.as_deref().and_then(|id| str::from_utf8(id).ok());
    for (name, value) in [
        ("content-type", properties.content_type.as_deref()),
        ("content-encoding", properties.content_encoding.as_deref()),
        ("correlation-id", correlation_id),
        ("amqp-message-id", properties.message_id.as_deref()),
        ("type", properties.kind.as_deref()),
        ("user-id", properties.user_id.as_deref()),
        ("app-id", properties.app_id.as_deref()),
    ] {
        if let Some(value) = value {
            write_text(out, version, name, value);
        }
    }
    write_headers(out, version, &properties.headers);
}

pub(crate) fn write_headers(out: &mut Vec<u8>, version: Version, headers: &[(String, Value)]) {
    // Only the property of that name has been checked against the sender's login.
    for (name, value) in headers.iter().filter(|(name, _)| !is_reserved(name.as_bytes()) && name != "user-id") {
        match value {
            Value::Text(text) => write_text(out, version, name, text),
            other => {
                if let Some(text) = other.to_text() {
                    write_text(out, version, name, &text);
                }
            }
        }
    }
}

/// Appends a header, unless no frame can carry it.
fn write_text(out: &mut Vec<u8>, version: Version, name: &str, value: &str) {
    if !name.is_empty() && !name.contains('\0') && !value.contains('\0') {
        encode::header(out, version, name.as_bytes(), value.as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn properties_survive_the_way_out_and_back() {
        let mut sent = Properties::default();
        sent.content_type = Some("a/b;c=d:e".into());
        sent.priority = Some(4);
        sent.timestamp = Some(1_700_000_000);
        sent.correlation_id = Some(b"r\n1".into());
        sent.reply_to = Some("a/b".into());
        sent.kind = Some("k".into());
        sent.message_id = Some("m".into());
        sent.user_id = Some("u".into());
        sent.app_id = Some("app".into());
        sent.headers = vec![("a:b".into(), "c\\d".into())];
        let mut raw = Vec::new();
        write(&mut raw, Version::V1_2, &sent);
        assert_eq!(StompDialect.decode(&raw), sent);
        assert_eq!(StompDialect.message_id(&raw), sent.message_id);
        assert_eq!([StompDialect.header(&raw, "a:b"), StompDialect.header(&raw, "type")], [Some("c\\d".into()), None]);
    }

    #[test]
    fn first_of_repeated_headers_counts() {
        let properties = StompDialect.decode(b"k:1\ntype:a\nk:2\ntype:b\n");
        assert_eq!((properties.kind.unwrap(), properties.headers), ("a".into(), vec![("k".into(), "1".into())]));
    }

    #[test]
    fn reply_destinations_become_addresses_that_others_can_use() {
        let address = |header: &str| StompDialect.decode(format!("reply-to:{header}\n").as_bytes()).reply_to.unwrap();
        assert_eq!(["/queue/q", "/amq/queue/q", "/reply-queue/q"].map(address), ["q"; 3]);
        assert_eq!(["/topic/a.b", "/exchange/e/k"].map(address), ["amq.topic.a.b", "/exchange/e/k"]);
        assert_eq!(StompDialect.header(b"reply-to:/topic/a.b\n", TOPIC_REPLY_HEADER), Some("a.b".into()));
    }

    #[test]
    fn other_protocols_cannot_set_the_headers_of_the_frame() {
        let mut headers =
            ["content-length", "destination", "user-id", "", "a\0"].map(|name| (name.into(), "1".into())).to_vec();
        headers.extend([("list".into(), Value::List(Vec::new())), ("n".into(), Value::Int(-3))]);
        let mut out = Vec::new();
        write_headers(&mut out, Version::V1_2, &headers);
        assert_eq!(out, b"n:-3\n");
    }
}
