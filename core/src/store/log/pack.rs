//! A pack: a compacted segment with only its live records, grouped by lane. Index entries keep their old positions, and
//! a table in the pack maps those to the new offsets.
//!
//! ```text
//! "XDOCKPAK" | format u32 | count u32 | checksum of the moves u32 | count x (old offset u32, new offset u32) | records
//! ```

use std::io;

use super::segments::pack_name;
use crate::store::disk::File;
use crate::store::{FORMAT, Store, check_format, damaged};
use crate::types::message::u32_at;

const MAGIC: &[u8; 8] = b"XDOCKPAK";
const HEADER_LEN: usize = 20;
const CHUNK: usize = 1 << 20;

/// A pack's table from old offset to new offset, sorted by the old.
pub(crate) struct Moves(Vec<(u32, u32)>);

impl Moves {
    pub(crate) fn read(file: &dyn File) -> io::Result<Self> {
        let header = file.read_vec(0, HEADER_LEN)?;
        let len = u64::from(u32_at(&header, 12)) * 8;
        if !header.starts_with(MAGIC) || len > file.len()? {
            return Err(damaged("its header is damaged"));
        }
        check_format(u32_at(&header, 8))?;
        let moves = file.read_vec(HEADER_LEN as u64, len as usize)?;
        if crc32fast::hash(&moves) != u32_at(&header, 16) {
            return Err(damaged("its table of records is damaged"));
        }
        Ok(Self(moves.chunks_exact(8).map(|pair| (u32_at(pair, 0), u32_at(pair, 4))).collect()))
    }

    /// The pairs of old and new offset.
    pub(crate) fn into_pairs(self) -> Vec<(u32, u32)> {
        self.0
    }

    pub(super) fn find(&self, old: u32) -> Option<u32> {
        self.0.binary_search_by_key(&old, |pair| pair.0).ok().map(|index| self.0[index].1)
    }
}

impl Store {
    /// Replaces a segment by a pack of the `live` records, given by offset and length, in that order.
    /// Checksums are not verified here, so that damage is still reported by the queue that reads the record.
    pub(super) fn pack(&self, number: u32, live: &[(u32, u32)]) -> io::Result<()> {
        let source = self.segments.open(&self.folder, number)?;
        self.folder.create(&pack_name(number), |file| {
            let mut moves = Vec::with_capacity(live.len());
            let mut chunk_start = HEADER_LEN + 8 * live.len();
            let mut chunk = Vec::new();
            for &(old, len) in live {
                let at = chunk.len();
                let from = source.locate(old).ok_or_else(|| damaged("a live record is missing"))?;
                moves.push((old, (chunk_start + at) as u32));
                chunk.resize(at + len as usize, 0);
                source.file.read_at(from.into(), &mut chunk[at..])?;
                if chunk.len() >= CHUNK {
                    file.write_at(chunk_start as u64, &chunk)?;
                    chunk_start += chunk.len();
                    chunk.clear();
                }
            }
            file.write_at(chunk_start as u64, &chunk)?;

            moves.sort_unstable();
            let moves: Vec<u8> = moves.iter().flat_map(|(old, new)| [old, new]).flat_map(|n| n.to_le_bytes()).collect();
            let numbers = [FORMAT, live.len() as u32, crc32fast::hash(&moves)].map(u32::to_le_bytes);
            file.write_at(0, &[MAGIC, numbers.as_flattened(), &moves].concat())
        })?;
        self.segments.remove(&self.folder, number, true)
    }
}
