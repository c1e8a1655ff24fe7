//! The properties of a content header. They are stored as the sender encoded them: flags, then the present fields.

use std::ops::{Index, IndexMut};

use crossdock_core::{Dialect, DialectId, Parts, Properties, Value};

use crate::codec::frame::Reader;
use crate::codec::table;

pub(crate) const DIALECT: DialectId = DialectId(1);

/// The longest expiration in milliseconds: ten years, as in RabbitMQ.
pub(crate) const MAX_EXPIRATION: u64 = 315_360_000_000;

/// The properties of a message, in wire order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Property {
    ContentType,
    ContentEncoding,
    Headers,
    DeliveryMode,
    Priority,
    CorrelationId,
    ReplyTo,
    Expiration,
    MessageId,
    Timestamp,
    Kind,
    UserId,
    AppId,
    ClusterId,
}

const COUNT: usize = 14;

enum Shape {
    Fixed(usize),
    Short,
    Long,
}

#[inline]
fn shape(index: usize) -> Shape {
    match index {
        _ if index == Property::Headers as usize => Shape::Long,
        _ if index == Property::DeliveryMode as usize || index == Property::Priority as usize => Shape::Fixed(1),
        _ if index == Property::Timestamp as usize => Shape::Fixed(8),
        _ => Shape::Short,
    }
}

/// The contents of each field, without its length.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fields<'a>([Option<&'a [u8]>; COUNT]);

impl<'a> Fields<'a> {
    /// Finds the fields in encoded properties, without looking inside the headers.
    #[inline]
    pub(crate) fn split(raw: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(raw);
        let mut fields = Self::default();
        let mut flags = u16::from_be_bytes(reader.array()?);
        while flags != 0 {
            let index = flags.leading_zeros() as usize;
            flags ^= 0x8000 >> index;
            *fields.0.get_mut(index)? = Some(match shape(index) {
                Shape::Fixed(len) => reader.take(len)?,
                Shape::Short => reader.short_string()?,
                Shape::Long => reader.long_string()?,
            });
        }
        reader.finish(fields)
    }

    /// Encodes the fields. No short string may exceed 255 bytes.
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let present = self.0.iter().enumerate().filter_map(|(index, field)| Some((index, (*field)?)));
        out.extend(present.clone().fold(0u16, |flags, (index, _)| flags | 0x8000 >> index).to_be_bytes());
        for (index, field) in present {
            match shape(index) {
                Shape::Fixed(_) => {}
                Shape::Short => out.push(field.len() as u8),
                Shape::Long => out.extend((field.len() as u32).to_be_bytes()),
            }
            out.extend_from_slice(field);
        }
    }

    #[inline]
    pub(crate) fn byte(&self, name: Property) -> Option<u8> {
        self[name]?.first().copied()
    }

    fn text(&self, name: Property) -> Option<String> {
        self[name].map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }

    /// The encoded headers, less those whose names `unwanted` picks.
    pub(crate) fn headers_without(&self, unwanted: impl Fn(&[u8]) -> bool) -> Vec<u8> {
        let entries = table::entries(self[Property::Headers].unwrap_or_default()).flatten();
        entries.filter(|entry| !unwanted(entry.name)).map(|entry| entry.encoded).collect::<Vec<_>>().concat()
    }
}

impl<'a> Index<Property> for Fields<'a> {
    type Output = Option<&'a [u8]>;

    #[inline]
    fn index(&self, name: Property) -> &Self::Output {
        &self.0[name as usize]
    }
}

impl IndexMut<Property> for Fields<'_> {
    fn index_mut(&mut self, name: Property) -> &mut Self::Output {
        &mut self.0[name as usize]
    }
}

/// Writes an AMQP message's own properties with the broker's headers added. All else keeps its bytes.
pub(crate) fn write_amended(parts: &Parts<'_>, added: &[(String, Value)], out: &mut Vec<u8>) {
    let mut fields = Fields::split(parts.properties).unwrap_or_default();
    let mut headers = fields.headers_without(|name| added.iter().any(|(new, _)| new.as_bytes() == name));
    table::encode(added.iter().map(|(name, value)| (name, value)), &mut headers);
    if !added.is_empty() {
        fields[Property::Headers] = Some(&headers);
    }
    if parts.ttl.is_none() {
        fields[Property::Expiration] = None;
    }
    fields.write(out);
}

/// Writes the properties of a message from another protocol.
pub(crate) fn write_converted(parts: &Parts<'_>, mut properties: Properties, out: &mut Vec<u8>) {
    fn short(text: &Option<String>) -> Option<&[u8]> {
        text.as_deref().map(str::as_bytes).filter(|text| text.len() <= 255)
    }
    // Clients decode a short string as text, so any other id goes into a header, as with RabbitMQ.
    let is_text = |id: &[u8]| id.len() <= 255 && !id.contains(&0) && str::from_utf8(id).is_ok();
    if let Some(id) = properties.correlation_id.take_if(|id| !is_text(id)) {
        let id = match String::from_utf8(id) {
            Ok(text) if !text.contains('\0') && !properties.is_correlation_binary => Value::Text(text),
            Ok(text) => Value::Bytes(text.into_bytes()),
            Err(error) => Value::Bytes(error.into_bytes()),
        };
        properties.headers.push(("x-correlation-id".into(), id));
    }
    if let Some(id) = properties.message_id.take_if(|id| id.len() > 255) {
        properties.headers.push(("x-message-id".into(), id.into()));
    }
    let mut headers = Vec::new();
    let mut seen = foldhash::HashSet::default();
    table::encode(
        properties.headers.iter().filter(|(name, _)| seen.insert(name)).map(|(name, value)| (name, value)),
        &mut headers,
    );
    let mode = [1 + u8::from(parts.persistent)];
    let priority = properties.priority.map(|priority| [priority]);
    // MQTT allows a longer one, which no broker would take from a consumer that passes the message on.
    let expiration = parts.ttl.map(|ttl| ttl.min(MAX_EXPIRATION).to_string());
    let timestamp = properties.timestamp.map(u64::to_be_bytes);

    let mut fields = Fields::default();
    fields[Property::ContentType] = short(&properties.content_type);
    fields[Property::ContentEncoding] = short(&properties.content_encoding);
    fields[Property::Headers] = (!headers.is_empty()).then_some(&headers);
    fields[Property::DeliveryMode] = Some(&mode);
    fields[Property::Priority] = priority.as_ref().map(|priority| &priority[..]);
    fields[Property::CorrelationId] = properties.correlation_id.as_deref();
    fields[Property::ReplyTo] = short(&properties.reply_to);
    fields[Property::Expiration] = short(&expiration);
    fields[Property::MessageId] = short(&properties.message_id);
    fields[Property::Timestamp] = timestamp.as_ref().map(|timestamp| &timestamp[..]);
    fields[Property::Kind] = short(&properties.kind);
    fields[Property::UserId] = short(&properties.user_id);
    fields[Property::AppId] = short(&properties.app_id);
    fields.write(out);
}

pub(crate) struct AmqpDialect;

impl Dialect for AmqpDialect {
    fn id(&self) -> DialectId {
        DIALECT
    }

    fn decode(&self, raw: &[u8]) -> Properties {
        let fields = Fields::split(raw).unwrap_or_default();
        let mut properties = Properties::default();
        properties.content_type = fields.text(Property::ContentType);
        properties.content_encoding = fields.text(Property::ContentEncoding);
        properties.headers = table::decode(fields[Property::Headers].unwrap_or_default()).collect();
        properties.priority = fields.byte(Property::Priority);
        properties.correlation_id = fields[Property::CorrelationId].map(<[u8]>::to_vec);
        properties.reply_to = fields.text(Property::ReplyTo);
        properties.message_id = fields.text(Property::MessageId);
        properties.timestamp =
            fields[Property::Timestamp].and_then(|bytes| bytes.try_into().ok()).map(u64::from_be_bytes);
        properties.kind = fields.text(Property::Kind);
        properties.user_id = fields.text(Property::UserId);
        properties.app_id = fields.text(Property::AppId);
        properties
    }

    fn header(&self, raw: &[u8], name: &str) -> Option<Value> {
        let mut entries = table::entries(Fields::split(raw)?[Property::Headers]?).flatten();
        entries.find(|entry| entry.name == name.as_bytes()).map(|entry| entry.field.decode())
    }

    fn message_id(&self, raw: &[u8]) -> Option<String> {
        // One character for each byte, so that binary ids stay distinct.
        let id = Fields::split(raw)?[Property::MessageId]?;
        Some(str::from_utf8(id).map_or_else(|_| id.iter().copied().map(char::from).collect(), str::to_owned))
    }
}

#[cfg(test)]
mod tests {
    use crossdock_core::Draft;

    use super::*;

    #[test]
    fn converted_properties_decode_to_what_they_were() {
        let mut properties = Properties::default();
        properties.content_type = Some("text/plain".into());
        properties.priority = Some(4);
        properties.timestamp = Some(1_700_000_000);
        properties.correlation_id = Some(b"request".to_vec());
        properties.app_id = Some("shop".into());
        properties.headers = vec![("n".into(), Value::Int(-3))];
        let mut raw = Vec::new();
        write_converted(&Draft::new(b"", b"", b"").to_message().unwrap().parts(), properties.clone(), &mut raw);
        assert_eq!(AmqpDialect.decode(&raw), properties);
        assert_eq!(AmqpDialect.header(&raw, "n"), Some(Value::Int(-3)));
        for cut in 0..raw.len() {
            assert!(Fields::split(&raw[..cut]).is_none(), "cut at byte {cut}");
        }
    }

    #[test]
    fn amending_keeps_the_senders_header_types() {
        let mut draft = Draft::new(b"", b"", b"");
        draft.properties = b"\x21\0\0\0\0\x08\x01ab\xff\x01xt\x01\x0210";
        let mut raw = Vec::new();
        write_amended(&draft.to_message().unwrap().parts(), &[("x".into(), Value::Null)], &mut raw);
        assert_eq!(raw, b"\x20\0\0\0\0\x07\x01ab\xff\x01xV");
    }
}
