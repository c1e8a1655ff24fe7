//! The packets that only a client sends.

use super::{Ack, Qos, Version};
use crate::codec::frame::{self, CONNECT, PINGREQ, SUBSCRIBE, UNSUBSCRIBE};
use crate::codec::property::{MAXIMUM_PACKET_SIZE, RECEIVE_MAXIMUM, SESSION_EXPIRY};
use crate::codec::{ack, put_binary, put_varint};
use crate::fault::Reason;
use crate::topic::SHARE_PREFIX;

pub const PING: [u8; 2] = [PINGREQ, 0];
pub const DISCONNECT: [u8; 2] = [frame::DISCONNECT, 0];

/// Set in the protocol level by a bridge, before MQTT 5.
const BRIDGE: u8 = 0x80;
const NO_LOCAL: u8 = 4;
const RETAIN_AS_PUBLISHED: u8 = 8;

/// A CONNECT. Each of its texts must be shorter than 64 KiB.
pub struct Connect<'a> {
    pub version: Version,
    /// Asks a broker of MQTT 3 to keep retain flags, and to send none of the client's own messages back.
    pub is_bridge: bool,
    pub client_id: &'a str,
    pub clean_start: bool,
    /// In seconds, as is `session_expiry`.
    pub keep_alive: u16,
    pub session_expiry: u32,
    pub max_packet: usize,
    pub receive_maximum: Option<u16>,
    pub user: Option<&'a str>,
    pub password: Option<&'a str>,
    /// The topic and the payload of a will at QoS 1, and whether it is retained.
    pub will: Option<(&'a str, &'a str, bool)>,
}

impl Connect<'_> {
    pub fn write(&self, out: &mut Vec<u8>) {
        let (name, level) = match self.version {
            Version::V31 => ("MQIsdp", 3),
            Version::V311 => ("MQTT", 4),
            Version::V5 => ("MQTT", 5),
        };
        let is_v5 = self.version == Version::V5;
        let will_flags = self.will.map_or(0, |(.., retain)| 4 | (Qos::One as u8) << 3 | u8::from(retain) << 5);
        let login_flags = u8::from(self.password.is_some()) << 6 | u8::from(self.user.is_some()) << 7;
        let mut body = Vec::new();
        put_binary(&mut body, name.as_bytes());
        body.push(if self.is_bridge && !is_v5 { level | BRIDGE } else { level });
        body.push(u8::from(self.clean_start) << 1 | will_flags | login_flags);
        body.extend(self.keep_alive.to_be_bytes());
        if is_v5 {
            let properties = [(SESSION_EXPIRY, self.session_expiry), (MAXIMUM_PACKET_SIZE, self.max_packet as u32)];
            put_varint(&mut body, 5 * properties.len() + self.receive_maximum.map_or(0, |_| 3));
            if let Some(count) = self.receive_maximum {
                body.push(RECEIVE_MAXIMUM);
                body.extend(count.to_be_bytes());
            }
            for (id, number) in properties {
                body.push(id);
                body.extend(number.to_be_bytes());
            }
        }
        put_binary(&mut body, self.client_id.as_bytes());
        if let Some((topic, payload, _)) = self.will {
            body.extend(is_v5.then_some(0));
            put_binary(&mut body, topic.as_bytes());
            put_binary(&mut body, payload.as_bytes());
        }
        for text in self.user.iter().chain(&self.password) {
            put_binary(&mut body, text.as_bytes());
        }
        write_packet(CONNECT, &body, out);
    }
}

/// Subscribes as a bridge does: in MQTT 5, with No Local and Retain As Published.
pub fn write_subscribe(id: u16, filter: &str, qos: Qos, version: Version, out: &mut Vec<u8>) {
    let options = match version {
        Version::V5 if filter.starts_with(SHARE_PREFIX) => qos as u8 | RETAIN_AS_PUBLISHED,
        Version::V5 => qos as u8 | RETAIN_AS_PUBLISHED | NO_LOCAL,
        Version::V31 | Version::V311 => qos as u8,
    };
    write_subscription(id, filter, options, version, out);
}

pub(super) fn write_subscription(id: u16, filter: &str, options: u8, version: Version, out: &mut Vec<u8>) {
    let mut body = with_filter(id, filter, version);
    body.push(options);
    write_packet(SUBSCRIBE, &body, out);
}

pub fn write_unsubscribe(id: u16, filter: &str, version: Version, out: &mut Vec<u8>) {
    write_packet(UNSUBSCRIBE, &with_filter(id, filter, version), out);
}

pub fn write_ack(kind: Ack, id: u16, version: Version, out: &mut Vec<u8>) {
    ack::write_ack(kind, id, Reason::Success, version, out);
}

fn with_filter(id: u16, filter: &str, version: Version) -> Vec<u8> {
    let mut body = id.to_be_bytes().to_vec();
    body.extend((version == Version::V5).then_some(0));
    put_binary(&mut body, filter.as_bytes());
    body
}

fn write_packet(first: u8, body: &[u8], out: &mut Vec<u8>) {
    out.push(first);
    put_varint(out, body.len());
    out.extend_from_slice(body);
}
