//! The packets that a server sends.

use super::{Ack, Invalid, Message, Qos, Version};
use crate::codec::frame::{self, DISCONNECT, MAX_CONTROL, MAX_PACKET, PUBLISH};
use crate::codec::property::{
    Allowed, MAXIMUM_PACKET_SIZE, MAXIMUM_QOS, RECEIVE_MAXIMUM, RETAIN_AVAILABLE, SERVER_KEEP_ALIVE, Value,
};
use crate::codec::publish::IncomingPublish;
use crate::codec::{Reader, text, varint};
use crate::fault::{Fault, Result};

/// The most that comes before the properties of a PUBLISH: its topic and its packet identifier.
const LONGEST_HEAD: usize = 2 + u16::MAX as usize + 2;

#[derive(Debug, PartialEq)]
pub enum Packet<'a> {
    ConnAck(ConnAck),
    /// The message and its packet identifier, which is zero at QoS 0.
    Publish(Message<'a>, u16),
    /// A PUBLISH that is over the limit. It is returned before it has all arrived, so that the rest can be skipped.
    TooLarge(Qos, u16),
    /// With its packet identifier and its reason code.
    Ack(Ack, u16, u8),
    /// With its packet identifier and the reason code of its first filter.
    SubAck(u16, u8),
    UnsubAck,
    Pong,
    Disconnect(u8),
}

/// A server's answer to CONNECT. What it leaves open has the protocol's default.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConnAck {
    /// As MQTT 5 has it, whatever the version.
    pub code: u8,
    pub session_present: bool,
    pub receive_maximum: u16,
    pub max_qos: Qos,
    pub takes_retained: bool,
    pub max_packet: usize,
    pub keep_alive: Option<u16>,
}

impl ConnAck {
    pub fn is_for_wrong_version(&self) -> bool {
        self.code == 0x84
    }

    fn read(mut reader: Reader<'_>, version: Version) -> Result<Self> {
        let session_present = reader.u8()? & 1 != 0;
        let code = match reader.u8()? {
            old @ 1..=5 => [0x84, 0x85, 0x88, 0x86, 0x87][usize::from(old) - 1],
            code => code,
        };
        let mut connack = Self {
            code,
            session_present,
            receive_maximum: u16::MAX,
            max_qos: Qos::Two,
            takes_retained: true,
            max_packet: MAX_PACKET,
            keep_alive: None,
        };
        // A server that lacks MQTT 5 refuses in its own version.
        if version != Version::V5 || reader.is_empty() {
            return Ok(connack);
        }
        for property in reader.properties(Allowed::ANY)? {
            let property = property?;
            let Value::Number(number) = property.value else { continue };
            match property.id {
                RECEIVE_MAXIMUM => connack.receive_maximum = number as u16,
                MAXIMUM_QOS => connack.max_qos = Qos::from_bits(number as u8).unwrap_or(Qos::Two),
                RETAIN_AVAILABLE => connack.takes_retained = number != 0,
                MAXIMUM_PACKET_SIZE => connack.max_packet = MAX_PACKET.min(number as usize),
                SERVER_KEEP_ALIVE => connack.keep_alive = Some(number as u16),
                _ => {}
            }
        }
        Ok(connack)
    }
}

impl<'a> Packet<'a> {
    /// The packet that starts `input` and its length, once enough of it is there. `max_publish` is at least 1 KiB.
    pub fn read(input: &'a [u8], version: Version, max_publish: usize) -> Result<Option<(Self, usize)>, Invalid> {
        let Some((&first, rest)) = input.split_first() else { return Ok(None) };
        let Some((remaining, len_len)) = varint(rest)? else { return Ok(None) };
        let (len, body) = (1 + len_len + remaining, &rest[len_len..]);
        if first & 0xF0 != PUBLISH {
            frame::check_size(len, MAX_CONTROL)?;
        } else if len > max_publish {
            let Some(head) = body.get(..remaining.min(LONGEST_HEAD)) else { return Ok(None) };
            let IncomingPublish { qos, id, .. } = IncomingPublish::read(first, head, Version::V31, &mut Vec::new())?;
            return Ok(Some((Self::TooLarge(qos, id), len)));
        }
        let Some(body) = body.get(..remaining) else { return Ok(None) };
        Ok(Some((Self::decode(first, body, version)?, len)))
    }

    pub fn is_publish(input: &[u8]) -> bool {
        frame::starts_with_publish(input)
    }

    fn decode(first: u8, body: &'a [u8], version: Version) -> Result<Self> {
        let mut reader = Reader(body);
        let mut ack = |kind| Ok(Self::Ack(kind, reader.packet_id()?, reader.u8().unwrap_or(0)));
        match first & 0xF0 {
            0x20 => ConnAck::read(reader, version).map(Self::ConnAck),
            PUBLISH => {
                let mut properties = Vec::new();
                let IncomingPublish { topic, qos, retain, id, expiry, payload, .. } =
                    IncomingPublish::read(first & 0x0F, body, version, &mut properties)?;
                let (topic, properties) = (text(topic)?.into(), properties.into());
                Ok(Self::Publish(Message { topic, qos, retain, expiry, properties, payload }, id))
            }
            0x40 => ack(Ack::PubAck),
            0x50 => ack(Ack::PubRec),
            0x60 => ack(Ack::PubRel),
            0x70 => ack(Ack::PubComp),
            0x90 => {
                let id = reader.packet_id()?;
                if version == Version::V5 {
                    reader.check_properties(Allowed::ANY)?;
                }
                Ok(Self::SubAck(id, reader.u8()?))
            }
            0xB0 => Ok(Self::UnsubAck),
            0xD0 => Ok(Self::Pong),
            DISCONNECT => Ok(Self::Disconnect(reader.u8().unwrap_or(0))),
            _ => Err(Fault::malformed(format!("no packet of an MQTT server starts with the byte {first:#04x}"))),
        }
    }
}

/// A reason code in words.
pub fn describe_code(code: u8) -> String {
    let meaning = match code {
        0x84 => "unsupported protocol version",
        0x85 => "client id not valid",
        0x86 => "bad user name or password",
        0x87 => "not authorized",
        0x88 | 0x89 => "server unavailable",
        0x8B => "server shutting down",
        0x8E => "another client has the same id",
        0x8F | 0x90 => "topic not valid",
        0x95 => "packet too large",
        0x97 => "quota exceeded",
        0x99 => "payload not valid",
        0x9A => "retained messages not supported",
        0x9B => "QoS not supported",
        _ => return format!("reason code {code:#04x}"),
    };
    meaning.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packet_cut_at_any_byte_is_read_once_the_rest_arrives() {
        let connack = b"\x20\x10\x01\x00\x0d\x21\x00\x0a\x24\x01\x25\x00\x2a\x01\x12\x00\x01c";
        let publish = b"\x33\x0c\x00\x03a/b\x00\x07\x02\x01\x01hi";
        for wire in [&connack[..], publish, b"\x40\x03\x00\x07\x87", b"\x90\x04\x00\x01\x00\x80"] {
            for cut in 0..wire.len() {
                assert_eq!(Packet::read(&wire[..cut], Version::V5, 1024).unwrap(), None, "cut at byte {cut}");
            }
            assert_eq!(Packet::read(wire, Version::V5, 1024).unwrap().unwrap().1, wire.len());
        }
        let Ok(Some((Packet::ConnAck(found), _))) = Packet::read(connack, Version::V5, 1024) else { panic!() };
        assert_eq!((found.receive_maximum, found.max_qos, found.takes_retained), (10, Qos::One, false));
    }

    #[test]
    fn publish_over_the_limit_is_recognised_by_its_head() {
        let mut wire = b"\x32\x80\x80\x40\x00\x01t\x00\x09".to_vec();
        wire.resize(70_000, 0);
        let found = Packet::read(&wire, Version::V311, 1024).unwrap();
        assert_eq!(found, Some((Packet::TooLarge(Qos::One, 9), (1 << 20) + 4)));
    }
}
