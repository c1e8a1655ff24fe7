//! DISCONNECT, in both directions.

use super::ack::unknown_code;
use super::frame::DISCONNECT;
use super::property::{Allowed, REASON_STRING, SERVER_REFERENCE, SESSION_EXPIRY, Value};
use super::{Reader, Version, put_binary, put_varint, reason_string};
use crate::fault::{Fault, Result};

/// A DISCONNECT from a client.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Disconnect {
    pub publishes_will: bool,
    pub session_expiry: Option<u32>,
}

pub(crate) fn read_disconnect(body: &[u8], version: Version) -> Result<Disconnect> {
    let mut reader = Reader(body);
    let mut disconnect = Disconnect::default();
    if version == Version::V5 && !reader.is_empty() {
        disconnect.publishes_will = match reader.u8()? {
            0 => false,
            0x04 | 0x80..=0x83 | 0x87 | 0x89 | 0x8B..=0x90 | 0x93..=0xA2 => true,
            code => return Err(unknown_code(code)),
        };
        if !reader.is_empty() {
            for property in
                reader.properties(const { Allowed::of(&[SESSION_EXPIRY, REASON_STRING, SERVER_REFERENCE]) })?
            {
                if let Value::Number(seconds) = property?.value {
                    disconnect.session_expiry = Some(seconds);
                }
            }
        }
    }
    reader.finish()?;
    Ok(disconnect)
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
