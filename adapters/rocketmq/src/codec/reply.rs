//! Writing frames. Their headers are always JSON, which every client reads.

use std::borrow::Cow;

use bytes::Bytes;

use super::frame::{Frame, ONE_WAY, RESPONSE};
use crate::fault::{Code, Refusal};
use crate::outbound::Outbound;

/// The version of RocketMQ whose behaviour is matched, as its own list of versions counts.
pub(crate) const VERSION: u32 = 515;
pub(crate) const VERSION_NAME: &str = "V5_5_1";

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Request = 0,
    Response = RESPONSE as isize,
    OneWay = ONE_WAY as isize,
}

/// A header that is being appended to a buffer.
pub(crate) struct HeaderWriter<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
}

impl<'a> HeaderWriter<'a> {
    #[inline]
    pub(crate) fn new(out: &'a mut Vec<u8>, kind: Kind, code: i32, opaque: i32) -> Self {
        let start = out.len();
        let mut digits = itoa::Buffer::new();
        out.extend_from_slice(b"\0\0\0\0\0\0\0\0{\"code\":");
        out.extend_from_slice(digits.format(code).as_bytes());
        out.extend_from_slice(b",\"flag\":");
        out.push(b'0' + kind as u8);
        out.extend_from_slice(b",\"language\":\"OTHER\",\"opaque\":");
        out.extend_from_slice(digits.format(opaque).as_bytes());
        out.extend_from_slice(b",\"version\":");
        out.extend_from_slice(digits.format(VERSION).as_bytes());
        out.extend_from_slice(b",\"extFields\":{");
        Self { out, start }
    }

    /// Adds a field whose name, and the value that `write` appends, need no escaping.
    #[inline]
    pub(crate) fn plain(&mut self, name: &str, write: impl FnOnce(&mut Vec<u8>)) {
        self.out.push(b'"');
        self.out.extend_from_slice(name.as_bytes());
        self.out.extend_from_slice(b"\":\"");
        write(self.out);
        self.out.extend_from_slice(b"\",");
    }

    #[inline]
    pub(crate) fn number(&mut self, name: &str, number: u64) {
        self.plain(name, |out| out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()));
    }

    pub(crate) fn text(&mut self, name: &str, text: &str) {
        self.quote(name);
        self.out.push(b':');
        self.quote(text);
        self.out.push(b',');
    }

    fn quote(&mut self, text: &str) {
        // Writing to a vector cannot fail.
        let _ = serde_json::to_writer(&mut *self.out, text);
    }

    /// The caller appends the body.
    #[inline]
    pub(crate) fn finish(mut self, remark: &str, body_len: usize) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(b'}');
        if !remark.is_empty() {
            self.out.extend_from_slice(b",\"remark\":");
            self.quote(remark);
        }
        self.out.push(b'}');
        let header_len = self.out.len() - self.start - 8;
        let lengths = ((4 + header_len + body_len) as u64) << 32 | header_len as u64;
        self.out[self.start..self.start + 8].copy_from_slice(&lengths.to_be_bytes());
    }
}

/// A frame to send, but for its kind and its `opaque`. It is mostly a response.
#[derive(Default)]
pub(crate) struct Reply {
    pub code: i32,
    pub remark: String,
    fields: Vec<(Cow<'static, str>, Field)>,
    pub body: Body,
}

enum Field {
    Number(u64),
    Text(String),
}

pub(crate) enum Body {
    Bytes(Bytes),
    /// Messages of this topic. They are encoded straight into the output.
    Messages(String, Vec<Outbound>),
}

impl Default for Body {
    fn default() -> Self {
        Self::Bytes(Bytes::new())
    }
}

impl Reply {
    pub(crate) fn new(code: Code) -> Self {
        Self::request(code as i32)
    }

    pub(crate) fn request(code: i32) -> Self {
        Self { code, ..Self::default() }
    }

    pub(crate) fn success() -> Self {
        Self::new(Code::Success)
    }

    pub(crate) fn bytes(body: impl Into<Bytes>) -> Self {
        Self::success().with_body(Body::Bytes(body.into()))
    }

    pub(crate) fn json(body: serde_json::Value) -> Self {
        Self::bytes(body.to_string())
    }

    pub(crate) fn number(mut self, name: &'static str, number: impl Into<u64>) -> Self {
        self.fields.push((name.into(), Field::Number(number.into())));
        self
    }

    pub(crate) fn text(mut self, name: &'static str, text: impl Into<String>) -> Self {
        self.fields.push((name.into(), Field::Text(text.into())));
        self
    }

    pub(crate) fn with_body(self, body: Body) -> Self {
        Self { body, ..self }
    }

    pub(crate) fn write_header(&self, out: &mut Vec<u8>, kind: Kind, opaque: i32, body_len: usize) {
        let mut header = HeaderWriter::new(out, kind, self.code, opaque);
        for (name, value) in &self.fields {
            match value {
                Field::Number(number) => header.number(name, *number),
                Field::Text(text) => header.text(name, text),
            }
        }
        header.finish(&self.remark, body_len);
    }

    /// A whole frame with this body, for passing it on to another connection.
    pub(crate) fn encode(&self, body: &[u8]) -> Bytes {
        let mut encoded = Vec::new();
        self.write_header(&mut encoded, Kind::Request, 0, body.len());
        encoded.extend_from_slice(body);
        encoded.into()
    }

    /// Reads a frame that another connection has passed on.
    pub(crate) fn decode(encoded: &Bytes) -> Self {
        let Ok(Some((Frame { code, remark, fields, body, .. }, _))) = Frame::parse(encoded) else {
            return Self::new(Code::SystemError);
        };
        let fields = fields.into_iter().map(|(name, value)| (name.into_owned().into(), Field::Text(value.into())));
        Self { code, remark: remark.into(), fields: fields.collect(), body: Body::Bytes(encoded.slice_ref(&body)) }
    }
}

impl From<Refusal> for Reply {
    fn from(Refusal { code, mut remark }: Refusal) -> Self {
        // A remark may quote what the client has sent.
        remark.truncate(remark.floor_char_boundary(2048));
        Self { remark, ..Self::new(code) }
    }
}
