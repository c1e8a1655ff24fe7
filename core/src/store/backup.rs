//! Copying a shard's files while it runs.
//!
//! The copy is what a crash at one position of the log would have left: the index as of a checkpoint, and the segments
//! up to that position. Segments that are closed never change, so they are linked and not copied.

use std::path::Path;
use std::{fs, io};

use parking_lot::MutexGuard;
use redb::{Key, ReadTransaction, ReadableTable, TableDefinition, Value, WriteTransaction};

use super::Store;
use super::disk::folder::Folder;
use super::index::timers::TIMERS;
use super::index::{IDS, Index, META, Outcome, QUEUES, ROWS, RUNS, SPANS};
use super::log::frame::SegmentHeader;
use super::log::segments::{log_name, pack_name};
use super::log::{frame, segments};
use crate::shard::{Frame, Position, SEGMENT_HEADER_LEN};

/// A checkpoint, and the segments that it needs. Nothing is reclaimed while this lives.
pub(crate) struct Pinned<'a> {
    store: &'a Store,
    checkpoint: ReadTransaction,
    _reclaiming: MutexGuard<'a, ()>,
}

/// A copy that has its segments, and no longer holds the shard up.
pub(crate) struct Linked {
    checkpoint: ReadTransaction,
    to: Folder,
    end: Position,
}

impl Store {
    pub(crate) fn pin(&self) -> io::Result<Pinned<'_>> {
        let reclaiming = self.segments.reclaiming.lock();
        Ok(Pinned { store: self, checkpoint: self.index.begin_read()?, _reclaiming: reclaiming })
    }

    /// An upper bound on the disk space that a copy takes.
    pub(crate) fn copy_bytes(&self) -> io::Result<u64> {
        let files = self.folder.list()?;
        let (logs, others): (Vec<_>, Vec<_>) = files.iter().partition(|(name, _)| name.ends_with(".log"));
        let index = others.iter().filter(|(name, _)| !name.ends_with(".pack")).map(|(_, size)| size).sum::<u64>();
        Ok(index + logs.iter().map(|(_, size)| *size).max().unwrap_or(0))
    }
}

impl Pinned<'_> {
    /// Hard-links the segments up to `end`, which must be a written log position from after the pinning.
    pub(crate) fn link(self, end: Position, directory: &Path) -> io::Result<Linked> {
        let from = &self.store.folder;
        fs::create_dir(directory)?;
        for &number in segments::list(from)?.range(..=end.segment()).map(|(number, _)| number) {
            let name = if from.open(&pack_name(number))?.is_some() { pack_name(number) } else { log_name(number) };
            fs::hard_link(from.path.join(&name), directory.join(&name))
                .map_err(|error| from.name_in_error(&name, error))?;
        }
        let to = Folder { path: directory.to_owned(), ..from.clone() };
        Ok(Linked { checkpoint: self.checkpoint, to, end })
    }
}

impl Linked {
    pub(crate) fn finish(self) -> io::Result<()> {
        self.cut_last_segment()?;
        let from = &self.checkpoint;
        // The tables that are left out are made again from the log.
        Index::open(&self.to)?.write(|to| {
            copy_table(from, to, META)?;
            copy_table(from, to, QUEUES)?;
            copy_table(from, to, RUNS)?;
            copy_table(from, to, SPANS)?;
            copy_table(from, to, TIMERS)?;
            copy_table(from, to, IDS)?;
            copy_table(from, to, super::index::partitions::PARTITIONS)?;
            copy_table(from, to, ROWS)
        })
    }

    /// Replaces the last segment's link by a copy, since the shard may still write to it. An extra frame marks all
    /// earlier ones as fsynced, so that damage to the copy cannot pass for a torn write.
    fn cut_last_segment(&self) -> io::Result<()> {
        let name = log_name(self.end.segment());
        let linked =
            self.to.open(&name)?.ok_or_else(|| self.to.name_in_error(&name, io::ErrorKind::NotFound.into()))?;
        let mut bytes = linked.read_vec(0, self.end.offset() as usize)?;
        let header = SegmentHeader::decode(&bytes[..SEGMENT_HEADER_LEN as usize], self.end.segment())?;
        let empty = Frame { position: self.end, records: Default::default(), commands: Vec::new() };
        frame::encode(&empty, self.end, header.salt, &mut bytes);
        self.to.create(&name, |file| file.write_at(0, &bytes)).map(drop)
    }
}

fn copy_table<K: Key + 'static, V: Value + 'static>(
    from: &ReadTransaction,
    to: &WriteTransaction,
    table: TableDefinition<K, V>,
) -> Outcome<()> {
    let mut copy = to.open_table(table)?;
    for row in from.open_table(table)?.iter()? {
        let (key, value) = row?;
        copy.insert(key.value(), value.value())?;
    }
    Ok(())
}
