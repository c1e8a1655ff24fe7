//! PUBLISH, read without copying and written straight into the output.

use super::frame::{DUPLICATE, PUBLISH};
use super::property::{Allowed, MESSAGE_EXPIRY, SUBSCRIPTION_ID, TOPIC_ALIAS, Value};
use super::{Qos, Reader, Version, put_varint, varint_len};
use crate::fault::{Fault, Result};
use crate::topic;

const ALLOWED: Allowed = Allowed::MESSAGE.and(&[MESSAGE_EXPIRY, TOPIC_ALIAS, SUBSCRIPTION_ID]);

/// A PUBLISH from a client.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct IncomingPublish<'a> {
    /// The topic is not checked yet, since an alias may stand in for it.
    pub topic: &'a [u8],
    pub qos: Qos,
    pub retain: bool,
    /// The packet identifier, or zero at QoS 0.
    pub id: u16,
    pub alias: Option<u16>,
    /// The Message Expiry Interval, in seconds.
    pub expiry: Option<u32>,
    pub payload: &'a [u8],
}

impl<'a> IncomingPublish<'a> {
    /// Appends the properties that travel with the message to `passed_on`.
    #[inline]
    pub(crate) fn read(flags: u8, body: &'a [u8], version: Version, passed_on: &mut Vec<u8>) -> Result<Self> {
        let qos = Qos::from_bits(flags >> 1).ok_or_else(|| Fault::malformed("there is no QoS 3"))?;
        if qos == Qos::Zero && flags & DUPLICATE != 0 && version != Version::V31 {
            return Err(Fault::malformed("a message at QoS 0 cannot be a duplicate"));
        }
        let mut reader = Reader(body);
        let topic = reader.binary()?;
        let id = if qos == Qos::Zero { 0 } else { reader.packet_id()? };
        let mut alias = None;
        let mut expiry = None;
        if version == Version::V5 {
            for property in reader.properties(ALLOWED)? {
                let property = property?;
                match (property.id, property.value) {
                    (TOPIC_ALIAS, Value::Number(number)) => alias = Some(number as u16),
                    (MESSAGE_EXPIRY, Value::Number(seconds)) => expiry = Some(seconds),
                    (SUBSCRIPTION_ID, _) => {
                        return Err(Fault::protocol("only a server may put a subscription identifier in a PUBLISH"));
                    }
                    _ => passed_on.extend_from_slice(property.encoded),
                }
            }
        }
        Ok(Self { topic, qos, retain: flags & 1 != 0, id, alias, expiry, payload: reader.0 })
    }
}

/// A PUBLISH for a client.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OutgoingPublish<'a> {
    /// The topic as a routing key. Empty if the client knows the alias.
    pub key: &'a [u8],
    pub qos: Qos,
    pub retain: bool,
    pub duplicate: bool,
    pub id: u16,
    pub alias: Option<u16>,
    /// The Message Expiry Interval, in seconds.
    pub expiry: Option<u32>,
    pub subscription_ids: &'a [u32],
    /// The other properties, encoded.
    pub properties: &'a [u8],
    pub payload: &'a [u8],
}

impl OutgoingPublish<'_> {
    #[inline]
    fn properties_len(&self) -> usize {
        let ids: usize = self.subscription_ids.iter().map(|&id| 1 + varint_len(id as usize)).sum();
        self.properties.len() + ids + self.alias.map_or(0, |_| 3) + self.expiry.map_or(0, |_| 5)
    }

    #[inline(always)]
    fn remaining_len(&self, version: Version) -> usize {
        let properties = (version == Version::V5).then(|| self.properties_len()).map_or(0, |len| varint_len(len) + len);
        2 + self.key.len() + if self.qos == Qos::Zero { 0 } else { 2 } + properties + self.payload.len()
    }

    /// The size of the whole packet.
    #[inline(always)]
    pub(crate) fn size(&self, version: Version) -> usize {
        let remaining = self.remaining_len(version);
        1 + varint_len(remaining) + remaining
    }

    #[inline(always)]
    pub(crate) fn write(&self, version: Version, out: &mut Vec<u8>) {
        let remaining = self.remaining_len(version);
        out.reserve(5 + remaining);
        self.write_start(version, remaining, out);
        out.extend_from_slice(self.payload);
    }

    /// Writes all but the payload.
    pub(crate) fn write_head(&self, version: Version, out: &mut Vec<u8>) {
        self.write_start(version, self.remaining_len(version), out);
    }

    #[inline(always)]
    fn write_start(&self, version: Version, remaining: usize, out: &mut Vec<u8>) {
        out.push(PUBLISH | (u8::from(self.duplicate) * DUPLICATE) | (self.qos as u8) << 1 | u8::from(self.retain));
        put_varint(out, remaining);
        out.extend_from_slice(&(self.key.len() as u16).to_be_bytes());
        topic::put_swapped(out, self.key);
        if self.qos != Qos::Zero {
            out.extend_from_slice(&self.id.to_be_bytes());
        }
        if version == Version::V5 {
            self.write_properties(out);
        }
    }

    #[inline]
    fn write_properties(&self, out: &mut Vec<u8>) {
        put_varint(out, self.properties_len());
        if let Some(alias) = self.alias {
            out.push(TOPIC_ALIAS);
            out.extend_from_slice(&alias.to_be_bytes());
        }
        if let Some(seconds) = self.expiry {
            out.push(MESSAGE_EXPIRY);
            out.extend_from_slice(&seconds.to_be_bytes());
        }
        for &id in self.subscription_ids {
            out.push(SUBSCRIPTION_ID);
            put_varint(out, id as usize);
        }
        out.extend_from_slice(self.properties);
    }
}
