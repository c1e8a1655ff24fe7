//! Finding packets in a stream of bytes.

use super::Version;
use super::reader::{check_shortest, varint};
use crate::fault::{Fault, Reason, Result};

/// The largest CONNECT. It fits the longest client id, will, user name and password, with room for properties.
const MAX_CONNECT: usize = 512 << 10;

/// The largest packet other than CONNECT and PUBLISH.
pub(crate) const MAX_CONTROL: usize = 1 << 20;

/// The most that the protocol can express.
pub(crate) const MAX_PACKET: usize = (1 << 28) + 4;

pub(crate) const CONNECT: u8 = 0x10;
pub(crate) const PUBLISH: u8 = 0x30;
pub(crate) const SUBSCRIBE: u8 = 0x82;
pub(crate) const UNSUBSCRIBE: u8 = 0xA2;
pub(crate) const DISCONNECT: u8 = 0xE0;
pub(super) const DUPLICATE: u8 = 0x08;
pub(crate) const PINGREQ: u8 = 0xC0;
pub(super) const AUTH: u8 = 0xF0;

/// The packets that answer a PUBLISH or each other, by their first bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Ack {
    PubAck = 0x40,
    PubRec = 0x50,
    PubRel = 0x62,
    PubComp = 0x70,
}

/// What a client may send after its CONNECT.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Publish { flags: u8 },
    Ack(Ack),
    Subscribe,
    Unsubscribe,
    Ping,
    Auth,
    Disconnect,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Frame<'a, K> {
    pub kind: K,
    pub body: &'a [u8],
    /// The length of the whole packet, with its fixed header.
    pub len: usize,
}

#[inline]
pub(crate) fn starts_with_publish(input: &[u8]) -> bool {
    input.first().is_some_and(|first| first & 0xF0 == PUBLISH)
}

/// The CONNECT that must start `input`, once it is all there.
pub(crate) fn first(input: &[u8]) -> Result<Option<Frame<'_, ()>>> {
    match input.first() {
        None | Some(&CONNECT) => split(input, (), MAX_CONNECT, false),
        Some(_) => Err(Fault::protocol("the first packet must be CONNECT")),
    }
}

/// The packet that starts `input`, once it is all there. A wrong type or size is refused without waiting for the rest.
#[inline]
pub(crate) fn next(input: &[u8], version: Version, max_publish: usize) -> Result<Option<Frame<'_, Kind>>> {
    let Some(&first) = input.first() else { return Ok(None) };
    let (kind, limit) = match first & 0xF0 {
        PUBLISH => (Kind::Publish { flags: first & 0x0F }, max_publish),
        // MQTT 3.1 marks any repeated packet, and leaves unused flags open.
        0x60 | 0x80 | 0xA0 if version == Version::V31 => (control(first & 0xF0 | 2)?, MAX_CONTROL),
        high => (control(if version == Version::V31 { high } else { first })?, MAX_CONTROL),
    };
    split(input, kind, limit, version == Version::V5)
}

#[inline]
fn control(first: u8) -> Result<Kind> {
    Ok(match first {
        0x40 => Kind::Ack(Ack::PubAck),
        0x50 => Kind::Ack(Ack::PubRec),
        0x62 => Kind::Ack(Ack::PubRel),
        0x70 => Kind::Ack(Ack::PubComp),
        SUBSCRIBE => Kind::Subscribe,
        UNSUBSCRIBE => Kind::Unsubscribe,
        PINGREQ => Kind::Ping,
        DISCONNECT => Kind::Disconnect,
        CONNECT => return Err(Fault::protocol("a connection has only one CONNECT")),
        AUTH => Kind::Auth,
        0x20 | 0x90 | 0xB0 | 0xD0 => return Err(Fault::protocol("only a server may send this type of packet")),
        _ => return Err(Fault::malformed(format!("no packet starts with the byte {first:#04x}"))),
    })
}

#[inline]
fn split<K>(input: &[u8], kind: K, limit: usize, shortest: bool) -> Result<Option<Frame<'_, K>>> {
    let Some((remaining, len_len)) = varint(input.get(1..).unwrap_or_default())? else { return Ok(None) };
    if shortest {
        check_shortest(remaining, len_len)?;
    }
    let len = 1 + len_len + remaining;
    check_size(len, limit)?;
    Ok(input.get(1 + len_len..len).map(|body| Frame { kind, body, len }))
}

#[inline]
pub(crate) fn check_size(len: usize, limit: usize) -> Result<()> {
    if len > limit {
        let text = format!("a packet of {len} bytes is over the limit of {limit}");
        return Err(Fault::new(Reason::PacketTooLarge, text));
    }
    Ok(())
}
