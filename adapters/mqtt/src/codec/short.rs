//! The acknowledgements of PUBLISH, PINGRESP and DISCONNECT.

use super::frame::{Ack, DISCONNECT};
use super::property::{Allowed, REASON_STRING, SERVER_REFERENCE, SESSION_EXPIRY, Value};
use super::{Reader, Version, put_binary, put_varint, reason_string};
use crate::fault::{Fault, Reason, Result};

pub(crate) const PINGRESP: [u8; 2] = [0xD0, 0];

/// Returns the packet identifier, and whether the reason code is one of failure.
#[inline]
pub(crate) fn read_ack(ack: Ack, body: &[u8], version: Version) -> Result<(u16, bool)> {
    let mut reader = Reader(body);
    let (id, mut code) = (reader.packet_id()?, 0);
    if version == Version::V5 && !reader.is_empty() {
        code = reader.u8()?;
        let is_known = match ack {
            Ack::Accepted | Ack::Received => matches!(code, 0 | 0x10 | 0x80 | 0x83 | 0x87 | 0x90 | 0x91 | 0x97 | 0x99),
            Ack::Released | Ack::Completed => matches!(code, 0 | 0x92),
        };
        if !is_known {
            return Err(unknown_code(code));
        }
        if !reader.is_empty() {
            reader.check_properties(const { Allowed::of(&[REASON_STRING]) })?;
        }
    }
    reader.finish()?;
    Ok((id, code >= 0x80))
}

#[cold]
fn unknown_code(code: u8) -> Fault {
    Fault::malformed(format!("reason code {code:#04x} does not belong in this packet"))
}

#[inline]
pub(crate) fn write_ack(ack: Ack, id: u16, reason: Reason, version: Version, out: &mut Vec<u8>) {
    let [high, low] = id.to_be_bytes();
    if version == Version::V5 && reason != Reason::Success {
        out.extend_from_slice(&[ack as u8, 3, high, low, reason as u8]);
    } else {
        out.extend_from_slice(&[ack as u8, 2, high, low]);
    }
}

/// A DISCONNECT from a client.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Goodbye {
    pub keeps_will: bool,
    pub session_expiry: Option<u32>,
}

pub(crate) fn read_disconnect(body: &[u8], version: Version) -> Result<Goodbye> {
    let (mut reader, mut goodbye) = (Reader(body), Goodbye::default());
    if version == Version::V5 && !reader.is_empty() {
        goodbye.keeps_will = match reader.u8()? {
            0 => false,
            0x04 | 0x80..=0x83 | 0x87 | 0x89 | 0x8B..=0x90 | 0x93..=0xA2 => true,
            code => return Err(unknown_code(code)),
        };
        if !reader.is_empty() {
            for property in
                reader.properties(const { Allowed::of(&[SESSION_EXPIRY, REASON_STRING, SERVER_REFERENCE]) })?
            {
                if let Value::Number(seconds) = property?.value {
                    goodbye.session_expiry = Some(seconds);
                }
            }
        }
    }
    reader.finish()?;
    Ok(goodbye)
}

/// For MQTT 5 only. The text is left out if the client takes no packet that large.
pub(crate) fn write_disconnect(fault: &Fault, max_packet: usize, out: &mut Vec<u8>) {
    let mut properties = vec![REASON_STRING];
    put_binary(&mut properties, reason_string(fault.text()).as_bytes());
    let mut body = vec![fault.reason() as u8];
    put_varint(&mut body, properties.len());
    body.extend(properties);
    if 3 + body.len() > max_packet {
        body.truncate(1);
    }
    out.push(DISCONNECT);
    put_varint(out, body.len());
    out.extend(body);
}
