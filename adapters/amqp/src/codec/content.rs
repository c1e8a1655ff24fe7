//! The frames that make up a message: a method, a header, and the pieces of its body.

use crossdock_core::{LARGE_MESSAGE, Message, Output};

use super::frame::{self, BASIC, BODY, END, HEADER, OVERHEAD, Reader};
use crate::fault::{Code, Fault};

/// The fields of `basic.publish`.
#[derive(Clone, Copy)]
pub(crate) struct Envelope<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub mandatory: bool,
}

impl<'a> Envelope<'a> {
    #[inline(always)]
    pub(crate) fn parse(payload: &'a [u8]) -> Result<Self, Fault> {
        let mut reader = Reader(payload);
        let fields = (|| {
            reader.take(6)?;
            let fields = (reader.short_string()?, reader.short_string()?, reader.byte()?);
            reader.finish(fields)
        })();
        match fields {
            Some((exchange, routing_key, bits)) if bits & 2 == 0 => {
                Ok(Self { exchange, routing_key, mandatory: bits & 1 != 0 })
            }
            // Clients compare this text with RabbitMQ's.
            Some(_) => Err(Code::NotImplemented.because("immediate=true")),
            None => Err(Code::FrameError.because("the fields of basic.publish are malformed")),
        }
    }
}

/// The size of the body, and the raw properties.
#[inline(always)]
pub(crate) fn parse_header(payload: &[u8]) -> Result<(u64, &[u8]), Fault> {
    match payload.split_first_chunk::<12>() {
        Some(([a, b, _, _, size @ ..], properties)) if u16::from_be_bytes([*a, *b]) == BASIC => {
            Ok((u64::from_be_bytes(*size), properties))
        }
        Some(_) => Err(Code::UnexpectedFrame.because("expected a content header for class 60")),
        None => Err(Code::FrameError.because("a content header is too short")),
    }
}

/// Writes the header and body frames that follow a method.
#[inline(always)]
pub(crate) fn write_content(
    out: &mut Vec<u8>,
    channel: u16,
    frame_max: usize,
    properties: impl FnOnce(&mut Vec<u8>),
    body: &[u8],
) {
    write_header(out, channel, properties, body.len());
    let mut rest = body;
    while !rest.is_empty() {
        let piece;
        (piece, rest) = rest.split_at(rest.len().min(frame_max - OVERHEAD));
        frame::write(out, BODY, channel, |out| out.extend_from_slice(piece));
    }
}

/// Like [`write_content`], for the `body` of a message that the broker holds. A large one is not copied.
#[inline(always)]
pub(crate) fn send_content(
    output: &mut Output,
    channel: u16,
    frame_max: usize,
    properties: impl FnOnce(&mut Vec<u8>),
    (message, body): (&Message, &[u8]),
) {
    if body.len() < LARGE_MESSAGE {
        return write_content(output.buffer(), channel, frame_max, properties, body);
    }
    write_header(output.buffer(), channel, properties, body.len());
    let mut rest = message.body();
    while !rest.is_empty() {
        let piece = rest.split_to(rest.len().min(frame_max - OVERHEAD));
        output.buffer().extend_from_slice(&frame::start(BODY, channel, piece.len()));
        output.append_shared(piece);
        output.buffer().push(END);
    }
}

#[inline(always)]
fn write_header(out: &mut Vec<u8>, channel: u16, properties: impl FnOnce(&mut Vec<u8>), body_len: usize) {
    frame::write(out, HEADER, channel, |out| {
        let mut start = [0, BASIC as u8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        start[4..].copy_from_slice(&(body_len as u64).to_be_bytes());
        out.extend_from_slice(&start);
        properties(out);
    });
}
