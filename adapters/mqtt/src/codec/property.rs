//! The properties of MQTT 5.

use super::Reader;
use crate::fault::{Fault, Reason, Result};

pub(crate) const PAYLOAD_FORMAT: u8 = 0x01;
pub(crate) const MESSAGE_EXPIRY: u8 = 0x02;
pub(crate) const CONTENT_TYPE: u8 = 0x03;
pub(crate) const RESPONSE_TOPIC: u8 = 0x08;
pub(crate) const CORRELATION_DATA: u8 = 0x09;
pub(crate) const SUBSCRIPTION_ID: u8 = 0x0B;
pub(crate) const SESSION_EXPIRY: u8 = 0x11;
pub(crate) const SERVER_KEEP_ALIVE: u8 = 0x13;
pub(crate) const AUTHENTICATION_METHOD: u8 = 0x15;
pub(crate) const AUTHENTICATION_DATA: u8 = 0x16;
pub(crate) const REQUEST_PROBLEM_INFORMATION: u8 = 0x17;
pub(crate) const WILL_DELAY: u8 = 0x18;
pub(crate) const REQUEST_RESPONSE_INFORMATION: u8 = 0x19;
pub(crate) const SERVER_REFERENCE: u8 = 0x1C;
pub(crate) const REASON_STRING: u8 = 0x1F;
pub(crate) const RECEIVE_MAXIMUM: u8 = 0x21;
pub(crate) const TOPIC_ALIAS_MAXIMUM: u8 = 0x22;
pub(crate) const TOPIC_ALIAS: u8 = 0x23;
pub(crate) const MAXIMUM_QOS: u8 = 0x24;
pub(crate) const RETAIN_AVAILABLE: u8 = 0x25;
pub(crate) const USER_PROPERTY: u8 = 0x26;
pub(crate) const MAXIMUM_PACKET_SIZE: u8 = 0x27;
/// The first and the last of the flags by which a server says which kinds of subscription it has.
const WILDCARDS_AVAILABLE: u8 = 0x28;
const SHARING_AVAILABLE: u8 = 0x2A;

/// The bytes of all properties of one packet.
pub(crate) const MAX_LEN: usize = 256 << 10;

/// Property identifiers, as bits.
#[derive(Clone, Copy)]
pub(crate) struct Allowed(u64);

impl Allowed {
    /// The properties that travel with a message.
    pub(crate) const MESSAGE: Self = Self::of(&[PAYLOAD_FORMAT, CONTENT_TYPE, RESPONSE_TOPIC, CORRELATION_DATA]);

    pub(crate) const ANY: Self = Self(u64::MAX);

    /// Allows `ids` and user properties.
    pub(crate) const fn of(ids: &[u8]) -> Self {
        Self(1 << USER_PROPERTY).and(ids)
    }

    pub(crate) const fn and(self, ids: &[u8]) -> Self {
        match ids {
            [] => self,
            [id, rest @ ..] => Self(self.0 | 1 << *id).and(rest),
        }
    }

    #[inline]
    pub(crate) fn contains(self, id: u8) -> bool {
        id < 64 && self.0 & 1 << id != 0
    }
}

pub(crate) enum Value<'a> {
    Number(u32),
    Text(&'a str),
    Binary(&'a [u8]),
    Pair(&'a str, &'a str),
}

pub(crate) struct Property<'a> {
    pub id: u8,
    pub value: Value<'a>,
    /// The property as it was sent, with its identifier.
    pub encoded: &'a [u8],
}

/// Reads properties, and checks each against the rules for its kind. Stop at the first error.
pub(crate) struct Properties<'a> {
    reader: Reader<'a>,
    allowed: Allowed,
    seen: u64,
}

impl<'a> Reader<'a> {
    #[inline]
    pub(crate) fn properties(&mut self, allowed: Allowed) -> Result<Properties<'a>> {
        let len = self.varint()?;
        let encoded = self.take(len)?;
        if len > MAX_LEN {
            return Err(Fault::new(Reason::PacketTooLarge, format!("properties may take at most {MAX_LEN} bytes")));
        }
        Ok(Properties::new(encoded, allowed))
    }

    pub(crate) fn check_properties(&mut self, allowed: Allowed) -> Result<()> {
        self.properties(allowed)?.try_for_each(|property| property.map(drop))
    }
}

impl<'a> Properties<'a> {
    #[inline]
    pub(crate) fn new(encoded: &'a [u8], allowed: Allowed) -> Self {
        Self { reader: Reader(encoded), allowed, seen: 0 }
    }

    fn read(&mut self) -> Result<Property<'a>> {
        let start = self.reader.0;
        let reader = &mut self.reader;
        let id = reader.u8()?;
        if !self.allowed.contains(id) {
            return Err(Fault::malformed(format!("property {id:#04x} does not belong in this packet")));
        }
        if self.seen & 1 << id != 0 && id != USER_PROPERTY {
            return Err(Fault::protocol(format!("property {id:#04x} is given twice")));
        }
        self.seen |= 1 << id;
        let value = match id {
            PAYLOAD_FORMAT | REQUEST_PROBLEM_INFORMATION | REQUEST_RESPONSE_INFORMATION => {
                Value::Number(reader.u8()?.into())
            }
            MAXIMUM_QOS | RETAIN_AVAILABLE | WILDCARDS_AVAILABLE..=SHARING_AVAILABLE => {
                Value::Number(reader.u8()?.into())
            }
            RECEIVE_MAXIMUM | TOPIC_ALIAS_MAXIMUM | TOPIC_ALIAS | SERVER_KEEP_ALIVE => {
                Value::Number(reader.u16()?.into())
            }
            MESSAGE_EXPIRY | SESSION_EXPIRY | WILL_DELAY | MAXIMUM_PACKET_SIZE => Value::Number(reader.u32()?),
            SUBSCRIPTION_ID => Value::Number(reader.varint()? as u32),
            CORRELATION_DATA | AUTHENTICATION_DATA => Value::Binary(reader.binary()?),
            USER_PROPERTY => Value::Pair(reader.text()?, reader.text()?),
            _ => Value::Text(reader.text()?),
        };
        match (id, &value) {
            (PAYLOAD_FORMAT | REQUEST_PROBLEM_INFORMATION | REQUEST_RESPONSE_INFORMATION, Value::Number(2..)) => {
                Err(Fault::protocol(format!("property {id:#04x} must be 0 or 1")))
            }
            (RECEIVE_MAXIMUM | MAXIMUM_PACKET_SIZE | SUBSCRIPTION_ID, Value::Number(0)) => {
                Err(Fault::protocol(format!("property {id:#04x} must not be zero")))
            }
            (RESPONSE_TOPIC, Value::Text(topic)) if !crate::topic::is_valid_name(topic.as_bytes()) => {
                Err(Fault::protocol("a response topic must not be empty, or contain + or #"))
            }
            _ => Ok(Property { id, value, encoded: &start[..start.len() - reader.0.len()] }),
        }
    }
}

impl<'a> Iterator for Properties<'a> {
    type Item = Result<Property<'a>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        (!self.reader.is_empty()).then(|| self.read())
    }
}
