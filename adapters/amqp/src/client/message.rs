//! A message in AMQP's form. What is not changed keeps its bytes.

use crossdock_core::{Annotations, Broker, Delivery, Draft, Value};

use super::{Error, Property};
use crate::codec::{frame, table};
use crate::deliver::write_properties;
use crate::dialect::{DIALECT, Fields};
use crate::fault::Fault;
use crate::publish::{expiration, routing_keys};

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub exchange: Vec<u8>,
    pub routing_key: Vec<u8>,
    pub redelivered: bool,
    /// The properties, encoded as in a content header.
    pub(super) properties: Vec<u8>,
    pub body: Vec<u8>,
}

impl Default for Message {
    fn default() -> Self {
        Self {
            exchange: Vec::new(),
            routing_key: Vec::new(),
            redelivered: false,
            properties: vec![0, 0],
            body: Vec::new(),
        }
    }
}

impl Message {
    /// The message as an AMQP consumer would get it.
    pub fn from_delivery(delivery: &Delivery, broker: &Broker) -> Self {
        let parts = delivery.message.parts();
        let mut properties = Vec::new();
        write_properties(&mut properties, delivery, &parts, broker);
        let exchange = parts.exchange.to_vec();
        let routing_key = parts.routing_key.to_vec();
        let body = parts.body.to_vec();
        Self { exchange, routing_key, redelivered: delivery.redelivered, properties, body }
    }

    pub fn size(&self) -> usize {
        self.routing_key.len() + self.properties.len() + self.body.len()
    }

    /// The routing key as far as AMQP can carry it.
    pub(super) fn sent_key(&self) -> &[u8] {
        frame::truncate_short_string(&self.routing_key)
    }

    /// The bytes of a property, without its length. Numbers are big-endian.
    pub fn property(&self, name: Property) -> Option<&[u8]> {
        Fields::split(&self.properties)?[name]
    }

    /// `value` must fit the property.
    pub fn set_property(&mut self, name: Property, value: Option<&[u8]>) {
        let Some(mut fields) = Fields::split(&self.properties).filter(|fields| fields[name] != value) else { return };
        fields[name] = value;
        let mut changed = Vec::new();
        fields.write(&mut changed);
        self.properties = changed;
    }

    pub fn header(&self, name: &str) -> Option<Value> {
        let mut entries = table::entries(self.property(Property::Headers)?).flatten();
        entries
            .find(|entry| entry.name == name.as_bytes() && entry.field.is_well_formed())
            .map(|entry| entry.field.decode())
    }

    pub fn set_header(&mut self, name: &str, value: Option<Value>) {
        let Some(fields) = Fields::split(&self.properties) else { return };
        if value.is_some() || self.header(name).is_some() {
            let mut headers = fields.headers_without(|found| found == name.as_bytes());
            if let Some(value) = &value {
                table::encode([(&name.to_owned(), value)], &mut headers);
            }
            self.set_property(Property::Headers, Some(&headers));
        }
    }

    /// The keys of its `CC` header, by which it is routed as well.
    pub fn extra_keys(&self) -> Option<Annotations> {
        Some(Annotations::with_extra_keys(routing_keys("CC", self.header("CC")?).ok()?, Vec::new()))
    }

    /// Fails if the broker would refuse the message's properties from an AMQP publisher.
    pub fn to_draft(&self) -> Result<Draft<'_>, Error> {
        let invalid = |text: &str| Error::Refused { code: 406, text: text.to_owned() };
        let is_well_formed = |fields: &Fields<'_>| {
            let mut entries = table::entries(fields[Property::Headers].unwrap_or_default());
            entries.all(|entry| entry.is_some_and(|entry| entry.field.is_well_formed()))
        };
        let fields = Fields::split(&self.properties).filter(is_well_formed);
        let fields = fields.ok_or_else(|| invalid("its properties are malformed, or nested over 64 deep"))?;
        let mut draft = Draft::new(&self.exchange, &self.routing_key, &self.body);
        draft.dialect = DIALECT;
        draft.properties = &self.properties;
        draft.persistent = fields.byte(Property::DeliveryMode) == Some(2);
        draft.priority = fields.byte(Property::Priority).unwrap_or(0);
        let ttl = fields[Property::Expiration].map(expiration).transpose();
        draft.ttl = ttl.map_err(|fault: Fault| invalid(fault.text()))?;
        Ok(draft)
    }
}
