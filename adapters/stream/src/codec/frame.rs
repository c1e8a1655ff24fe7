//! Frames, their keys, and reading and writing their fields.

use crate::fault::{Code, Fault};

pub(crate) const DECLARE_PUBLISHER: u16 = 1;
pub(crate) const PUBLISH: u16 = 2;
pub(crate) const PUBLISH_CONFIRM: u16 = 3;
pub(crate) const PUBLISH_ERROR: u16 = 4;
pub(crate) const QUERY_SEQUENCE: u16 = 5;
pub(crate) const DELETE_PUBLISHER: u16 = 6;
pub(crate) const SUBSCRIBE: u16 = 7;
pub(crate) const DELIVER: u16 = 8;
pub(crate) const CREDIT: u16 = 9;
pub(crate) const STORE_OFFSET: u16 = 10;
pub(crate) const QUERY_OFFSET: u16 = 11;
pub(crate) const UNSUBSCRIBE: u16 = 12;
pub(crate) const CREATE: u16 = 13;
pub(crate) const DELETE: u16 = 14;
pub(crate) const METADATA: u16 = 15;
pub(crate) const METADATA_UPDATE: u16 = 16;
pub(crate) const PEER_PROPERTIES: u16 = 17;
pub(crate) const SASL_HANDSHAKE: u16 = 18;
pub(crate) const SASL_AUTHENTICATE: u16 = 19;
pub(crate) const TUNE: u16 = 20;
pub(crate) const OPEN: u16 = 21;
pub(crate) const CLOSE: u16 = 22;
pub(crate) const HEARTBEAT: u16 = 23;
pub(crate) const ROUTE: u16 = 24;
pub(crate) const PARTITIONS: u16 = 25;
pub(crate) const CONSUMER_UPDATE: u16 = 26;
pub(crate) const COMMAND_VERSIONS: u16 = 27;
pub(crate) const STREAM_STATS: u16 = 28;
pub(crate) const CREATE_SUPER_STREAM: u16 = 29;
pub(crate) const DELETE_SUPER_STREAM: u16 = 30;

/// Set in the key of a response.
pub(crate) const RESPONSE: u16 = 0x8000;

pub(crate) const HEARTBEAT_FRAME: &[u8] = b"\0\0\0\x04\0\x17\0\x01";

/// The largest frame that carries no messages.
pub(crate) const MAX_REQUEST: usize = 1 << 20;

pub(crate) const fn highest_version(key: u16) -> u16 {
    if matches!(key, PUBLISH | DELIVER) { 2 } else { 1 }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Frame<'a> {
    pub key: u16,
    pub version: u16,
    pub fields: Reader<'a>,
    pub len: usize,
}

impl<'a> Frame<'a> {
    /// The frame at the start of `input`, if all of it is there. Only a publish may exceed [`MAX_REQUEST`].
    #[inline]
    pub(crate) fn split(input: &'a [u8], max_len: usize) -> Result<Option<Self>, Fault> {
        let Some(&[a, b, c, d, k1, k0, v1, v0]) = input.first_chunk() else { return Ok(None) };
        let (size, key, version) =
            (u32::from_be_bytes([a, b, c, d]) as usize, u16::from_be_bytes([k1, k0]), u16::from_be_bytes([v1, v0]));
        let limit = if key == PUBLISH { max_len } else { max_len.min(MAX_REQUEST) };
        if size < 4 || !(1..=DELETE_SUPER_STREAM).contains(&(key & !RESPONSE)) || version > highest_version(key) {
            return Err(
                Code::UnknownFrame.because(format!("there is no command with key {key:#x} and version {version}"))
            );
        }
        if size > limit {
            return Err(Code::FrameTooLarge.because(format!("a frame has {size} bytes, and the limit is {limit}")));
        }
        Ok(input.get(8..4 + size).map(|fields| Self { key, version, fields: Reader(fields), len: 4 + size }))
    }
}

#[cold]
pub(crate) fn malformed(key: u16) -> Fault {
    Code::UnknownFrame.because(format!("a frame with key {key:#x} is malformed, or has no place here"))
}

/// Reads fields. Each method gives `None` if the input is cut short.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline(always)]
    pub(crate) fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    #[inline(always)]
    pub(crate) fn u8(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline(always)]
    pub(crate) fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline(always)]
    pub(crate) fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline(always)]
    pub(crate) fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// A string's bytes. Null, which has a negative length, reads as empty.
    #[inline]
    pub(crate) fn string_bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.u16()? as i16;
        self.take(len.max(0) as usize)
    }

    pub(crate) fn string(&mut self) -> Option<String> {
        str::from_utf8(self.string_bytes()?).ok().map(str::to_owned)
    }

    #[inline(always)]
    pub(crate) fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.u32()? as i32;
        self.take(len.max(0) as usize)
    }

    /// Clients leave out an empty list at the end of a frame.
    pub(crate) fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let count = if self.0.is_empty() { 0 } else { self.u32()? as i32 };
        (0..count).map(|_| item(self)).collect()
    }

    pub(crate) fn pairs(&mut self) -> Option<Vec<(String, String)>> {
        self.list(|fields| Some((fields.string()?, fields.string()?)))
    }
}

/// Appends fields to a frame.
pub(crate) struct Writer<'a>(pub &'a mut Vec<u8>);

impl Writer<'_> {
    pub(crate) fn u8(&mut self, number: u8) -> &mut Self {
        self.raw(&[number])
    }

    pub(crate) fn u16(&mut self, number: u16) -> &mut Self {
        self.raw(&number.to_be_bytes())
    }

    pub(crate) fn u32(&mut self, number: u32) -> &mut Self {
        self.raw(&number.to_be_bytes())
    }

    pub(crate) fn u64(&mut self, number: u64) -> &mut Self {
        self.raw(&number.to_be_bytes())
    }

    pub(crate) fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub(crate) fn string(&mut self, text: &str) -> &mut Self {
        let text = &text[..text.floor_char_boundary(i16::MAX as usize)];
        self.u16(text.len() as u16).raw(text.as_bytes())
    }

    pub(crate) fn list<T>(
        &mut self,
        items: &[T],
        mut item: impl for<'w> FnMut(&'w mut Self, &T) -> &'w mut Self,
    ) -> &mut Self {
        items.iter().fold(self.u32(items.len() as u32), |fields, it| item(fields, it))
    }

    pub(crate) fn pairs(&mut self, pairs: &[(&str, &str)]) -> &mut Self {
        self.list(pairs, |fields, (name, value)| fields.string(name).string(value))
    }
}

/// Writes a frame of version 1.
pub(crate) fn write(out: &mut Vec<u8>, key: u16, fields: impl FnOnce(&mut Writer<'_>)) {
    let start = out.len();
    fields(Writer(out).u32(0).u16(key).u16(1));
    let size = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

/// Which request a response answers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Correlation {
    pub key: u16,
    pub id: u32,
}

impl Correlation {
    pub(crate) fn respond(self, out: &mut Vec<u8>, code: Code, rest: impl FnOnce(&mut Writer<'_>)) {
        write(out, self.key | RESPONSE, |fields| rest(fields.u32(self.id).u16(code as u16)));
    }
}
