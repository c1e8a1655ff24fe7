//! Opening a shard: read the index, then replay the log from the last checkpoint.

use std::io;
use std::sync::Arc;

use super::disk::File;
use super::disk::folder::Folder;
use super::index::{CLOCK, Index};
use super::log::frame::{Decoded, SegmentHeader};
use super::log::segments::log_name;
use super::log::{frame, segments};
use super::{Store, damaged};
use crate::shard::{CATALOG, CheckpointMeta, Command, Limits, Position, ReplicationCursor, SEGMENT_HEADER_LEN, Shard};
use crate::types::codec;
use crate::types::shard_id::ShardId;
use crate::types::time::Now;

/// Recovers a shard from its files. Afterwards its journal ends where the log does, and all of the log is fsynced.
pub(crate) fn recover_shard(folder: Folder, number: ShardId, limits: Limits, now: Now) -> io::Result<(Store, Shard)> {
    let segments: Vec<u32> = segments::list(&folder)?.into_keys().collect();
    if !segments.is_empty() && !Index::exists(&folder)? {
        return Err(folder.name_in_error("", damaged("it has log segments but no index")));
    }
    let index = Index::open(&folder)?;
    let (checkpoint, mut shard) = restore(&index, number, (folder.durable, None), limits, now)?;
    let mut end = checkpoint.position;
    if end != Position::default() && !segments.contains(&end.segment()) {
        return Err(folder.name_in_error(&log_name(end.segment()), io::ErrorKind::NotFound.into()));
    }
    let mut last = None;
    for &number in segments.iter().filter(|&&number| number >= checkpoint.position.segment()) {
        let tail = Tail::read(&folder, number, end)?;
        end = tail.replay(&mut shard).map_err(|error| folder.name_in_error(&log_name(number), error))?;
        last = Some(tail);
    }
    if let Some(tail) = last {
        tail.seal(end).map_err(|error| folder.name_in_error(&log_name(end.segment()), error))?;
    }
    folder.remove_unfinished()?;
    folder.fsync_directory()?;

    shard.journal().continue_after(end);
    shard.checkpoints().handle_replayed(checkpoint.is_final && end == checkpoint.position);
    Ok((Store { folder, index, segments: Default::default() }, shard))
}

/// The shard as the last checkpoint has it.
pub(super) fn restore(
    index: &Index,
    number: ShardId,
    (durable, cursor): (bool, Option<ReplicationCursor>),
    limits: Limits,
    now: Now,
) -> io::Result<(CheckpointMeta, Shard)> {
    let checkpoint: CheckpointMeta = index.meta("mark")?;
    let mut shard = Shard::new(number, durable, checkpoint, index.first_timers()?, limits);
    shard.begin(now);
    if let Some(cursor) = cursor {
        shard.replica().replicate(cursor);
    }
    if let Some(anchor) = index.find_meta(CLOCK)? {
        shard.apply(CATALOG, Command::Clock(anchor));
    }
    index.each_queue(|id, state, ids| shard.checkpoints().restore(id, state, ids))?;
    Ok((checkpoint, shard))
}

/// The part of a segment that the index does not reflect.
struct Tail {
    file: Arc<dyn File>,
    salt: u32,
    start: Position,
    bytes: Vec<u8>,
}

impl Tail {
    /// `end` is where replay has come to, in this segment or the one before.
    fn read(folder: &Folder, number: u32, end: Position) -> io::Result<Self> {
        let name = log_name(number);
        let file = folder.open(&name)?.ok_or_else(|| folder.name_in_error(&name, io::ErrorKind::NotFound.into()))?;
        let header =
            file.read_vec(0, SEGMENT_HEADER_LEN as usize).and_then(|bytes| SegmentHeader::decode(&bytes, number));
        let header = header.map_err(|error| folder.name_in_error(&name, error))?;
        let start = if number == end.segment() { end } else { Position::new(number, SEGMENT_HEADER_LEN) };
        let expected = header.previous_end;
        if start != end && expected != end {
            let offset = if expected.segment() == end.segment() { end.offset() } else { 0 };
            return Err(folder.name_in_error(&log_name(expected.segment()), lost_data(offset)));
        }
        let len = file.len()?.checked_sub(start.offset().into());
        let len = len.ok_or_else(|| folder.name_in_error(&name, damaged("it is shorter than the index says")))?;
        let bytes =
            file.read_vec(start.offset().into(), len as usize).map_err(|error| folder.name_in_error(&name, error))?;
        Ok(Self { file, salt: header.salt, start, bytes })
    }

    fn frame_at(&self, at: usize) -> Option<Decoded<'_>> {
        frame::decode(&self.bytes[at..], self.start.plus(at).offset(), self.salt)
    }

    /// Returns the end of the last good frame.
    fn replay(&self, shard: &mut Shard) -> io::Result<Position> {
        let mut at = 0;
        while let Some(frame) = self.frame_at(at) {
            let mut commands = frame.commands;
            while !commands.is_empty() {
                let (queue, command);
                ((queue, command), commands) = codec::decode_next(commands)?;
                shard.apply(queue, command);
            }
            at += frame.len;
        }
        Ok(self.start.plus(at))
    }

    /// Truncates a torn write. Fails if a later frame says that the bytes had been fsynced, since that is damage.
    fn seal(&self, end: Position) -> io::Result<()> {
        let good = (end.0 - self.start.0) as usize;
        if (good..self.bytes.len()).filter_map(|at| self.frame_at(at)).any(|frame| frame.synced > end) {
            return Err(lost_data(end.offset()));
        }
        // After a failed sync the page cache can show bytes that the disk lacks, and will never write them by itself.
        let mut at = 0;
        let mut known_synced = self.start;
        while let Some(frame) = self.frame_at(at).filter(|_| at < good) {
            at += frame.len;
            known_synced = known_synced.max(frame.synced);
        }
        self.file
            .write_at(known_synced.offset().into(), &self.bytes[(known_synced.0 - self.start.0) as usize..good])?;
        self.file.set_len(end.offset().into())?;
        self.file.sync()
    }
}

fn lost_data(offset: u32) -> io::Error {
    damaged(format!(
        "the frame at offset {offset} is damaged or missing, although it had been synced. Starting would lose confirmed \
         messages: restore the data folder from a backup, or run `crossdock check` to see what a repair would keep"
    ))
}
