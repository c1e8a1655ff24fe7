//! Putting a published message together from its method, header and body frames.

use crate::codec::content::{Envelope, parse_header};
use crate::codec::frame::{BODY, Frame, HEADER, PUBLISH};
use crate::connection::Connection;
use crate::fault::{Code, Fault};

/// How many messages of the largest size one connection may have partly sent.
const MAX_PARTIAL_MESSAGES: usize = 4;
const MIN_PARTIAL_BYTES: usize = 32 << 20;

/// A message that did not arrive in one piece. Its body grows only as it arrives.
pub(crate) struct PartialMessage {
    method: Vec<u8>,
    header: Option<(usize, Vec<u8>)>,
    body: Vec<u8>,
}

impl PartialMessage {
    pub(crate) fn size(&self) -> usize {
        self.body.len() + self.header.as_ref().map_or(0, |(_, properties)| properties.len())
    }
}

impl Connection {
    /// Publishes straight from the input if the whole message follows, as it mostly does.
    #[inline(always)]
    pub(crate) fn begin_publish(&mut self, method: Frame<'_>, following: &mut &[u8]) -> Result<(), Fault> {
        let envelope = Envelope::parse(method.payload)?;
        let channel = method.channel;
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
        let partial = PartialMessage { method: method.payload.to_vec(), header: None, body: Vec::new() };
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
                // It doubles, but never beyond the size that it will have.
                if partial.body.capacity() - partial.body.len() < frame.payload.len() {
                    let len = partial.body.len();
                    partial.body.reserve_exact(len.max(frame.payload.len()).min(size - len));
                }
                partial.body.extend_from_slice(frame.payload);
            }
            (BODY, Some(_)) => return Err(Code::FrameError.because("a body is longer than its header says")),
            (BODY, None) => return Err(Code::UnexpectedFrame.because("expected a content header, got a body")),
            _ => return Err(Code::UnexpectedFrame.because("expected a body, got a second content header")),
        }
        self.partial_bytes += partial.size() - before;

        let is_whole = |partial: &mut Box<PartialMessage>| {
            partial.header.as_ref().is_some_and(|(size, _)| partial.body.len() == *size)
        };
        if let Some(whole) = slot.take_if(is_whole) {
            self.partial_bytes -= whole.size();
            let properties = whole.header.as_ref().map_or(&[][..], |(_, properties)| properties);
            return self.publish(frame.channel, Envelope::parse(&whole.method)?, properties, &whole.body);
        }
        let options = self.client.broker().options();
        let limit = (MAX_PARTIAL_MESSAGES * options.max_message_size)
            .max(MIN_PARTIAL_BYTES)
            .min(options.memory_limit_or_default() / 3);
        if self.partial_bytes > limit {
            return Err(Code::ResourceError.because(format!("unfinished messages hold more than {limit} bytes")));
        }
        Ok(())
    }
}
