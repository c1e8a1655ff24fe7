//! A message on its way through a link. It is in AMQP's form, so one that came by AMQP keeps its headers' types.

use amq_protocol::frame::WriteContext;
use amq_protocol::protocol::basic::{gen_properties, parse_properties};
use anyhow::{Result, anyhow};
use crossdock_core::{Broker, Delivery, DialectId, Parts, Properties, Value};
use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable, ShortString};

use crate::fields;

type Get = fn(&BasicProperties) -> &Option<ShortString>;
type Set = fn(BasicProperties, ShortString) -> BasicProperties;

/// The properties that are text.
pub(crate) const TEXTS: [(&str, Get, Set); 10] = [
    ("content_type", BasicProperties::content_type, BasicProperties::with_content_type),
    ("content_encoding", BasicProperties::content_encoding, BasicProperties::with_content_encoding),
    ("correlation_id", BasicProperties::correlation_id, BasicProperties::with_correlation_id),
    ("reply_to", BasicProperties::reply_to, BasicProperties::with_reply_to),
    ("expiration", BasicProperties::expiration, BasicProperties::with_expiration),
    ("message_id", BasicProperties::message_id, BasicProperties::with_message_id),
    ("type", BasicProperties::kind, BasicProperties::with_type),
    ("user_id", BasicProperties::user_id, BasicProperties::with_user_id),
    ("app_id", BasicProperties::app_id, BasicProperties::with_app_id),
    ("cluster_id", BasicProperties::cluster_id, BasicProperties::with_cluster_id),
];

/// A message that circles between queues or shovels must not grow for ever.
const MAX_HISTORY: usize = 100;

pub(crate) struct Parcel {
    pub exchange: String,
    pub routing_key: String,
    pub redelivered: bool,
    pub properties: BasicProperties,
    pub body: Vec<u8>,
}

impl Parcel {
    /// `amqp` is the dialect whose raw properties are those of an AMQP content header.
    pub(crate) fn from_delivery(broker: &Broker, amqp: DialectId, delivery: &Delivery) -> Self {
        let parts = delivery.message.parts();
        let own = (parts.dialect == amqp).then(|| parse_properties(parts.properties).ok()).flatten();
        let own = own.map(|(_, properties)| properties).filter(|properties| encode(properties).is_ok());
        let mut parcel = Self {
            exchange: String::from_utf8_lossy(parts.exchange).into_owned(),
            routing_key: String::from_utf8_lossy(parts.routing_key).into_owned(),
            redelivered: delivery.redelivered,
            properties: own.unwrap_or_else(|| convert(&parts, broker.properties(&delivery.message))),
            body: parts.body.to_vec(),
        };
        if delivery.may_have_added_headers() {
            let added = fields::table(delivery.added_headers());
            parcel.change_headers(|headers| {
                added.inner().iter().for_each(|(name, it)| _ = headers.insert(name.clone(), it.clone()))
            });
        }
        if parts.ttl.is_none() {
            parcel.remove_property("expiration");
        }
        parcel
    }

    pub(crate) fn header(&self, name: &str) -> Option<&AMQPValue> {
        self.properties.headers().as_ref()?.inner().get(name)
    }

    pub(crate) fn change_headers(&mut self, change: impl FnOnce(&mut FieldTable)) {
        let mut headers = self.properties.headers().clone().unwrap_or_default();
        change(&mut headers);
        self.properties = std::mem::take(&mut self.properties).with_headers(headers);
    }

    /// The entries of a header that lists where the message has been, the latest first.
    pub(crate) fn history(&self, header: &str) -> impl Iterator<Item = &FieldTable> {
        self.header(header).and_then(AMQPValue::as_array).into_iter().flatten().filter_map(AMQPValue::as_field_table)
    }

    pub(crate) fn add_to_history(&mut self, header: &'static str, latest: FieldTable) {
        let earlier = self.history(header).take(MAX_HISTORY - 1).cloned();
        let all: Vec<_> = [latest].into_iter().chain(earlier).map(AMQPValue::FieldTable).collect();
        self.change_headers(|headers| _ = headers.insert(header.into(), AMQPValue::FieldArray(all.into())));
    }

    /// Takes on those of `others` that are set.
    pub(crate) fn overlay(&mut self, others: &BasicProperties) {
        self.properties = overlay(std::mem::take(&mut self.properties), others, "");
    }

    /// `name` is one of [`TEXTS`].
    pub(crate) fn remove_property(&mut self, name: &str) {
        if TEXTS.iter().any(|(found, get, _)| *found == name && get(&self.properties).is_some()) {
            self.properties = overlay(BasicProperties::default(), &self.properties, name);
        }
    }
}

fn overlay(mut base: BasicProperties, top: &BasicProperties, except: &str) -> BasicProperties {
    for (_, get, set) in TEXTS.into_iter().filter(|text| text.0 != except) {
        base = get(top).clone().into_iter().fold(base, set);
    }
    base = top.headers().clone().into_iter().fold(base, BasicProperties::with_headers);
    base = top.delivery_mode().iter().copied().fold(base, BasicProperties::with_delivery_mode);
    base = top.priority().iter().copied().fold(base, BasicProperties::with_priority);
    top.timestamp().iter().copied().fold(base, BasicProperties::with_timestamp)
}

pub(crate) fn encode(properties: &BasicProperties) -> Result<Vec<u8>> {
    let written = gen_properties(properties)(WriteContext::from(Vec::new()));
    written.map(|done| done.write).map_err(|error| anyhow!("cannot encode a message's properties: {error}"))
}

/// As an AMQP consumer would get them. What does not fit is left out.
fn convert(parts: &Parts<'_>, mut from: Properties) -> BasicProperties {
    let as_text = |id: &[u8]| str::from_utf8(id).ok().and_then(fields::short).map(String::from);
    if let Some(id) = from.correlation_id.take_if(|id| as_text(id).is_none()) {
        from.headers.push(("x-correlation-id".into(), Value::Bytes(id)));
    }
    // In the order of `TEXTS`.
    let texts = [
        from.content_type,
        from.content_encoding,
        from.correlation_id.as_deref().and_then(as_text),
        from.reply_to,
        parts.ttl.map(|ttl| ttl.to_string()),
        from.message_id,
        from.kind,
        from.user_id,
        from.app_id,
    ];
    let mut to = BasicProperties::default().with_delivery_mode(1 + u8::from(parts.persistent));
    for (text, (_, _, set)) in texts.into_iter().zip(TEXTS) {
        to = text.as_deref().and_then(fields::short).into_iter().fold(to, set);
    }
    to = from.priority.into_iter().fold(to, BasicProperties::with_priority);
    to = from.timestamp.into_iter().fold(to, BasicProperties::with_timestamp);
    if from.headers.is_empty() { to } else { to.with_headers(fields::table(from.headers)) }
}
