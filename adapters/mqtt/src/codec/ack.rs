//! PUBACK, PUBREC, PUBREL, PUBCOMP and PINGRESP.

use super::frame::Ack;
use super::property::{Allowed, REASON_STRING};
use super::{Reader, Version};
use crate::fault::{Fault, Reason, Result};

pub(crate) const PINGRESP: [u8; 2] = [0xD0, 0];

/// Returns the packet identifier, and whether the reason code is one of failure.
#[inline]
pub(crate) fn read_ack(ack: Ack, body: &[u8], version: Version) -> Result<(u16, bool)> {
    let mut reader = Reader(body);
    let id = reader.packet_id()?;
    let mut code = 0;
    if version == Version::V5 && !reader.is_empty() {
        code = reader.u8()?;
        let is_known = match ack {
            Ack::PubAck | Ack::PubRec => matches!(code, 0 | 0x10 | 0x80 | 0x83 | 0x87 | 0x90 | 0x91 | 0x97 | 0x99),
            Ack::PubRel | Ack::PubComp => matches!(code, 0 | 0x92),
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
pub(super) fn unknown_code(code: u8) -> Fault {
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
