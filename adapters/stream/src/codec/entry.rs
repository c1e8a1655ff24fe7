//! The entries of a publish frame: single messages, and sub-batches of several.
//!
//! ```text
//! entry:     publishing id u64 | [filter value, from version 2] | message or sub-batch
//! message:   length u32 | bytes
//! sub-batch: 0x80 + 16 × compression u8 | count u16 | unpacked length u32 | length u32 | messages, compressed
//! ```

use std::borrow::Cow;
use std::io::{self, Read};

use super::frame::Reader;
use crate::fault::{Code, Fault};

const SUB_BATCH: u8 = 0x80;
const SUB_BATCH_HEAD_LEN: usize = 11;

/// What the strongest level that clients offer takes.
const MAX_ZSTD_WINDOW: u64 = 16 << 20;

#[derive(Debug, PartialEq)]
pub(crate) struct Entry<'a> {
    pub id: u64,
    pub filter_value: Option<&'a [u8]>,
    pub content: Content<'a>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Content<'a> {
    Message(&'a [u8]),
    SubBatch(SubBatch<'a>),
}

impl<'a> Entry<'a> {
    #[inline(always)]
    pub(crate) fn read(fields: &mut Reader<'a>, version: u16) -> Option<Self> {
        let id = fields.u64()?;
        let filter_value =
            if version < 2 { None } else { Some(fields.string_bytes()?).filter(|value| !value.is_empty()) };
        Some(Self { id, filter_value, content: Content::read(fields)? })
    }
}

impl<'a> Content<'a> {
    #[inline(always)]
    pub(crate) fn read(fields: &mut Reader<'a>) -> Option<Self> {
        if fields.0.first()? & SUB_BATCH == 0 {
            return fields.bytes().map(Self::Message);
        }
        let len = Reader(fields.0.get(7..)?).u32()? as usize;
        SubBatch::of(fields.take(SUB_BATCH_HEAD_LEN + len)?).map(Self::SubBatch)
    }
}

/// A sub-batch as it came, or what is stored of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SubBatch<'a>(&'a [u8]);

impl<'a> SubBatch<'a> {
    #[inline]
    pub(crate) fn of(bytes: &'a [u8]) -> Option<Self> {
        (bytes.len() >= SUB_BATCH_HEAD_LEN).then_some(Self(bytes))
    }

    fn compression(&self) -> u8 {
        self.0[0] >> 4 & 7
    }

    pub(crate) fn is_compressed(&self) -> bool {
        self.compression() != 0
    }

    pub(crate) fn count(&self) -> usize {
        u16::from_be_bytes([self.0[1], self.0[2]]).into()
    }

    /// What it takes, beside its messages, to send it again as it came.
    pub(crate) fn to_store(self) -> &'a [u8] {
        if self.is_compressed() { self.0 } else { &self.0[..SUB_BATCH_HEAD_LEN] }
    }

    /// Its messages, each after its length. They are as many as it says, and take at most `limit` bytes.
    pub(crate) fn unpack(&self, limit: usize) -> Result<Cow<'a, [u8]>, Fault> {
        let refuse =
            |problem: &dyn std::fmt::Display| Code::PreconditionFailed.because(format!("a sub-batch {problem}"));
        let packed = &self.0[SUB_BATCH_HEAD_LEN..];
        let unpacked = match self.compression() {
            0 => Cow::Borrowed(packed),
            method => inflate(method, packed, limit)
                .map_err(|error| refuse(&format_args!("cannot be unpacked: {error}")))?
                .into(),
        };
        if unpacked.len() > limit {
            return Err(refuse(&format_args!("has more than {limit} bytes when it is unpacked")));
        }
        let mut messages = Reader(&unpacked);
        if self.count() == 0
            || (0..self.count()).any(|_| messages.u32().and_then(|len| messages.take(len as usize)).is_none())
            || !messages.0.is_empty()
        {
            return Err(refuse(&"does not have as many messages as it says"));
        }
        Ok(unpacked)
    }
}

/// Stops one byte past the limit.
fn inflate(method: u8, packed: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    let mut unpacked = Vec::new();
    let mut read = |decoder: &mut dyn Read| decoder.take(limit as u64 + 1).read_to_end(&mut unpacked);
    match method {
        1 => read(&mut flate2::bufread::MultiGzDecoder::new(packed)),
        2 => read(&mut snap::read::FrameDecoder::new(packed)),
        3 => read(&mut lz4_flex::frame::FrameDecoder::new(packed)),
        4 => read(
            &mut ruzstd::decoding::StreamingDecoder::new_with_max_window_size(packed, MAX_ZSTD_WINDOW)
                .map_err(io::Error::other)?,
        ),
        _ => Err(io::Error::other("its compression is none of gzip, snappy, lz4 and zstd")),
    }?;
    Ok(unpacked)
}
