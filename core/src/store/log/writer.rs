//! Appends frames to a shard's log, and fsyncs them.

use std::io;
use std::sync::Arc;

use super::frame;
use super::frame::SegmentHeader;
use super::segments::log_name;
use crate::shard::{Frame, Position};
use crate::store::disk::File;
use crate::store::disk::folder::Folder;

/// Frames are gathered into writes of about this size.
const WRITE_BYTES: usize = 256 << 10;

/// An fsync of fewer bytes than this is dominated by the file system's metadata updates.
const SMALL_FSYNC_BYTES: u64 = 32 << 10;

/// Appends frames to a shard's log.
pub(crate) struct Writer {
    folder: Folder,
    segment: Option<Segment>,
    buffer: Vec<u8>,
    /// How many zero bytes are written ahead of the log's end when fsyncs are small.
    zeroed_ahead: usize,
    pub written: Position,
    pub synced: Position,
}

pub(crate) struct Segment {
    number: u32,
    file: Arc<dyn File>,
    salt: u32,
    len: u64,
}

impl Writer {
    /// Continues a log that is fsynced up to `end`.
    pub(crate) fn new(folder: Folder, end: Position, segment_bytes: u32) -> Self {
        let zeroed_ahead = segment_bytes as usize / 32;
        Self { folder, segment: None, buffer: Vec::new(), zeroed_ahead, written: end, synced: end }
    }

    pub(crate) fn write(&mut self, frames: &[Frame]) -> io::Result<()> {
        let mut rest = frames;
        while let Some(first) = rest.first() {
            let mut segment = self.open_segment(first.position.segment())?;
            let mut end = first.position;
            self.buffer.clear();
            // A scratch log has gaps, where frames were consumed before they had to be written.
            while let [frame, after @ ..] = rest
                && frame.position == end
                && self.buffer.len() < WRITE_BYTES
            {
                frame::encode(frame, self.synced, segment.salt, &mut self.buffer);
                end = frame.end();
                rest = after;
            }
            let written = segment.file.write_at(first.position.offset().into(), &self.buffer);
            written.map_err(|error| self.folder.name_in_error(&log_name(segment.number), error))?;
            segment.len = segment.len.max(end.offset().into());
            self.segment = Some(segment);
            self.written = end;
        }
        Ok(())
    }

    /// Fsyncs all written frames. After an error nothing more may be confirmed, because the kernel may have dropped the
    /// pages that it could not write.
    pub(crate) fn sync(&mut self) -> io::Result<()> {
        if let Some(segment) = self.segment.as_mut().filter(|_| self.folder.durable && self.synced < self.written) {
            let end = u64::from(self.written.offset());
            let unsynced_bytes =
                if self.synced.segment() == segment.number { self.written.0 - self.synced.0 } else { end };
            let mut sync = || {
                // Extend the file with zeros. Overwriting them changes no metadata, so the next fsyncs skip the file
                // system's journal.
                if unsynced_bytes < SMALL_FSYNC_BYTES && segment.len < end + unsynced_bytes {
                    segment.file.write_at(segment.len, &vec![0; self.zeroed_ahead])?;
                    segment.len += self.zeroed_ahead as u64;
                }
                segment.file.sync()
            };
            sync().map_err(|error| self.folder.name_in_error(&log_name(self.written.segment()), error))?;
        }
        self.synced = self.written;
        Ok(())
    }

    pub(crate) fn release_memory(&mut self) {
        self.buffer = Vec::new();
    }

    fn open_segment(&mut self, number: u32) -> io::Result<Segment> {
        if let Some(segment) = self.segment.take_if(|segment| segment.number == number) {
            return Ok(segment);
        }
        self.sync()?;
        self.segment = None;
        // Only a replica continues in its checkpoint's segment. Its frames are never replayed, so the salt does not
        // matter.
        if let Some(file) = self.folder.open(&log_name(number))?.filter(|_| number == self.written.segment()) {
            return Ok(Segment { number, len: file.len()?, file, salt: 0 });
        }
        let header =
            SegmentHeader { number, salt: crate::types::host::unique_number() as u32, previous_end: self.written };
        let file = self.folder.create(&log_name(number), |file| file.write_at(0, &header.encode()))?;
        Ok(Segment { number, file, salt: header.salt, len: 0 })
    }
}
