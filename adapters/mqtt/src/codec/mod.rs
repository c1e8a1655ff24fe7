//! Packets as bytes.
//!
//! rumqttd reads CONNECT, SUBSCRIBE and UNSUBSCRIBE and writes their answers, in `connect.rs` and `subscribe.rs`.
//! All else is coded here: rumqttd hides a PUBLISH's QoS and id, and gets DISCONNECT wrong.

pub(crate) mod ack;
pub(crate) mod auth;
pub(crate) mod connect;
pub(crate) mod disconnect;
pub(crate) mod frame;
pub(crate) mod property;
pub(crate) mod publish;
mod reader;
pub(crate) mod subscribe;
#[cfg(test)]
mod tests;

use bytes::BytesMut;
use rumqttd::protocol::v4::V4;
use rumqttd::protocol::v5::V5;
use rumqttd::protocol::{Packet, Protocol};
use serde::{Deserialize, Serialize};

pub(crate) use self::reader::{Reader, text, varint};
use crate::fault::{Fault, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V31,
    V311,
    V5,
}

impl Version {
    pub fn name(self) -> &'static str {
        match self {
            Self::V31 => "MQTT 3.1",
            Self::V311 => "MQTT 3.1.1",
            Self::V5 => "MQTT 5.0",
        }
    }

    /// Decodes with rumqttd. Use it only for CONNECT, SUBSCRIBE and UNSUBSCRIBE: rumqttd panics on some others.
    fn read(self, first_byte: u8, body: &[u8]) -> Result<Packet> {
        let mut header = vec![first_byte];
        put_varint(&mut header, body.len());
        let mut packet = BytesMut::from_iter(header);
        packet.extend_from_slice(body);
        let read =
            if self == Self::V5 { V5.read_mut(&mut packet, usize::MAX) } else { V4.read_mut(&mut packet, usize::MAX) };
        read.map_err(|error| Fault::malformed(error.to_string()))
    }

    /// The packet must have no property or reason code that this version lacks: rumqttd panics on those.
    fn write(self, packet: Packet) -> BytesMut {
        let mut out = BytesMut::new();
        // It fails only beyond 256 MiB, and answers are smaller than what they answer.
        let _ = if self == Self::V5 { V5.write(packet, &mut out) } else { V4.write(packet, &mut out) };
        out
    }
}

/// Quality of service. Rows store it by position, so the variants must keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Qos {
    Zero,
    One,
    Two,
}

impl Qos {
    /// Reads the lowest two bits.
    #[inline]
    pub(crate) fn from_bits(bits: u8) -> Option<Self> {
        match bits & 3 {
            0 => Some(Self::Zero),
            1 => Some(Self::One),
            2 => Some(Self::Two),
            _ => None,
        }
    }
}

#[inline]
pub(crate) fn put_varint(out: &mut Vec<u8>, mut number: usize) {
    while number > 127 {
        out.push(number as u8 | 128);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
fn varint_len(number: usize) -> usize {
    1 + usize::from(number >= 1 << 7) + usize::from(number >= 1 << 14) + usize::from(number >= 1 << 21)
}

/// `bytes` must be shorter than 64 KiB.
pub(crate) fn put_binary(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u16).to_be_bytes());
    out.extend_from_slice(bytes);
}

/// A text for people, made fit for a Reason String.
fn reason_string(text: &str) -> String {
    text.chars().filter(|letter| !letter.is_control()).take(512).collect()
}
