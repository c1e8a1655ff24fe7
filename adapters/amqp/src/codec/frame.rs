//! Cutting a stream into frames, and writing them. amq-protocol codes the methods, except for the few that every
//! message needs, which it would make allocate.

use amq_protocol::frame::WriteContext;
use amq_protocol::protocol::{AMQPClass, gen_class, parse_class};

use crate::fault::{Code, Fault};

pub(crate) const METHOD: u8 = 1;
pub(crate) const HEADER: u8 = 2;
pub(crate) const BODY: u8 = 3;
pub(crate) const HEARTBEAT: u8 = 8;
pub(crate) const END: u8 = 0xCE;

/// The bytes of a frame beside its payload.
pub(crate) const OVERHEAD: usize = 8;

/// The default `frame_max`, and the smallest.
pub(crate) const FRAME_MAX: u32 = 128 << 10;
pub(crate) const MIN_FRAME_MAX: u32 = 4096;

pub(crate) const HEARTBEAT_FRAME: &[u8] = &[HEARTBEAT, 0, 0, 0, 0, 0, 0, END];

pub(crate) const BASIC: u16 = 60;
pub(crate) const QOS: (u16, u16) = (BASIC, 10);
pub(crate) const PUBLISH: (u16, u16) = (BASIC, 40);
pub(crate) const DELIVER: (u16, u16) = (BASIC, 60);
pub(crate) const ACK: (u16, u16) = (BASIC, 80);
pub(crate) const REJECT: (u16, u16) = (BASIC, 90);
pub(crate) const NACK: (u16, u16) = (BASIC, 120);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Frame<'a> {
    pub kind: u8,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame at the start of `input`, once all of it is there. A bad one is refused by its first seven bytes.
    #[inline(always)]
    pub(crate) fn split(input: &'a [u8], frame_max: usize) -> Result<Option<(Self, &'a [u8])>, Fault> {
        let Some((&[kind, c0, c1, s0, s1, s2, s3], rest)) = input.split_first_chunk() else { return Ok(None) };
        let size = u32::from_be_bytes([s0, s1, s2, s3]) as usize;
        if !matches!(kind, METHOD | HEADER | BODY | HEARTBEAT) || size > frame_max {
            return Err(bad_start(kind, size, frame_max));
        }
        match rest.split_at_checked(size) {
            Some((payload, [END, rest @ ..])) => {
                Ok(Some((Self { kind, channel: u16::from_be_bytes([c0, c1]), payload }, rest)))
            }
            Some((_, [_, ..])) => Err(Code::FrameError.because("a frame does not end with 0xCE: its size is wrong")),
            _ => Ok(None),
        }
    }

    /// The frame's length on the wire.
    pub(crate) fn len(&self) -> usize {
        self.payload.len() + OVERHEAD
    }

    /// The class and method of a method frame.
    #[inline]
    pub(crate) fn method_id(&self) -> (u16, u16) {
        match *self.payload {
            [a, b, c, d, ..] => (u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d])),
            _ => (0, 0),
        }
    }

    pub(crate) fn method(&self) -> Result<AMQPClass, Fault> {
        let (class, method) = self.method_id();
        match parse_class(self.payload) {
            // amq-protocol reads such a name but cannot write it, so there could be no answer.
            Ok(([], method)) if gen_class(&method)(WriteContext::from(Vec::new())).is_err() => {
                Err(Code::SyntaxError.because("a name, key or tag contains a NUL character"))
            }
            Ok(([], method)) => Ok(method),
            _ => {
                Err(Code::FrameError
                    .because(format!("method {class}.{method} is unknown, or its fields are malformed")))
            }
        }
    }
}

#[cold]
fn bad_start(kind: u8, size: usize, frame_max: usize) -> Fault {
    Code::FrameError.because(match kind {
        METHOD | HEADER | BODY | HEARTBEAT => format!("a frame of {size} bytes is larger than frame_max ({frame_max})"),
        _ => format!("unknown frame type {kind}"),
    })
}

/// Reads fields from the front of a payload. `None` means that it ends too soon.
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    #[inline]
    pub(crate) fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline]
    pub(crate) fn short_string(&mut self) -> Option<&'a [u8]> {
        let len = self.byte()?;
        self.take(len.into())
    }

    #[inline]
    pub(crate) fn long_string(&mut self) -> Option<&'a [u8]> {
        let len = u32::from_be_bytes(self.array()?);
        self.take(len as usize)
    }

    /// Passes `value` on if nothing is left.
    #[inline]
    pub(crate) fn finish<T>(&self, value: T) -> Option<T> {
        self.0.is_empty().then_some(value)
    }
}

#[inline(always)]
pub(crate) fn start(kind: u8, channel: u16, size: usize) -> [u8; 7] {
    let [c0, c1] = channel.to_be_bytes();
    let [s0, s1, s2, s3] = (size as u32).to_be_bytes();
    [kind, c0, c1, s0, s1, s2, s3]
}

/// Writes a frame around whatever `payload` appends.
#[inline(always)]
pub(crate) fn write(out: &mut Vec<u8>, kind: u8, channel: u16, payload: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&start(kind, channel, 0));
    let at = out.len();
    payload(out);
    let size = (out.len() - at) as u32;
    out[at - 4..at].copy_from_slice(&size.to_be_bytes());
    out.push(END);
}

pub(crate) fn write_method(out: &mut Vec<u8>, channel: u16, method: &AMQPClass) {
    // Only a short string that is overlong or has a NUL fails to encode. Ours are cleaned, or came in without either.
    match gen_class(method)(WriteContext::from(Vec::new())) {
        Ok(encoded) => write(out, METHOD, channel, |out| out.extend(encoded.write)),
        Err(error) => tracing::error!(%error, "cannot encode an AMQP method"),
    }
}

#[inline(always)]
pub(crate) fn write_method_id(out: &mut Vec<u8>, (class, method): (u16, u16)) {
    out.extend_from_slice(&(u32::from(class) << 16 | u32::from(method)).to_be_bytes());
}

/// Cuts a text that another protocol let grow beyond 255 bytes, but not within a character.
#[inline(always)]
pub(crate) fn truncate_short_string(text: &[u8]) -> &[u8] {
    if text.len() <= 255 {
        return text;
    }
    let is_within_character = |&end: &usize| text[end] & 0xC0 == 0x80;
    &text[..(252..=255).rev().find(|end| !is_within_character(end)).unwrap_or(255)]
}

#[inline(always)]
pub(crate) fn write_short_string(out: &mut Vec<u8>, text: &[u8]) {
    let text = truncate_short_string(text);
    out.push(text.len() as u8);
    out.extend_from_slice(text);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frame_cut_at_any_byte_is_decoded_once_the_rest_arrives() {
        let mut wire = Vec::new();
        write(&mut wire, BODY, 7, |out| out.extend(b"a\xCEb"));
        for cut in 0..wire.len() {
            assert_eq!(Frame::split(&wire[..cut], 4096), Ok(None), "cut at byte {cut}");
        }
        wire.push(1);
        assert_eq!(
            Frame::split(&wire, 4096),
            Ok(Some((Frame { kind: BODY, channel: 7, payload: b"a\xCEb" }, &[1][..])))
        );
    }

    #[test]
    fn bad_frames_are_refused_without_waiting_for_their_payload() {
        for wire in [&start(BODY, 1, 4097)[..], &start(9, 1, 10), b"\x03\0\x01\0\0\0\x01ab"] {
            assert_eq!(Frame::split(wire, 4096).unwrap_err().code(), Code::FrameError);
        }
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        let mut out = Vec::new();
        write_short_string(&mut out, "é".repeat(200).as_bytes());
        assert_eq!((out[0], std::str::from_utf8(&out[1..])), (254, Ok("é".repeat(127).as_str())));
    }
}
