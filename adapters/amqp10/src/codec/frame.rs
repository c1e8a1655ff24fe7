//! Frames, and the performative at the start of each.

use crossdock_amqp10_format::Item;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::fault::{DECODE_ERROR, FRAMING_ERROR, Fault};

/// The largest frame that a client may send.
pub(crate) const MAX_FRAME: usize = 128 << 10;
pub(crate) const HEADER_LEN: usize = 8;
pub(crate) const EMPTY_FRAME: &[u8] = b"\0\0\0\x08\x02\0\0\0";

pub(crate) const AMQP: u8 = 0;
pub(crate) const SASL: u8 = 1;

pub(crate) const OPEN: u8 = 0x10;
pub(crate) const BEGIN: u8 = 0x11;
pub(crate) const ATTACH: u8 = 0x12;
pub(crate) const FLOW: u8 = 0x13;
pub(crate) const TRANSFER: u8 = 0x14;
pub(crate) const DISPOSITION: u8 = 0x15;
pub(crate) const DETACH: u8 = 0x16;
pub(crate) const END: u8 = 0x17;
pub(crate) const CLOSE: u8 = 0x18;

const NAMES: [&str; 9] = [
    "amqp:open:list",
    "amqp:begin:list",
    "amqp:attach:list",
    "amqp:flow:list",
    "amqp:transfer:list",
    "amqp:disposition:list",
    "amqp:detach:list",
    "amqp:end:list",
    "amqp:close:list",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Frame<'a> {
    pub kind: u8,
    pub channel: u16,
    /// Empty in a heartbeat.
    pub body: &'a [u8],
    pub len: usize,
}

pub(crate) struct Performative<'a> {
    pub code: u8,
    pub fields: Item<'a>,
    pub payload: &'a [u8],
    body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame at the start of `input`, if all of it is there.
    #[inline(always)]
    pub(crate) fn split(input: &'a [u8]) -> Result<Option<Self>, Fault> {
        let Some(&[a, b, c, d, offset, kind, high, low]) = input.first_chunk() else { return Ok(None) };
        let (len, body_at) = (u32::from_be_bytes([a, b, c, d]) as usize, usize::from(offset) * 4);
        if len > MAX_FRAME || body_at < HEADER_LEN || body_at > len {
            return Err(bad_header(len));
        }
        Ok(input.get(body_at..len).map(|body| Self { kind, channel: u16::from_be_bytes([high, low]), body, len }))
    }

    #[inline(always)]
    pub(crate) fn performative(&self) -> Result<Performative<'a>, Fault> {
        let mut payload = self.body;
        let read = |payload: &mut &'a [u8]| {
            payload.split_off_first().filter(|&&first| first == 0)?;
            let code = Item::split(payload)?.descriptor_code(OPEN.into(), &NAMES)?.try_into().ok()?;
            Some((code, Item::split(payload)?))
        };
        let (code, fields) = read(&mut payload).ok_or_else(|| malformed("frame"))?;
        Ok(Performative { code, fields, payload, body: self.body })
    }
}

#[cold]
fn bad_header(len: usize) -> Fault {
    match len {
        0..=MAX_FRAME => FRAMING_ERROR.because("a frame's header is malformed"),
        _ => FRAMING_ERROR.because(format!("a frame has {len} bytes, and the limit is {MAX_FRAME}")),
    }
}

#[cold]
pub(crate) fn malformed(what: &str) -> Fault {
    DECODE_ERROR.because(format!("the {what} is malformed, or nested over 32 deep"))
}

impl Performative<'_> {
    /// The library recurses as deep as its input goes, so it only gets what is known to be shallow.
    pub(crate) fn decode<T: DeserializeOwned>(&self, what: &str) -> Result<T, Fault> {
        if !self.fields.is_sound() {
            return Err(malformed(what));
        }
        serde_amqp::from_slice(&self.body[..self.body.len() - self.payload.len()])
            .map_err(|error| DECODE_ERROR.because(format!("the {what} is malformed: {error}")))
    }
}

#[inline(always)]
pub(crate) fn write(out: &mut Vec<u8>, kind: u8, channel: u16, body: impl FnOnce(&mut Vec<u8>)) {
    let start = begin(out, kind, channel);
    body(out);
    let len = out.len() - start;
    set_len(out, start, len);
}

/// Writes a header without its length, and returns where it starts.
#[inline(always)]
pub(crate) fn begin(out: &mut Vec<u8>, kind: u8, channel: u16) -> usize {
    let [high, low] = channel.to_be_bytes();
    out.extend_from_slice(&[0, 0, 0, 0, 2, kind, high, low]);
    out.len() - HEADER_LEN
}

#[inline(always)]
pub(crate) fn set_len(out: &mut [u8], start: usize, len: usize) {
    out[start..start + 4].copy_from_slice(&(len as u32).to_be_bytes());
}

pub(crate) fn write_encoded(out: &mut Vec<u8>, kind: u8, channel: u16, performative: &impl Serialize) {
    write(out, kind, channel, |out| out.extend(encode(performative)));
}

/// Only a value that is too large for any frame cannot be encoded.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_amqp::to_vec(value).unwrap_or_default()
}
