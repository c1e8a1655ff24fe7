//! How other protocols and the core see an AMQP 1.0 message, by RabbitMQ's tables of conversions.

use std::fmt::Write as _;

use crossdock_core::{Dialect, DialectId, Properties, Value};

use crate::address;
use crate::item::Item;
use crate::stored::{Property, Stored, VALUE, take_section_code};

/// A message that came over a link.
pub const AMQP10: DialectId = DialectId(5);

/// A message that came as a stream's entry. Stream clients get it back with nothing added.
pub const STREAM_ENTRY: DialectId = DialectId(6);

/// The type of a message whose body is AMQP's sections.
pub(crate) const ENCODED_KIND: &str = "amqp-1.0";

pub(crate) const KIND: &str = "x-basic-type";
pub(crate) const FILTER_VALUE: &str = "x-stream-filter-value";
pub(crate) const MESSAGE_ID: &str = "x-message-id";
const MESSAGE_GROUP: &str = "x-message-group";
const DELIVER_AT: &str = "x-deliver-at";

/// Where JMS and Azure's clients put a delivery time.
const DELIVERY_TIMES: [&str; 2] = ["x-opt-delivery-time", "x-opt-scheduled-enqueue-time"];

/// What the broker has written on a message that a client sends on. Other protocols have their own places for it.
const NOT_HEADERS: [&str; 4] = ["x-exchange", "x-routing-key", "x-opt-deaths", KIND];

/// Reads the messages of [`AMQP10`] or of [`STREAM_ENTRY`].
pub struct Amqp10Dialect(pub DialectId);

fn text(item: Item<'_>) -> Option<String> {
    item.to_value().to_text()
}

/// What a filter compares. Unlike in a header, a time keeps its milliseconds and any binary data is comparable.
pub fn filter_value_of(item: Item<'_>) -> Value {
    match (item.as_timestamp(), item.as_binary()) {
        (Some(millis), _) => Value::Int(millis),
        (_, Some(bytes)) => Value::Text(text_or_hex(bytes)),
        _ => item.to_value(),
    }
}

fn text_or_hex(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map(str::to_owned).unwrap_or_else(|_| {
        bytes.iter().fold("0x".into(), |mut hex, byte| {
            let _ = write!(hex, "{byte:02x}");
            hex
        })
    })
}

impl Stored<'_> {
    fn delivery_time(&self) -> Option<Value> {
        let given = DELIVERY_TIMES.iter().find_map(|name| self.annotations.get(name))?;
        // JMS writes zero or the time of sending on a message without a delay.
        given.as_timestamp().or(given.as_i64()).filter(|&millis| millis > 0).map(Value::Int)
    }

    fn marked_filter_value(&self) -> Option<Value> {
        self.marks.filter_value.map(|value| Value::Text(String::from_utf8_lossy(value).into_owned()))
    }
}

fn header_value(name: &str, item: Item<'_>) -> Value {
    if name == DELIVER_AT { filter_value_of(item) } else { item.to_value() }
}

impl Dialect for Amqp10Dialect {
    fn id(&self) -> DialectId {
        self.0
    }

    fn decode(&self, raw: &[u8]) -> Properties {
        let stored = Stored::read(raw);
        let field = |name| stored.property(name);
        let mut common = Properties::default();
        common.priority = stored.header.fields().and_then(|[_, priority]| priority.as_u64()?.try_into().ok());
        common.content_type = field(Property::ContentType).and_then(text);
        common.content_encoding = field(Property::ContentEncoding).and_then(text);
        common.user_id = field(Property::UserId).and_then(text);
        common.app_id = field(Property::GroupId).and_then(text);
        common.reply_to = field(Property::ReplyTo).and_then(|it| it.as_str()).map(address::to_reply_to);
        common.timestamp = field(Property::CreationTime).and_then(|it| (it.as_timestamp()? / 1000).try_into().ok());
        common.correlation_id = field(Property::CorrelationId)
            .and_then(|id| id.as_binary().map(<[u8]>::to_vec).or_else(|| text(id).map(String::into_bytes)));
        common.kind = if stored.has_encoded_body() {
            Some(ENCODED_KIND.into())
        } else {
            stored.annotations.get(KIND).and_then(text)
        };

        let annotations = stored.annotations.entries().filter_map(|(name, value)| Some((name.as_str()?, value)));
        let annotations = annotations.filter(|(name, _)| name.starts_with("x-") && !NOT_HEADERS.contains(name));
        let own = stored.application_properties.entries().filter_map(|(name, value)| Some((name.as_str()?, value)));
        for (name, item) in annotations.chain(own) {
            common.headers.push((if name == "x-cc" { "CC" } else { name }.to_owned(), header_value(name, item)));
        }
        for (name, value) in [(FILTER_VALUE, stored.marked_filter_value()), (DELIVER_AT, stored.delivery_time())] {
            if let Some(value) = value.filter(|_| common.header(name).is_none()) {
                common.headers.push((name.into(), value));
            }
        }
        match field(Property::MessageId).map(|id| (text(id).filter(|text| !text.contains('\0')), id)) {
            Some((None, id)) => common.headers.push((MESSAGE_ID.into(), id.to_value())),
            id => common.message_id = id.and_then(|(text, _)| text),
        }
        common
    }

    #[inline]
    fn header(&self, raw: &[u8], name: &str) -> Option<Value> {
        // Streams ask twice for each message, and most of theirs have only a body.
        if let [0, 0x53, crate::stored::DATA, ..] = raw {
            return None;
        }
        let stored = Stored::read(raw);
        let annotation = name.starts_with("x-").then(|| stored.annotations.get(name)).flatten();
        match (annotation.or_else(|| stored.application_properties.get(name)), name) {
            (_, FILTER_VALUE) if stored.marks.filter_value.is_some() => stored.marked_filter_value(),
            (Some(item), _) => Some(header_value(name, item)),
            (None, MESSAGE_GROUP) => stored.property(Property::GroupId).map(|group| group.to_value()),
            (None, DELIVER_AT) => stored.delivery_time(),
            _ => None,
        }
    }

    fn message_id(&self, raw: &[u8]) -> Option<String> {
        filter_value_of(Stored::read(raw).property(Property::MessageId)?).to_text()
    }

    fn property(&self, raw: &[u8], name: &str) -> Option<Value> {
        let index = Property::NAMES.iter().position(|&known| known == name)?;
        Stored::read(raw).properties.elements().nth(index).map(filter_value_of)
    }

    fn application_property(&self, raw: &[u8], name: &str) -> Option<Value> {
        Stored::read(raw).application_properties.get(name).map(filter_value_of)
    }

    fn plain_body_start(&self, raw: &[u8], body: &[u8]) -> usize {
        let plain = || {
            let mut rest = body;
            take_section_code(&mut rest).filter(|&code| code == VALUE && Stored::read(raw).has_encoded_body())?;
            let value = Item::split(&mut rest)?;
            value.as_text_bytes().or(value.as_binary())
        };
        plain().map_or(0, |plain| body.len() - plain.len())
    }
}
