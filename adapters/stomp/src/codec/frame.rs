//! A frame from a client, borrowed from the input.

use std::borrow::Cow;

use crate::codec::version::{Version, unescape};
use crate::fault::{Fault, Result, quoted};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Command {
    Connect,
    /// The newer name of `Connect`.
    Stomp,
    Send,
    Subscribe,
    Unsubscribe,
    Ack,
    Nack,
    Begin,
    Commit,
    Abort,
    Disconnect,
}

impl Command {
    #[inline]
    pub(crate) fn parse(line: &[u8]) -> Option<Self> {
        Some(match line {
            b"SEND" => Self::Send,
            b"ACK" => Self::Ack,
            b"NACK" => Self::Nack,
            b"SUBSCRIBE" => Self::Subscribe,
            b"UNSUBSCRIBE" => Self::Unsubscribe,
            b"BEGIN" => Self::Begin,
            b"COMMIT" => Self::Commit,
            b"ABORT" => Self::Abort,
            b"CONNECT" => Self::Connect,
            b"STOMP" => Self::Stomp,
            b"DISCONNECT" => Self::Disconnect,
            _ => return None,
        })
    }
}

/// Where a header lies in its frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Field {
    pub start: u32,
    pub colon: u32,
    pub end: u32,
    pub is_escaped: bool,
}

pub(crate) struct Frame<'a> {
    pub command: Command,
    pub version: Version,
    /// The whole frame, with its closing NUL.
    pub bytes: &'a [u8],
    pub fields: &'a [Field],
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// A header's name, still escaped. No header that means something to the broker has an escape in its name.
    #[inline]
    pub(crate) fn raw_name(&self, field: &Field) -> &'a [u8] {
        &self.bytes[field.start as usize..field.colon as usize]
    }

    #[inline]
    pub(crate) fn name(&self, field: &Field) -> Cow<'a, [u8]> {
        plain(self.raw_name(field), field)
    }

    #[inline]
    pub(crate) fn value(&self, field: &Field) -> Cow<'a, [u8]> {
        let raw = &self.bytes[field.colon as usize + 1..field.end as usize];
        // The examples of 1.0 put a space after the colon, and its clients follow them.
        plain(if self.version == Version::V1_0 { raw.trim_ascii_start() } else { raw }, field)
    }

    /// A header's value. If the header is repeated, the first counts.
    #[inline]
    pub(crate) fn get(&self, name: &str) -> Option<Cow<'a, [u8]>> {
        self.fields.iter().find(|field| self.raw_name(field) == name.as_bytes()).map(|field| self.value(field))
    }

    #[inline]
    pub(crate) fn require(&self, name: &str) -> Result<Cow<'a, [u8]>> {
        self.get(name).ok_or_else(|| self.missing(name))
    }

    #[cold]
    pub(crate) fn missing(&self, name: &str) -> Fault {
        let command = format!("{:?}", self.command).to_uppercase();
        let message = if name == "destination" { "Missing destination" } else { "Missing header" };
        Fault::new(message, format!("{command} needs the header '{name}'"))
    }

    /// `read` returns `None` for a value that is not what is `expected`.
    pub(crate) fn read<T>(&self, name: &str, expected: &str, read: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let parse =
            |value: &[u8]| str::from_utf8(value).ok().and_then(&read).ok_or_else(|| invalid(name, expected, value));
        self.get(name).as_deref().map(parse).transpose()
    }

    pub(crate) fn text(&self, name: &str) -> Result<Option<String>> {
        self.read(name, "UTF-8 text", |text| Some(text.to_owned()))
    }

    pub(crate) fn flag(&self, name: &str) -> Result<Option<bool>> {
        self.read(name, "true or false", |text| flag(text.as_bytes()))
    }
}

#[inline]
fn plain<'a>(raw: &'a [u8], field: &Field) -> Cow<'a, [u8]> {
    if field.is_escaped { unescape(raw).unwrap_or(raw.into()) } else { raw.into() }
}

#[cold]
pub(crate) fn invalid(name: &str, expected: &str, value: &[u8]) -> Fault {
    Fault::new("Invalid header", format!("'{name}' must be {expected}, not {}", quoted(value)))
}

/// Reads a boolean. Python clients write `True`, and PHP clients `1` or nothing.
pub(crate) fn flag(text: &[u8]) -> Option<bool> {
    [("true", true), ("false", false), ("1", true), ("0", false), ("", false)]
        .into_iter()
        .find_map(|(word, flag)| text.trim_ascii().eq_ignore_ascii_case(word.as_bytes()).then_some(flag))
}

#[inline]
pub(crate) fn whole_number(text: &[u8]) -> Option<u64> {
    let digits = Some(text.trim_ascii()).filter(|digits| !digits.is_empty())?;
    digits.iter().try_fold(0u64, |number, &digit| {
        number.checked_mul(10)?.checked_add(digit.is_ascii_digit().then(|| u64::from(digit - b'0'))?)
    })
}
