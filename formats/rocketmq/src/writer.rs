//! Writing a frame's header. It is always JSON, which every client and broker reads.

use crate::frame::{ONE_WAY, RESPONSE};

/// The version of RocketMQ whose behaviour is matched, as its own list of versions counts.
pub const VERSION: u32 = 515;
pub const VERSION_NAME: &str = "V5_5_1";

#[derive(Clone, Copy)]
pub enum Kind {
    Request = 0,
    Response = RESPONSE as isize,
    OneWay = ONE_WAY as isize,
}

/// A header that is being appended to a buffer.
pub struct HeaderWriter<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
}

impl<'a> HeaderWriter<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>, kind: Kind, code: i32, opaque: i32) -> Self {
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
    pub fn plain(&mut self, name: &str, write: impl FnOnce(&mut Vec<u8>)) {
        self.out.push(b'"');
        self.out.extend_from_slice(name.as_bytes());
        self.out.extend_from_slice(b"\":\"");
        write(self.out);
        self.out.extend_from_slice(b"\",");
    }

    #[inline]
    pub fn number(&mut self, name: &str, number: u64) {
        self.plain(name, |out| out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()));
    }

    pub fn text(&mut self, name: &str, text: &str) {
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
    pub fn finish(mut self, remark: &str, body_len: usize) {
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
