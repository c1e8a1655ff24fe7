//! Opening a shard as recovery does, but continuing past damage and reporting it.
//!
//! The log is never rewritten. A repair ends with a checkpoint, which puts all damage behind the point from which a start
//! reads.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;

use super::disk::File;
use super::disk::folder::Folder;
use super::index::{Index, NAME as INDEX};
use super::log::frame::{Decoded, SegmentHeader};
use super::log::pack::Moves;
use super::log::segments::{log_name, pack_name};
use super::log::{frame, segments};
use super::{Store, damaged};
use crate::shard::{
    CATALOG, CheckpointMeta, Command, Entry, FRAME_HEADER_LEN, GapState, Limits, Position, SEGMENT_HEADER_LEN, Shard,
};
use crate::types::codec;
use crate::types::ids::QueueId;
use crate::types::message::{Message, record, u32_at};
use crate::types::shard_id::ShardId;
use crate::types::time::{Now, Timestamp};

const DAMAGED_INDEX: &str = "index.redb.damaged";
const SECTOR: usize = 4096;

pub(crate) struct Repair {
    pub store: Store,
    pub shard: Shard,
    pub gaps: GapState,
    /// The damage found, as file name and description.
    pub damage: Vec<(String, String)>,
    /// Intact records whose queue is unknown, because their commands are lost.
    pub orphans: Vec<Entry>,
    pub has_new_index: bool,
    end: Position,
    now: Timestamp,
}

impl Repair {
    pub(crate) fn open(folder: Folder, number: ShardId, now: Now) -> io::Result<Self> {
        // A file that merely cannot be opened, as for lack of permission, must not count as lost.
        folder.list()?.iter().try_for_each(|(name, _)| folder.open(name).map(drop))?;
        let segments: Vec<u32> = segments::list(&folder)?.into_keys().collect();
        let mut damage = Vec::new();
        let existed = Index::exists(&folder)?;
        if !existed && !segments.is_empty() {
            damage.push((INDEX.into(), "it is missing".into()));
        }
        let (index, checkpoint, shard) = match load(&folder, number, now) {
            Err(error) if existed && error.kind() != io::ErrorKind::Unsupported => {
                damage.push((INDEX.into(), folder.without_name(INDEX, &error)));
                folder.disk.rename(&folder.path.join(INDEX), &folder.path.join(DAMAGED_INDEX))?;
                load(&folder, number, now)?
            }
            loaded => loaded?,
        };
        let now = shard.clock().time_of(now.date);
        let has_new_index = checkpoint.position == Position::default();
        let end = checkpoint.position;
        let store = Store { folder, index, segments: Default::default() };
        let mut repair =
            Self { store, shard, gaps: GapState::default(), damage, orphans: Vec::new(), has_new_index, end, now };
        if has_new_index {
            repair.recover_old_catalog();
        }
        repair.replay(segments.into_iter().filter(|&number| number >= end.segment()).collect())?;
        repair.shard.repair().end_repair_replay(&repair.gaps);
        repair.shard.journal().continue_after(repair.end);
        Ok(repair)
    }

    /// Recovers the catalog rows that the damaged index can still give. Replaying the log then overrides them.
    fn recover_old_catalog(&mut self) {
        let read = || Index::open_named(&self.store.folder, DAMAGED_INDEX)?.rows(CATALOG);
        for (key, value) in without_panic(read).unwrap_or_default() {
            self.shard.apply(CATALOG, Command::Row { key, value: Some(value) });
        }
    }

    pub(crate) fn catalog(&self) -> io::Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let mut rows = self.store.index.rows(CATALOG)?;
        for (key, value) in self.shard.rows().overlay(CATALOG) {
            match value {
                Some(value) => rows.insert(key, value),
                None => rows.remove(&key),
            };
        }
        Ok(rows)
    }

    fn replay(&mut self, segments: Vec<u32>) -> io::Result<()> {
        let folder = self.store.folder.clone();
        if self.end != Position::default() && segments.first() != Some(&self.end.segment()) {
            self.missing(self.end.segment());
        }
        for (index, &number) in segments.iter().enumerate() {
            let Some(file) = folder.open(&log_name(number))? else {
                self.recover_pack(number)?;
                continue;
            };
            // A pack has fewer records than its segment, and would be read in the segment's place.
            folder.remove(&pack_name(number))?;
            let next =
                segments.get(index + 1).map(|&next| stated_end(&folder, next).filter(|it| it.segment() == number));
            self.replay_segment(number, read_around_bad_sectors(&*file)?, next);
        }
        Ok(())
    }

    /// `next` is `None` for the last segment. Otherwise it holds this segment's end, if the next segment's header
    /// states it.
    fn replay_segment(&mut self, number: u32, mut bytes: Vec<u8>, next: Option<Option<Position>>) {
        let name = log_name(number);
        let header_len = SEGMENT_HEADER_LEN as usize;
        let is_entered = number == self.end.segment();
        let mut at = if is_entered { self.end.offset() as usize } else { header_len };
        match SegmentHeader::decode(bytes.get(..header_len).unwrap_or_default(), number) {
            Err(_) => {
                self.damage.push((name.clone(), "its header is damaged".into()));
                if number > self.end.segment() + 1 {
                    self.missing(number - 1);
                }
            }
            Ok(header) if is_entered || header.previous_end.segment() == self.end.segment() => {}
            Ok(header) => self.missing(header.previous_end.segment()),
        }
        let stated = next.flatten().map(|end| end.offset() as usize);
        let found_len = bytes.len();
        let len = stated.unwrap_or(bytes.len()).max(at);
        if found_len < len {
            self.gap_at_end(&name, found_len..len, found_len < at);
        }
        bytes.resize(len, 0);
        let segment = Segment { number, salt: u32_at(&bytes, 12), bytes: bytes.into() };
        // Zeros are written ahead of the log.
        let used =
            stated.unwrap_or_else(|| segment.bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));

        while at < used {
            if let Some((len, commands)) = segment.frame_at(at) {
                self.apply(commands);
                at += len;
                continue;
            }
            let mut later = (at + 1..len).filter_map(|at| Some((at, segment.decode(at)?.synced))).peekable();
            let stop = later.peek().map_or(used, |&(at, _)| at);
            if next.is_none() && !later.any(|(_, synced)| synced > Position::new(number, at as u32)) {
                // A torn write from a crash: nothing in it was confirmed.
                break;
            }
            let plausible =
                segment.with_damaged_records(at, stop).filter(|(_, commands)| self.knows_queues_of(commands));
            if let Some((len, commands)) = plausible {
                self.damage.push((name.clone(), format!("messages between offsets {at} and {} are damaged", at + len)));
                self.apply(commands);
                at += len;
            } else {
                self.damage.push((name.clone(), format!("the bytes from offset {at} to {stop} cannot be replayed")));
                self.shard.repair().note_gap(&mut self.gaps);
                self.orphans.extend(segment.records_in(at..stop, self.now));
                at = stop;
            }
        }
        self.end = Position::new(number, at as u32);
    }

    /// Damaged commands can still be readable. A message that one gave to no queue would be lost without a word.
    fn knows_queues_of(&self, commands: &[(QueueId, Command)]) -> bool {
        let is_created = |id| commands.iter().any(|(other, command)| *other == id && *command == Command::Create);
        let is_known = |id| self.shard.has_queue(id) || is_created(id);
        commands.iter().all(|(id, command)| !matches!(command, Command::Append { .. }) || is_known(*id))
    }

    /// Reports a truncated segment. A truncation within the replayed part is noted as a gap by the replay itself.
    fn gap_at_end(&mut self, name: &str, missing: Range<usize>, is_before_replay: bool) {
        let problem = format!("it ends at offset {}, and should go on to {} at least", missing.start, missing.end);
        self.damage.push((name.to_owned(), problem));
        if is_before_replay {
            self.shard.repair().note_gap(&mut self.gaps);
        }
    }

    fn apply(&mut self, commands: Vec<(QueueId, Command)>) {
        for (id, command) in commands {
            self.shard.repair().apply_after_gap(id, command, &mut self.gaps);
        }
    }

    fn missing(&mut self, segment: u32) {
        let damage = (log_name(segment), "it is missing".to_owned());
        // Without its index, a log is expected to lack what was reclaimed.
        if !self.has_new_index && !self.damage.contains(&damage) {
            self.damage.push(damage);
        }
        self.shard.repair().note_gap(&mut self.gaps);
    }

    /// Collects a pack's records as orphans. A pack has no commands, and is replayed only when the index is lost.
    fn recover_pack(&mut self, number: u32) -> io::Result<()> {
        self.shard.repair().note_gap(&mut self.gaps);
        self.end = Position::new(number, 0);
        let Some(file) = self.store.folder.open(&pack_name(number))? else { return Ok(()) };
        let moves = Moves::read(&*file).inspect_err(|error| self.damage.push((pack_name(number), error.to_string())));
        let bytes = Bytes::from(read_around_bad_sectors(&*file)?);
        for (old, new) in moves.into_iter().flat_map(Moves::into_pairs) {
            match entry_at(&bytes, new as usize, Position::new(number, old), self.now) {
                Some(entry) => self.orphans.push(entry),
                None => self.damage.push((pack_name(number), format!("the message at offset {new} is damaged"))),
            }
        }
        Ok(())
    }

    /// Saves the shard as it is now, with a new segment to go on in.
    pub(crate) fn commit(mut self) -> io::Result<()> {
        let folder = &self.store.folder;
        let number = segments::list(folder)?.into_keys().chain([self.end.segment()]).max().unwrap_or(0) + 1;
        let header = SegmentHeader { number, salt: fastrand::u32(..), previous_end: self.end };
        folder.create(&log_name(number), |file| file.write_at(0, &header.encode()))?;
        self.shard.journal().continue_after(Position::new(number, SEGMENT_HEADER_LEN));
        self.store.index.save(&self.shard.checkpoints().snapshot(false))?;
        folder.remove(DAMAGED_INDEX)?;
        folder.fsync_directory()
    }
}

/// redb panics on some damaged files.
fn without_panic<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(damaged("its structure is damaged")))
}

fn load(folder: &Folder, number: ShardId, now: Now) -> io::Result<(Index, CheckpointMeta, Shard)> {
    without_panic(|| {
        let mut index = Index::open(folder)?;
        index.verify()?;
        let (checkpoint, shard) = super::recover::restore(&index, number, (true, None), Limits::with_cache(0), now)?;
        Ok((index, checkpoint, shard))
    })
}

/// Where a segment says that the one before it ends.
fn stated_end(folder: &Folder, number: u32) -> Option<Position> {
    let header = folder.open(&log_name(number)).ok()??.read_vec(0, SEGMENT_HEADER_LEN as usize).ok()?;
    SegmentHeader::decode(&header, number).ok().map(|header| header.previous_end)
}

/// Reads a whole file, filling unreadable sectors with bytes that fail every checksum.
fn read_around_bad_sectors(file: &dyn File) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; file.len()? as usize];
    if file.read_at(0, &mut bytes).is_err() {
        for (index, sector) in bytes.chunks_mut(SECTOR).enumerate() {
            file.read_at((index * SECTOR) as u64, sector).unwrap_or_else(|_| sector.fill(0xff));
        }
    }
    Ok(bytes)
}

pub(crate) struct Segment {
    number: u32,
    salt: u32,
    bytes: Bytes,
}

/// The length of a frame, and its commands.
type Replayable = (usize, Vec<(QueueId, Command)>);

impl Segment {
    fn decode(&self, at: usize) -> Option<Decoded<'_>> {
        frame::decode(&self.bytes[at..], at as u32, self.salt)
    }

    fn frame_at(&self, at: usize) -> Option<Replayable> {
        self.decode(at).and_then(|frame| Some((frame.len, decode_commands(frame.commands)?)))
    }

    /// A frame that fails its checksum is still replayed if its records, which have their own, explain that, and its
    /// commands fit them.
    fn with_damaged_records(&self, at: usize, stop: usize) -> Option<Replayable> {
        let header = self.bytes.get(at..at + FRAME_HEADER_LEN).filter(|header| u32_at(header, 4) as usize == at)?;
        let records = at + FRAME_HEADER_LEN..at + FRAME_HEADER_LEN + u32_at(header, 8) as usize;
        let end = Some(records.end + u32_at(header, 12) as usize).filter(|&end| end <= stop)?;
        let commands = decode_commands(self.bytes.get(records.end..end)?)?;
        let extent = |it: &Entry| (it.position, it.record_len, it.body_len);
        let intact: BTreeSet<_> = self.records_in(records.clone(), 0).iter().map(extent).collect();
        let mut appended = BTreeSet::new();
        for (_, command) in &commands {
            let Command::Append { entry, .. } = command else { continue };
            let record = entry.position.offset() as usize..entry.position.offset() as usize + entry.record_len as usize;
            if entry.position.segment() != self.number || record.start < records.start || record.end > records.end {
                return None;
            }
            appended.insert(extent(entry));
        }
        // Damage that runs on from the last record reaches the first command's queue before anything that is checked here.
        if let [(queue, Command::Append { entry, .. }), later @ ..] = &commands[..]
            && intact.contains(&extent(entry))
            && appended.last().is_some_and(|last| !intact.contains(last))
            && later.iter().all(|(other, _)| other != queue)
        {
            return None;
        }
        // If an intact record has no command, it may be the commands that are damaged.
        (appended.len() > intact.len() && appended.is_superset(&intact)).then_some((end - at, commands))
    }

    fn records_in(&self, mut range: Range<usize>, now: Timestamp) -> Vec<Entry> {
        let within = self.bytes.slice(..range.end);
        let mut found = Vec::new();
        while !range.is_empty() {
            let entry = entry_at(&within, range.start, Position::new(self.number, range.start as u32), now);
            range.start += entry.map_or(1, |entry| entry.record_len as usize);
            found.extend(entry);
        }
        found
    }
}

fn decode_commands(mut encoded: &[u8]) -> Option<Vec<(QueueId, Command)>> {
    let mut commands = Vec::new();
    while !encoded.is_empty() {
        let command;
        (command, encoded) = codec::decode_next(encoded).ok()?;
        commands.push(command);
    }
    Some(commands)
}

/// Builds an entry for the record at `at`, if an intact one starts there.
fn entry_at(bytes: &Bytes, at: usize, position: Position, now: Timestamp) -> Option<Entry> {
    let record_len = u32_at(bytes.get(at..at + 8)?, 4);
    let record =
        bytes.get(at..at + record_len as usize).filter(|it| record::is_well_formed(it) && record::is_intact(it))?;
    let body_len = Message::from_record(bytes.slice_ref(record)).parts().body.len() as u32;
    Some(Entry { position, arrival: now, deadline: None, record_len, body_len, key: 0, transient: false, partition: 0 })
}
