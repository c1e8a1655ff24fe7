//! The bytes of a log segment: a header, then frames. Numbers are little-endian.
//!
//! ```text
//! segment: "XDOCKLOG" | format u32 | salt u32 | end of the previous segment u64 | number u32 | checksum u32
//! frame:   checksum u32 | own offset u32 | records length u32 | commands length u32 | synced u64 | records | commands
//! ```
//! A frame's checksum starts from the segment's random salt, so that a message body cannot pass for a frame.

use std::io;

use crate::shard::{FRAME_HEADER_LEN, Frame, Position, SEGMENT_HEADER_LEN};
use crate::store::{FORMAT, check_format, damaged};
use crate::types::message::{record, u32_at};

const MAGIC: &[u8; 8] = b"XDOCKLOG";

pub(crate) struct SegmentHeader {
    pub number: u32,
    pub salt: u32,
    /// Where the previous segment ends. The log was fsynced up to there before this segment was created.
    pub previous_end: Position,
}

impl SegmentHeader {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.extend(FORMAT.to_le_bytes());
        bytes.extend(self.salt.to_le_bytes());
        bytes.extend(self.previous_end.0.to_le_bytes());
        bytes.extend(self.number.to_le_bytes());
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub(crate) fn decode(bytes: &[u8], number: u32) -> io::Result<Self> {
        let is_ours = bytes.len() == SEGMENT_HEADER_LEN as usize && bytes.starts_with(MAGIC);
        if is_ours {
            check_format(u32_at(bytes, 8))?;
        }
        if !is_ours || u32_at(bytes, 28) != crc32fast::hash(&bytes[..28]) || u32_at(bytes, 24) != number {
            return Err(damaged("its header is damaged"));
        }
        Ok(Self { number, salt: u32_at(bytes, 12), previous_end: position_at(bytes, 16) })
    }
}

/// Appends an encoded frame to `out`. `synced` is how far the log is known to be fsynced, which lets recovery tell
/// corruption from a torn tail.
pub(crate) fn encode(frame: &Frame, synced: Position, salt: u32, out: &mut Vec<u8>) {
    let start = out.len();
    out.reserve(frame.len());
    out.extend([0; 4]);
    out.extend(frame.position.offset().to_le_bytes());
    out.extend((frame.records.len() as u32).to_le_bytes());
    out.extend((frame.commands.len() as u32).to_le_bytes());
    out.extend(synced.0.to_le_bytes());
    out.extend_from_slice(&frame.records);
    record::seal_all(&mut out[start + FRAME_HEADER_LEN..]);
    out.extend_from_slice(&frame.commands);
    let checksum = checksum(&out[start + 4..], salt);
    out[start..start + 4].copy_from_slice(&checksum.to_le_bytes());
}

pub(crate) struct Decoded<'a> {
    pub len: usize,
    pub synced: Position,
    pub commands: &'a [u8],
}

/// Decodes the frame at the start of `bytes`, if it is complete, intact, and was written at `offset` in its segment.
pub(crate) fn decode(bytes: &[u8], offset: u32, salt: u32) -> Option<Decoded<'_>> {
    let header = bytes.get(..FRAME_HEADER_LEN).filter(|header| u32_at(header, 4) == offset)?;
    let commands_start = FRAME_HEADER_LEN + u32_at(header, 8) as usize;
    let frame = bytes.get(..commands_start + u32_at(header, 12) as usize)?;
    let decoded = Decoded { len: frame.len(), synced: position_at(header, 16), commands: &frame[commands_start..] };
    (u32_at(header, 0) == checksum(&frame[4..], salt)).then_some(decoded)
}

/// Gives `bytes` a valid checksum, decodes them as a frame, and returns its commands.
#[cfg(fuzzing)]
pub(crate) fn fuzz_frame(bytes: &[u8]) -> Option<Vec<u8>> {
    drop(bytes.get(..SEGMENT_HEADER_LEN as usize).map(|header| SegmentHeader::decode(header, 0)));
    let mut frame = bytes.to_vec();
    let header = frame.get(..FRAME_HEADER_LEN)?;
    let offset = u32_at(header, 4);
    let len = FRAME_HEADER_LEN + u32_at(header, 8) as usize + u32_at(header, 12) as usize;
    let checksum = checksum(&frame[4..len.min(bytes.len())], 0);
    frame[..4].copy_from_slice(&checksum.to_le_bytes());
    let decoded = decode(&frame, offset, 0);
    assert_eq!(decoded.is_some(), len <= bytes.len());
    decoded.map(|decoded| decoded.commands.to_vec())
}

fn checksum(bytes: &[u8], salt: u32) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(salt);
    hasher.update(bytes);
    hasher.finalize()
}

fn position_at(bytes: &[u8], at: usize) -> Position {
    Position::new(u32_at(bytes, at + 4), u32_at(bytes, at))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::message::Draft;

    fn frame_at_64() -> Vec<u8> {
        let mut records = Vec::new();
        Draft::new(b"", b"queue", b"body").write(&mut records).unwrap();
        let frame = Frame { position: Position::new(3, 64), records: records.into(), commands: b"commands".to_vec() };
        let mut bytes = Vec::new();
        encode(&frame, Position::new(3, 32), 7, &mut bytes);
        bytes
    }

    #[test]
    fn frame_is_valid_only_at_its_own_place() {
        let bytes = frame_at_64();
        let decoded = decode(&bytes, 64, 7).unwrap();
        assert_eq!(
            (decoded.len, decoded.synced, decoded.commands),
            (bytes.len(), Position::new(3, 32), &b"commands"[..])
        );
        assert!(decode(&bytes, 65, 7).is_none() && decode(&bytes, 64, 8).is_none());
    }

    #[test]
    fn frame_cut_or_changed_at_any_byte_is_not_valid() {
        let bytes = frame_at_64();
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 0x10;
            assert!(decode(&bytes[..at], 64, 7).is_none() && decode(&changed, 64, 7).is_none(), "byte {at}");
        }
    }
}
