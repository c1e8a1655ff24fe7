//! Reading frames: the length of the rest (4 bytes), the header's encoding (1) and length (3), the header, the body.

use std::borrow::Cow;
use std::str::FromStr;

use serde::Deserialize;

use crate::header;
use crate::refusal::{Code, Refusal, Result};

/// RocketMQ's own limit, which its clients apply to answers too.
pub const MAX_FRAME_LEN: usize = 16 << 20;

/// Far above the 32,767 bytes of properties, even if JSON escapes each, so that those get a refusal of their own.
const MAX_HEADER_LEN: usize = 1 << 20;

pub(crate) const MAX_FIELDS: usize = 256;

pub(crate) const RESPONSE: i32 = 1;
pub(crate) const ONE_WAY: i32 = 2;

pub type Fields<'a> = Vec<(Cow<'a, str>, Cow<'a, str>)>;

/// Room for the fields of a signed send or pull.
pub(crate) const USUAL_FIELDS: usize = 20;

#[derive(Debug, Default, PartialEq)]
pub struct Frame<'a> {
    /// What a request asks for, or a response's outcome.
    pub code: i32,
    pub language: Cow<'a, str>,
    pub version: i32,
    /// A response repeats that of its request.
    pub opaque: i32,
    pub flag: i32,
    pub remark: Cow<'a, str>,
    pub fields: Fields<'a>,
    pub body: Cow<'a, [u8]>,
}

/// Why bytes are no frame. Nothing after them can be read.
#[derive(Debug)]
pub struct Malformed(pub String);

/// The lengths of the frame at the start of `input` and of its part before the body, once those are known.
pub fn lengths(input: &[u8]) -> Result<Option<(usize, usize)>, Malformed> {
    let Some(&len) = input.first_chunk() else { return Ok(None) };
    let len = u32::from_be_bytes(len) as usize;
    if !(4..=MAX_FRAME_LEN).contains(&len) {
        return Err(Malformed(format!("a frame must have 4 to {MAX_FRAME_LEN} bytes, not {len}")));
    }
    let Some(&[.., a, b, c]) = input.first_chunk::<8>() else { return Ok(None) };
    let header_len = u32::from_be_bytes([0, a, b, c]) as usize;
    if header_len > MAX_HEADER_LEN.min(len - 4) {
        return Err(Malformed(format!("a header must fit its frame, and have at most {MAX_HEADER_LEN} bytes")));
    }
    Ok(Some((4 + len, 8 + header_len)))
}

impl<'a> Frame<'a> {
    /// The frame at the start of `input` and its length, once all of it is there.
    #[inline]
    pub fn parse(input: &'a [u8]) -> Result<Option<(Self, usize)>, Malformed> {
        let Some((len, body_at)) = lengths(input)?.filter(|&(len, _)| len <= input.len()) else { return Ok(None) };
        Ok(Some((Self { body: input[body_at..len].into(), ..Self::parse_header(&input[..body_at])? }, len)))
    }

    /// `head` is all of a frame but its body.
    #[inline]
    pub fn parse_header(head: &'a [u8]) -> Result<Self, Malformed> {
        match head[4] {
            0 => header::from_json(&head[8..]).map_err(|error| Malformed(format!("a bad JSON header: {error}"))),
            1 => header::from_binary(&head[8..]).ok_or_else(|| Malformed("a bad binary header".into())),
            other => Err(Malformed(format!("the header encoding {other} is unknown"))),
        }
    }

    pub fn into_owned(self) -> Frame<'static> {
        let own = |text: Cow<'_, str>| Cow::Owned(text.into_owned());
        Frame {
            language: own(self.language),
            remark: own(self.remark),
            fields: self.fields.into_iter().map(|(name, value)| (own(name), own(value))).collect(),
            body: Cow::Owned(self.body.into_owned()),
            ..self
        }
    }

    pub fn is_response(&self) -> bool {
        self.flag & RESPONSE != 0
    }

    /// The `opaque` for the answer, unless the request wants none.
    pub fn asker(&self) -> Option<i32> {
        (self.flag & ONE_WAY == 0).then_some(self.opaque)
    }

    /// An empty field counts as missing.
    #[inline]
    pub fn optional(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|(found, _)| found == name).map(|(_, value)| &**value).filter(|value| !value.is_empty())
    }

    #[inline]
    pub fn text(&self, name: &str) -> Result<&str> {
        self.optional(name).ok_or_else(|| missing(name))
    }

    #[inline]
    pub fn optional_number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let bad = |_| Refusal::new(Code::BadParameter, format!("the field '{name}' is not a number in its range"));
        self.optional(name).map(|text| text.parse().map_err(bad)).transpose()
    }

    #[inline]
    pub fn number<T: FromStr>(&self, name: &str) -> Result<T> {
        self.optional_number(name)?.ok_or_else(|| missing(name))
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.optional(name) == Some("true")
    }

    pub fn json<'b, T: Deserialize<'b>>(&'b self) -> Result<T> {
        serde_json::from_slice(&self.body)
            .map_err(|error| Refusal::new(Code::BadParameter, format!("a bad body: {error}")))
    }
}

fn missing(name: &str) -> Refusal {
    Refusal::new(Code::BadParameter, format!("the field '{name}' is missing"))
}
