//! The bytes of a Raft log's files. Numbers are little-endian.
//!
//! ```text
//! file:   "XDOCKWAL" | format u32 | salt u32 | length of the previous file u64 | checksum u32 | records
//! record: checksum u32 | length u32 | own offset u64 | synced u64 | postcard of a `Record`
//! ```
//! `synced` is how far the file had been fsynced when the record was written. It tells damage from a torn write. A
//! record's checksum starts from the file's random salt, so that a message body cannot pass for a record.

use std::io;

use serde::{Deserialize, Serialize};

use crate::types::{Entry, LogId, Vote};

const MAGIC: &[u8; 8] = b"XDOCKWAL";

/// Raise it when anything is stored differently.
const FORMAT: u32 = 2;

pub(super) const FILE_HEADER_LEN: usize = 28;
pub(super) const RECORD_HEADER_LEN: usize = 24;

/// Stored by position: add variants at the end.
#[derive(Serialize, Deserialize)]
pub(super) enum Record {
    /// The first record of a file, so that the files before it can go.
    State {
        vote: Option<Vote>,
        purged: Option<LogId>,
    },
    Vote(Vote),
    Entry(Entry),
    /// Removes the entries from this index on.
    Truncate(u64),
    Purge(LogId),
    /// Only there for its header, which says that the records before it were fsynced.
    Synced,
}

#[derive(Clone, Copy)]
pub(super) struct FileHeader {
    pub salt: u32,
    pub previous_len: u64,
}

pub(super) fn file_name(number: u64) -> String {
    format!("{number:010}.wal")
}

pub(super) fn damaged(problem: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.into())
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_le_bytes)
}

fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    bytes.get(at..)?.first_chunk().copied().map(u64::from_le_bytes)
}

fn checksum(bytes: &[u8], salt: u32) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(salt);
    hasher.update(bytes);
    hasher.finalize()
}

impl FileHeader {
    pub(super) fn encode(self) -> Vec<u8> {
        let mut bytes =
            [&MAGIC[..], &FORMAT.to_le_bytes(), &self.salt.to_le_bytes(), &self.previous_len.to_le_bytes()].concat();
        bytes.extend(checksum(&bytes, 0).to_le_bytes());
        bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> io::Result<Self> {
        if let Some(found) = u32_at(bytes, 8).filter(|&found| bytes.starts_with(MAGIC) && found > FORMAT) {
            return Err(io::Error::other(format!("it has format version {found}: use a newer crossdock")));
        }
        let decode = || {
            let is_intact = bytes.starts_with(MAGIC) && u32_at(bytes, 24)? == checksum(&bytes[..24], 0);
            is_intact.then_some(Self { salt: u32_at(bytes, 12)?, previous_len: u64_at(bytes, 16)? })
        };
        decode().ok_or_else(|| damaged("its header is damaged"))
    }
}

impl Record {
    pub(super) fn len(&self) -> io::Result<u64> {
        let body = postcard::experimental::serialized_size(self).map_err(io::Error::other)?;
        Ok((RECORD_HEADER_LEN + body) as u64)
    }

    pub(super) fn encode(&self, offset: u64, synced: u64, salt: u32, out: &mut Vec<u8>) -> io::Result<()> {
        let start = out.len();
        out.extend([0, offset, synced].map(u64::to_le_bytes).as_flattened());
        postcard::to_io(self, &mut *out).map_err(io::Error::other)?;
        let len = u32::try_from(out.len() - start - RECORD_HEADER_LEN).map_err(io::Error::other)?;
        out[start + 4..start + 8].copy_from_slice(&len.to_le_bytes());
        let checksum = checksum(&out[start + 4..], salt);
        out[start..start + 4].copy_from_slice(&checksum.to_le_bytes());
        Ok(())
    }
}

/// A record that is complete and intact.
pub(super) struct Framed<'a> {
    pub synced: u64,
    pub body: &'a [u8],
}

impl<'a> Framed<'a> {
    /// The record at the start of `bytes`, if it was written at `offset` of its file.
    pub(super) fn find(bytes: &'a [u8], offset: u64, salt: u32) -> Option<Self> {
        u64_at(bytes, 8).filter(|&own| own == offset)?;
        let record = bytes.get(..RECORD_HEADER_LEN + u32_at(bytes, 4)? as usize)?;
        let found = Self { synced: u64_at(record, 16)?, body: &record[RECORD_HEADER_LEN..] };
        (u32_at(record, 0)? == checksum(&record[4..], salt)).then_some(found)
    }

    pub(super) fn len(&self) -> usize {
        RECORD_HEADER_LEN + self.body.len()
    }
}
