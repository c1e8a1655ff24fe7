//! The frames that make up a message: a method, a header, and the pieces of its body.

use crate::fault::{Code, Fault};
use crate::frame::{self, BASIC, BODY, Frame, HEADER, OVERHEAD, PUBLISH, Reader};
use crate::session::Session;

/// How many messages of the largest size one connection may have partly sent.
const PARTIAL_MESSAGES: usize = 4;
const PARTIAL_BYTES_AT_LEAST: usize = 32 << 20;

/// The fields of `basic.publish`.
#[derive(Clone, Copy)]
pub(crate) struct Envelope<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub mandatory: bool,
}

impl<'a> Envelope<'a> {
    #[inline(always)]
    fn parse(payload: &'a [u8]) -> Result<Self, Fault> {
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

/// A message that did not arrive in one piece. Its body grows only as it arrives.
pub(crate) struct Partial {
    method: Vec<u8>,
    header: Option<(usize, Vec<u8>)>,
    body: Vec<u8>,
}

impl Partial {
    pub(crate) fn size(&self) -> usize {
        self.body.len() + self.header.as_ref().map_or(0, |(_, properties)| properties.len())
    }
}

impl Session {
    /// Publishes straight from the input if the whole message follows, as it mostly does.
    #[inline(always)]
    pub(crate) fn begin_publish(&mut self, method: Frame<'_>, following: &mut &[u8]) -> Result<(), Fault> {
        let (envelope, channel) = (Envelope::parse(method.payload)?, method.channel);
        let next = |input, kind| match Frame::split(input, self.tuning.frame_max) {
            Ok(Some((frame, rest))) if (frame.kind, frame.channel) == (kind, channel) => Some((frame.payload, rest)),
            _ => None,
        };
        if let Some((header, rest)) = next(following, HEADER)
            && let Ok((size, properties)) = parse_header(header)
            && let Some((body, rest)) = if size == 0 { Some((&[][..], rest)) } else { next(rest, BODY) }
            && body.len() as u64 == size
        {
            *following = rest;
            return self.publish(channel, envelope, properties, body);
        }
        let partial = Partial { method: method.payload.to_vec(), header: None, body: Vec::new() };
        self.channels.get(channel)?.partial = Some(Box::new(partial));
        Ok(())
    }

    pub(crate) fn continue_publish(&mut self, frame: Frame<'_>) -> Result<(), Fault> {
        let slot = &mut self.channels.get(frame.channel)?.partial;
        let Some(partial) = slot else { return Ok(()) };
        let before = partial.size();
        match (frame.kind, &partial.header) {
            (HEADER, None) => {
                let (size, properties) = parse_header(frame.payload)?;
                self.client.check_size(size).map_err(|error| Fault::from(error).caused_by(PUBLISH))?;
                partial.header = Some((size as usize, properties.to_vec()));
            }
            (BODY, Some((size, _))) if partial.body.len() + frame.payload.len() <= *size => {
                partial.body.extend_from_slice(frame.payload);
            }
            (BODY, Some(_)) => return Err(Code::FrameError.because("a body is longer than its header says")),
            (BODY, None) => return Err(Code::UnexpectedFrame.because("expected a content header, got a body")),
            _ => return Err(Code::UnexpectedFrame.because("expected a body, got a second content header")),
        }
        self.partial_bytes += partial.size() - before;

        let is_whole =
            |partial: &mut Box<Partial>| partial.header.as_ref().is_some_and(|(size, _)| partial.body.len() == *size);
        if let Some(whole) = slot.take_if(is_whole) {
            self.partial_bytes -= whole.size();
            let properties = whole.header.as_ref().map_or(&[][..], |(_, properties)| properties);
            return self.publish(frame.channel, Envelope::parse(&whole.method)?, properties, &whole.body);
        }
        let limit = (PARTIAL_MESSAGES * self.client.broker().options().max_message_size).max(PARTIAL_BYTES_AT_LEAST);
        if self.partial_bytes > limit {
            return Err(Code::ResourceError.because(format!("unfinished messages hold more than {limit} bytes")));
        }
        Ok(())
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
    frame::write(out, HEADER, channel, |out| {
        let mut start = [0, BASIC as u8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        start[4..].copy_from_slice(&(body.len() as u64).to_be_bytes());
        out.extend_from_slice(&start);
        properties(out);
    });
    let mut rest = body;
    while !rest.is_empty() {
        let piece;
        (piece, rest) = rest.split_at(rest.len().min(frame_max - OVERHEAD));
        frame::write(out, BODY, channel, |out| out.extend_from_slice(piece));
    }
}
