//! What a message from MQTT carries beside its topic and payload, and how that maps to other protocols.
//!
//! ```text
//! flags u8 (QoS in bits 0 and 1, retain, has origin, from broker) |
//! [origin u64] | the forwarded properties, as MQTT 5 encodes them
//! ```

use std::borrow::Cow;

use crossdock_core::{Broker, Dialect, DialectId, Draft, Message, Parts, Properties, Value};
use twox_hash::XxHash3_64;

use crate::codec::property::{self, Allowed, CONTENT_TYPE, CORRELATION_DATA, RESPONSE_TOPIC, USER_PROPERTY};
use crate::codec::{Qos, Version, put_binary};
use crate::topic::{self, QUEUE_PREFIX};

const ID: DialectId = DialectId(2);
const RETAIN: u8 = 4;
const HAS_ORIGIN: u8 = 8;
const FROM_BROKER: u8 = 16;

/// RabbitMQ's names for what AMQP's own properties cannot hold.
const REPLY_TOPIC_HEADER: &str = "x-reply-to-topic";
const CORRELATION_HEADER: &str = "x-correlation-id";

/// The core routes a reply address with this start to that topic.
const TOPIC_ADDRESS: &str = "amq.topic.";

/// Stands for a client id, so that No Local can tell a client's own messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin([u8; 8]);

impl Origin {
    pub(crate) fn of(client_id: &str) -> Self {
        Self(XxHash3_64::oneshot(client_id.as_bytes()).to_le_bytes())
    }
}

/// Starts the raw properties of a message in `raw`. The properties that travel are appended to that.
#[inline]
pub(crate) fn begin(raw: &mut Vec<u8>, origin: Option<Origin>) {
    raw.clear();
    raw.push(origin.map_or(0, |_| HAS_ORIGIN));
    if let Some(origin) = origin {
        raw.extend_from_slice(&origin.0);
    }
}

/// Completes `raw` and gives it to `draft`. `expiry` is in seconds.
#[inline]
pub(crate) fn finish<'a>(draft: &mut Draft<'a>, raw: &'a mut [u8], qos: Qos, retain: bool, expiry: Option<u32>) {
    raw[0] |= qos as u8 | (u8::from(retain) * RETAIN);
    draft.dialect = ID;
    draft.properties = raw;
    draft.persistent = qos != Qos::Zero;
    draft.ttl = expiry.map(|seconds| u64::from(seconds) * 1000);
}

/// Marks raw properties as those of the broker's own message, which may be under `$SYS`.
pub(crate) fn mark_as_from_broker(raw: &mut [u8]) {
    raw[0] |= FROM_BROKER;
}

pub(crate) fn is_from_broker(parts: &Parts<'_>) -> bool {
    parts.dialect == ID && parts.properties.first().is_some_and(|flags| flags & FROM_BROKER != 0)
}

/// How a message was published.
pub(crate) struct Envelope<'a> {
    pub qos: Qos,
    pub retain: bool,
    pub origin: Option<Origin>,
    /// The encoded properties. `None` if they are in another dialect, and need [`translate`].
    pub properties: Option<&'a [u8]>,
}

impl<'a> Envelope<'a> {
    #[inline]
    pub(crate) fn of(parts: &Parts<'a>) -> Self {
        (parts.dialect == ID).then(|| Self::read(parts.properties)).flatten().unwrap_or(Self {
            qos: if parts.persistent { Qos::One } else { Qos::Zero },
            retain: false,
            origin: None,
            properties: None,
        })
    }

    #[inline]
    fn read(raw: &'a [u8]) -> Option<Self> {
        let (&flags, rest) = raw.split_first()?;
        let (origin, rest) = match flags & HAS_ORIGIN {
            0 => (None, rest),
            _ => rest.split_first_chunk().map(|(origin, rest)| (Some(Origin(*origin)), rest))?,
        };
        Some(Self { qos: Qos::from_bits(flags)?, retain: flags & RETAIN != 0, origin, properties: Some(rest) })
    }
}

pub(crate) struct MqttDialect;

impl Dialect for MqttDialect {
    fn id(&self) -> DialectId {
        ID
    }

    fn decode(&self, raw: &[u8]) -> Properties {
        let mut common = Properties::default();
        let encoded = Envelope::read(raw).and_then(|envelope| envelope.properties).unwrap_or_default();
        for found in property::Properties::new(encoded, Allowed::MESSAGE).map_while(Result::ok) {
            match (found.id, found.value) {
                (CONTENT_TYPE, property::Value::Text(text)) => common.content_type = Some(text.to_owned()),
                (RESPONSE_TOPIC, property::Value::Text(topic)) => match topic.strip_prefix(QUEUE_PREFIX) {
                    Some(queue) => common.reply_to = Some(queue.to_owned()),
                    None => {
                        let key = topic::swap(topic);
                        common.reply_to = Some(format!("{TOPIC_ADDRESS}{key}"));
                        common.headers.push((REPLY_TOPIC_HEADER.to_owned(), key.into()));
                    }
                },
                (_, property::Value::Binary(data)) => {
                    (common.correlation_id, common.is_correlation_binary) = (Some(data.to_vec()), true);
                }
                (_, property::Value::Pair(name, value)) => common.headers.push((name.to_owned(), value.into())),
                _ => {}
            }
        }
        common
    }
}

/// Says by the content type that a body is encoded in AMQP 1.0, as RabbitMQ does, since MQTT has no type of message.
fn mark_if_encoded(common: &mut Properties) {
    if common.kind.as_deref() == Some("amqp-1.0") {
        common.content_type = Some("message/vnd.rabbitmq.amqp".into());
    }
}

/// A stored message's encoded properties, and where its payload starts in its body.
#[inline(always)]
pub(crate) fn content<'a>(
    broker: &Broker,
    message: &Message,
    (parts, envelope): (&Parts<'_>, &Envelope<'a>),
    version: Version,
) -> (Cow<'a, [u8]>, usize) {
    if let Some(encoded) = envelope.properties {
        return (encoded.into(), 0);
    }
    let plain_from = broker.plain_body_start(parts);
    if version != Version::V5 {
        return (Cow::default(), plain_from);
    }
    let mut common = broker.properties(message);
    if plain_from == 0 {
        mark_if_encoded(&mut common);
    }
    (translate(&common).into(), plain_from)
}

/// Encodes another protocol's properties, less any that MQTT cannot express.
pub(crate) fn translate(common: &Properties) -> Vec<u8> {
    let fits = |bytes: &[u8]| bytes.len() <= usize::from(u16::MAX);
    let is_text = |text: &str| fits(text.as_bytes()) && !text.contains('\0');
    let mut out = Vec::new();
    let mut put = |id, fields: &[&[u8]]| {
        out.push(id);
        for field in fields {
            put_binary(&mut out, field);
        }
    };
    if let Some(content_type) = common.content_type.as_deref().filter(|text| is_text(text)) {
        put(CONTENT_TYPE, &[content_type.as_bytes()]);
    }
    if let Some(topic) = response_topic(common).filter(|topic| topic::is_valid_name(topic.as_bytes())) {
        put(RESPONSE_TOPIC, &[topic.as_bytes()]);
    }
    let in_header = || match common.header(CORRELATION_HEADER)? {
        Value::Bytes(bytes) => Some(&bytes[..]),
        other => other.as_str().map(str::as_bytes),
    };
    let correlation = common.correlation_id.as_deref().or_else(in_header);
    if let Some(data) = correlation.filter(|data| fits(data)) {
        put(CORRELATION_DATA, &[data]);
    }
    let is_mapped =
        |name: &str| name == REPLY_TOPIC_HEADER || (name == CORRELATION_HEADER && common.correlation_id.is_none());
    for (name, value) in common.headers.iter().filter(|(name, _)| is_text(name) && !is_mapped(name)) {
        if let Some(text) = value.to_text().filter(|text| is_text(text)) {
            put(USER_PROPERTY, &[name.as_bytes(), text.as_bytes()]);
        }
    }
    out
}

fn response_topic(common: &Properties) -> Option<String> {
    if let Some(key) = common.header(REPLY_TOPIC_HEADER).and_then(Value::as_str) {
        return Some(topic::swap(key));
    }
    let address = common.reply_to.as_deref().filter(|address| !address.is_empty())?;
    Some(address.strip_prefix(TOPIC_ADDRESS).map_or_else(|| format!("{QUEUE_PREFIX}{address}"), topic::swap))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip(common: &Properties) -> Properties {
        let mut raw = Vec::new();
        begin(&mut raw, Some(Origin::of("a")));
        raw.extend(translate(common));
        MqttDialect.decode(&raw)
    }

    #[test]
    fn properties_come_back_as_they_went() {
        let mut common = Properties::default();
        common.content_type = Some("text/plain".into());
        (common.correlation_id, common.is_correlation_binary) = (Some(vec![0, 255]), true);
        common.reply_to = Some("amq.gen-a/b".into());
        common.headers = [("z", "1"), ("a", "2"), ("z", "3")].map(|(name, value)| (name.into(), value.into())).into();
        assert_eq!(round_trip(&common), common);

        common.reply_to = Some("amq.topic.a.b/c".into());
        common.headers.insert(0, (REPLY_TOPIC_HEADER.into(), "a.b/c".into()));
        assert_eq!(round_trip(&common), common);
    }

    #[test]
    fn what_mqtt_cannot_express_is_left_out() {
        let mut common = Properties::default();
        common.content_type = Some("a\0".into());
        common.reply_to = Some("a+b".into());
        let values = ["x".repeat(70_000).into(), Value::List(Vec::new()), Value::Bytes(vec![255]), Value::Int(7)];
        common.headers = values.map(|value| ("h".to_owned(), value)).into();
        let mut expected = Properties::default();
        expected.headers.push(("h".into(), "7".into()));
        assert_eq!(round_trip(&common), expected);
    }
}
