//! The frames that the broker sends.

use std::borrow::Cow;

use bytes::Bytes;
pub(crate) use crossdock_rocketmq_format::writer::{HeaderWriter, Kind, VERSION, VERSION_NAME};

use super::frame::Frame;
use crate::fault::{Code, Refusal};
use crate::outbound::Outbound;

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
