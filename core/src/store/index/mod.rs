//! A shard's index, in redb: its tables, and reading them. Checkpoints, reclaiming and topic indexing write to it.

mod checkpoint;
pub(super) mod keys;
pub(super) mod live_records;
mod migrate;
pub(super) mod partitions;
mod rows;
pub(super) mod search_terms;
mod space;
mod tenants;
pub(super) mod timers;
pub(super) mod usage;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard, RwLock};
use redb::{ReadableDatabase, ReadableTable, TableDefinition};

use self::migrate::from_format_1;
use self::timers::TIMERS;
use super::disk::File;
use super::disk::folder::Folder;
use super::{FORMAT, check_format, damaged};
use crate::shard::{CheckpointMeta, Entry, Position, QueueState};
use crate::types::codec;
use crate::types::ids::{LaneId, QueueId, Seq};
use crate::types::time::Timestamp;

pub(super) const NAME: &str = "index.redb";
/// The key in [`META`] of the shard's time. There is none before the first checkpoint.
pub(super) const CLOCK: &str = "clock";

const CACHE_BYTES: usize = 4 << 20;

/// An index up to this size is verified page by page when it is opened. That would delay the start for a larger one, so
/// queue states, runs and timers also have checksums of their own.
const MAX_VERIFIED_BYTES: u64 = 32 << 20;

pub(super) const META: TableDefinition<&str, &[u8]> = TableDefinition::new("meta");
pub(super) const QUEUES: TableDefinition<QueueId, &[u8]> = TableDefinition::new("queues");
/// Runs of entries, keyed by the sequence number of their last entry. A run stays within one segment.
pub(super) const RUNS: TableDefinition<(QueueId, LaneId, Seq), &[u8]> = TableDefinition::new("runs");
/// What each lane has in each segment: its range of sequence numbers, and the count and bytes of its live records.
/// The lanes that share a record each count their part of its bytes.
pub(super) const SPANS: TableDefinition<SpanKey, SpanValue> = TableDefinition::new("spans");
/// Message ids for deduplication, one batch per checkpoint, keyed by the time of the newest and the checkpoint's
/// position.
pub(super) const IDS: TableDefinition<(QueueId, Timestamp, u64), &[u8]> = TableDefinition::new("ids");
/// Small key-value records, such as the catalog's, keyed by their owner and their key.
pub(super) const ROWS: TableDefinition<(QueueId, &[u8]), &[u8]> = TableDefinition::new("rows");

pub(super) type SpanKey = (u32, QueueId, LaneId);
pub(super) type SpanValue = (Seq, Seq, u64, u64);

/// The result of an index operation, which can fail in redb or in decoding.
pub(crate) type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Clone)]
pub(crate) struct Index {
    /// Only a compaction locks it for writing.
    database: Arc<RwLock<redb::Database>>,
    file: Arc<dyn File>,
    write_pause: Arc<Mutex<()>>,
    folder: Folder,
}

impl Index {
    pub(super) fn exists(folder: &Folder) -> io::Result<bool> {
        Ok(folder.open(NAME)?.is_some())
    }

    pub(super) fn open(folder: &Folder) -> io::Result<Self> {
        let file = match folder.open(NAME)? {
            Some(file) => file,
            None => folder.create(NAME, |file| Self::on(file.clone(), folder, false)?.initialize())?,
        };
        let verify = file.len()? <= MAX_VERIFIED_BYTES;
        let index = Self::on(file, folder, verify).map_err(|error| folder.name_in_error(NAME, error))?;
        let format = index.meta("format")?;
        check_format(format).map_err(|error| folder.name_in_error(NAME, error))?;
        if format < FORMAT {
            index.write(from_format_1)?;
        }
        Ok(index)
    }

    fn on(file: Arc<dyn File>, folder: &Folder, verify: bool) -> io::Result<Self> {
        let backend = Backend { file: file.clone(), durable: folder.durable };
        let mut builder = redb::Builder::new();
        let database =
            builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(verify).create_with_backend(backend);
        Ok(Self {
            database: Arc::new(RwLock::new(database.map_err(io::Error::other)?)),
            file,
            write_pause: Arc::default(),
            folder: folder.clone(),
        })
    }

    pub(super) fn open_named(folder: &Folder, name: &str) -> io::Result<Self> {
        Self::on(folder.open(name)?.ok_or(io::ErrorKind::NotFound)?, folder, false)
    }

    /// Verifies every page. The index must not have been cloned yet.
    pub(super) fn verify(&mut self) -> io::Result<()> {
        let database = Arc::get_mut(&mut self.database).ok_or_else(|| io::Error::other("the index is in use"))?;
        database.get_mut().check_integrity().map(drop).map_err(io::Error::other)
    }

    pub(super) fn begin_read(&self) -> io::Result<redb::ReadTransaction> {
        self.database.read().begin_read().map_err(|error| self.folder.name_in_error(NAME, io::Error::other(error)))
    }

    fn initialize(self) -> io::Result<()> {
        self.write(|transaction| {
            let mut meta = transaction.open_table(META)?;
            meta.insert("format", &*codec::encode(&FORMAT))?;
            meta.insert("mark", &*codec::encode(&CheckpointMeta::default()))?;
            transaction.open_table(QUEUES)?;
            transaction.open_table(RUNS)?;
            transaction.open_table(SPANS)?;
            transaction.open_table(TIMERS)?;
            transaction.open_table(IDS)?;
            transaction.open_table(ROWS)?;
            transaction.open_table(partitions::PARTITIONS)?;
            Ok(())
        })
    }

    /// The lock that is held while a checkpoint is written, and while the index is copied.
    pub(crate) fn pause_writes(&self) -> MutexGuard<'_, ()> {
        self.write_pause.lock()
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&redb::ReadTransaction) -> Outcome<T>) -> io::Result<T> {
        let database = self.database.read();
        let attempt = || read(&database.begin_read()?);
        // Keep the error's kind, which distinguishes damage from a read that may succeed next time.
        attempt().map_err(|error| {
            self.folder.name_in_error(NAME, error.downcast().map_or_else(io::Error::other, |error| *error))
        })
    }

    pub(super) fn write(&self, write: impl FnOnce(&redb::WriteTransaction) -> Outcome<()>) -> io::Result<()> {
        let database = self.database.read();
        let attempt = || -> Outcome<()> {
            let mut transaction = database.begin_write()?;
            // Without quick repair, opening after a crash reads the whole file.
            transaction.set_quick_repair(self.folder.durable);
            write(&transaction)?;
            Ok(transaction.commit()?)
        };
        attempt().map_err(|error| self.folder.name_in_error(NAME, io::Error::other(error)))
    }

    pub(super) fn meta<T: serde::de::DeserializeOwned>(&self, name: &str) -> io::Result<T> {
        self.find_meta(name)?.ok_or_else(|| self.folder.name_in_error(NAME, damaged(format!("it has no {name}"))))
    }

    pub(super) fn find_meta<T: serde::de::DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        self.read(|transaction| {
            Ok(transaction.open_table(META)?.get(name)?.map(|found| codec::decode(found.value())).transpose()?)
        })
    }

    pub(super) fn each_queue(
        &self,
        mut visit: impl FnMut(QueueId, QueueState, Vec<(Timestamp, u128)>),
    ) -> io::Result<()> {
        self.read(|transaction| {
            let mut ids = BTreeMap::<QueueId, Vec<_>>::new();
            for row in transaction.open_table(IDS)?.iter()? {
                let (key, batch) = row?;
                ids.entry(key.value().0).or_default().extend(codec::decode::<Vec<(Timestamp, u128)>>(batch.value())?);
            }
            for row in transaction.open_table(QUEUES)?.iter()? {
                let (id, state) = row?;
                visit(id.value(), QueueState::decode(state.value())?, ids.remove(&id.value()).unwrap_or_default());
            }
            Ok(())
        })
    }

    pub(crate) fn rows(&self, owner: QueueId) -> io::Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        self.read(|transaction| {
            let table = transaction.open_table(ROWS)?;
            let rows = table.range((owner, &[][..])..(owner + 1, &[][..]))?;
            rows.map(|row| Ok(row.map(|(key, value)| (key.value().1.to_vec(), value.value().to_vec()))?)).collect()
        })
    }

    /// The run that holds entry `seq`, or else the next run of its lane.
    pub(crate) fn run(&self, queue: QueueId, lane_id: LaneId, seq: Seq) -> io::Result<Option<Run>> {
        self.read(|transaction| Run::find(&transaction.open_table(RUNS)?, queue, lane_id, seq))
    }
}

/// Consecutive entries of one lane.
pub(crate) struct Run {
    pub first: Seq,
    pub entries: Vec<Entry>,
}

impl Run {
    pub(super) const MAX_LEN: usize = 128;

    pub(super) fn find(
        table: &impl ReadableTable<(QueueId, LaneId, Seq), &'static [u8]>,
        queue: QueueId,
        lane_id: LaneId,
        seq: Seq,
    ) -> Outcome<Option<Self>> {
        let Some(row) = table.range((queue, lane_id, seq)..=(queue, lane_id, Seq::MAX))?.next() else {
            return Ok(None);
        };
        let (key, value) = row?;
        let entries = Self::decode(value.value())?;
        Ok(Some(Self { first: (key.value().2 + 1).saturating_sub(entries.len() as u64), entries }))
    }

    pub(crate) fn get(&self, seq: Seq) -> Option<&Entry> {
        self.entries.get(seq.checked_sub(self.first)? as usize)
    }

    pub(super) fn end(&self) -> Seq {
        self.first + self.entries.len() as u64
    }

    /// Positions and arrival times are stored as deltas from the previous entry, which makes most of them one byte.
    pub(super) fn encode(entries: &[Entry], out: &mut Vec<u8>) {
        out.clear();
        let mut last = (0, 0);
        for entry in entries {
            let position = Position(entry.position.0.wrapping_sub(last.0));
            codec::encode_into(&Entry { position, arrival: entry.arrival.wrapping_sub(last.1), ..*entry }, out);
            last = (entry.position.0, entry.arrival);
        }
        codec::seal(out);
    }

    fn decode(encoded: &[u8]) -> io::Result<Vec<Entry>> {
        let mut rest = codec::unseal(encoded, "a run of entries")?;
        let mut entries = Vec::with_capacity(Self::MAX_LEN);
        let mut last = (0, 0);
        while !rest.is_empty() {
            let step: Entry;
            (step, rest) = codec::decode_next(rest)?;
            last = (step.position.0.wrapping_add(last.0), step.arrival.wrapping_add(last.1));
            entries.push(Entry { position: Position(last.0), arrival: last.1, ..step });
        }
        Ok(entries)
    }
}

/// Lets redb use a [`File`], so that the index also runs on the fake disk.
#[derive(Debug)]
struct Backend {
    file: Arc<dyn File>,
    durable: bool,
}

impl redb::StorageBackend for Backend {
    fn len(&self) -> Result<u64, redb::BackendError> {
        Ok(self.file.len()?)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), redb::BackendError> {
        Ok(self.file.read_at(offset, out)?)
    }

    fn set_len(&self, len: u64) -> Result<(), redb::BackendError> {
        Ok(self.file.set_len(len)?)
    }

    fn sync_data(&self) -> Result<(), redb::BackendError> {
        if self.durable { Ok(self.file.sync()?) } else { Ok(()) }
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), redb::BackendError> {
        Ok(self.file.write_at(offset, data)?)
    }
}
