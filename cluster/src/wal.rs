//! Stores a Raft group's log and vote on disk, with the raft-log crate.

use std::fmt::Debug;
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, TryStreamExt, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogState, RaftLogReader};
use parking_lot::RwLock;
use raft_log::RaftLog;
use raft_log::api::raft_log_writer::RaftLogWriter;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use crate::types::{self, Entry, LogId, Types, Vote, blocking, payload_of};

/// The format version, which every file of the log records. Raise it when anything is stored differently.
const FORMAT: u32 = 1;

const CACHE_BYTES: usize = 8 << 20;
const MAX_FILE_BYTES: u64 = 16 << 20;

/// Entries are sent to a follower, and replayed, in batches of about this size.
const BATCH_BYTES: usize = 4 << 20;

/// A shared handle to one group's log. The option is `None` once the log is closed.
#[derive(Clone)]
pub(crate) struct Wal(Arc<RwLock<Option<RaftLog<WalTypes>>>>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct WalTypes;

impl raft_log::Types for WalTypes {
    type LogId = Postcard<LogId>;
    type LogPayload = Postcard<<Types as openraft::RaftTypeConfig>::Payload>;
    type Vote = Postcard<Vote>;
    type Callback = OnFsync;
    type UserData = Postcard<u32>;

    fn log_index(log_id: &Self::LogId) -> u64 {
        log_id.0.index
    }

    fn payload_size(payload: &Self::LogPayload) -> u64 {
        64 + if let EntryPayload::Normal(payload) = &payload.0 { payload.0.len() as u64 } else { 0 }
    }
}

/// Stores a value as its length followed by its postcard encoding.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Postcard<T>(T);

impl<T: Serialize> raft_log::codeq::Encode for Postcard<T> {
    fn encode<W: io::Write>(&self, mut out: W) -> io::Result<usize> {
        let len = postcard::experimental::serialized_size(&self.0).map_err(io::Error::other)?;
        out.write_all(&(len as u32).to_le_bytes())?;
        postcard::to_io(&self.0, out).map_err(io::Error::other)?;
        Ok(4 + len)
    }
}

impl<T: DeserializeOwned> raft_log::codeq::Decode for Postcard<T> {
    fn decode<R: io::Read>(mut input: R) -> io::Result<Self> {
        let mut len = [0; 4];
        let mut bytes = Vec::new();
        input.read_exact(&mut len)?;
        let len = u32::from_le_bytes(len);
        if input.take(len.into()).read_to_end(&mut bytes)? < len as usize {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        types::decode(&bytes).map(Self)
    }
}

struct OnFsync(Box<dyn FnOnce(io::Result<()>) + Send>);

impl raft_log::Callback for OnFsync {
    fn send(self, outcome: io::Result<()>) {
        (self.0)(outcome);
    }
}

impl Wal {
    /// Opens or creates the log. Blocks. Files are limited to about `file_bytes`, because purging frees whole files.
    pub(crate) fn open(directory: &Path, file_bytes: u64) -> io::Result<Self> {
        let name = directory.to_str().ok_or_else(|| io::Error::other("the path of a cluster's data must be UTF-8"))?;
        let mut config = raft_log::Config::new(name);
        config.log_cache_capacity = Some(CACHE_BYTES);
        config.wal.chunk_max_size = Some(file_bytes.min(MAX_FILE_BYTES) as usize);
        config.wal.read_buffer_size = Some(1 << 20);
        config.wal.flush_batch_wait = Some(Duration::ZERO);
        let mut log = RaftLog::<WalTypes>::open(Arc::new(config))
            .map_err(|error| io::Error::other(format!("{name}: {error}")))?;
        // openraft assumes that every entry it finds is durable, but a killed process may have left some only in the
        // page cache. So fsync all files first.
        for entry in fs::read_dir(directory)? {
            File::open(entry?.path())?.sync_all()?;
        }
        File::open(directory)?.sync_all()?;
        match log.log_state().user_data {
            None => drop(log.save_user_data(Some(Postcard(FORMAT)))?),
            Some(Postcard(found)) if found > FORMAT => {
                return Err(io::Error::other(format!("{name} has format version {found}: use a newer crossdock")));
            }
            Some(_) => {}
        }
        Ok(Self(Arc::new(RwLock::new(Some(log)))))
    }

    /// Closes the log and unlocks its directory. Blocks.
    pub(crate) fn close(&self) {
        self.0.write().take();
    }

    fn with_log<T>(&self, read: impl FnOnce(&RaftLog<WalTypes>) -> io::Result<T>) -> io::Result<T> {
        read(self.0.read().as_ref().ok_or_else(closed)?)
    }

    pub(crate) async fn size(&self) -> io::Result<u64> {
        let wal = self.clone();
        blocking(move || wal.with_log(|log| Ok(log.on_disk_size()))).await
    }

    /// Reads the first entries of a range, up to about [`BATCH_BYTES`]. Blocks.
    pub(crate) fn read_batch(&self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start, end, BATCH_BYTES)
    }

    fn read(&self, start: u64, end: u64, mut bytes_left: usize) -> io::Result<Vec<Entry>> {
        self.with_log(|log| {
            let mut entries = Vec::new();
            for found in log.read(start, end.max(start)) {
                let (Postcard(log_id), Postcard(payload)) = found?;
                let entry = entries.push_mut(Entry { log_id, payload });
                bytes_left = bytes_left.saturating_sub(payload_of(entry).map_or(0, <[u8]>::len));
                if bytes_left == 0 {
                    break;
                }
            }
            Ok(entries)
        })
    }

    /// Returns as soon as the change can be read. `on_fsync` is called when it is durable.
    async fn change<T>(
        &self,
        change: impl FnOnce(&mut RaftLog<WalTypes>) -> io::Result<T> + Send + 'static,
        on_fsync: OnFsync,
    ) -> io::Result<()> {
        let wal = self.clone();
        blocking(move || {
            let mut log = wal.0.write();
            let log = log.as_mut().ok_or_else(closed)?;
            change(log)?;
            log.flush(true, Some(on_fsync))
        })
        .await
    }

    async fn change_and_fsync<T>(
        &self,
        change: impl FnOnce(&mut RaftLog<WalTypes>) -> io::Result<T> + Send + 'static,
    ) -> io::Result<()> {
        let (sender, outcome) = oneshot::channel();
        self.change(change, OnFsync(Box::new(|outcome| drop(sender.send(outcome))))).await?;
        outcome.await.map_err(io::Error::other)?
    }
}

/// The start and the exclusive end of a range.
fn bounds_of(range: impl RangeBounds<u64>) -> (u64, u64) {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before + 1,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last + 1,
        Bound::Excluded(&end) => end,
        Bound::Unbounded => u64::MAX,
    };
    (start, end)
}

fn closed() -> io::Error {
    io::Error::other("the log is closed")
}

impl RaftLogReader<Types> for Wal {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let (start, end) = bounds_of(range);
        let wal = self.clone();
        blocking(move || wal.read(start, end, usize::MAX)).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let wal = self.clone();
        blocking(move || wal.read_batch(start, end)).await
    }

    /// Reads in batches, because a node that is catching up may apply more than fits in memory.
    async fn entries_stream<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<Entry>> + Send {
        let (start, end) = bounds_of(range);
        let batches = stream::try_unfold((self.clone(), start), move |(mut wal, next)| async move {
            let entries = if next < end { wal.limited_get_log_entries(next, end).await? } else { Vec::new() };
            let after = next + entries.len() as u64;
            io::Result::Ok((after > next).then(|| (stream::iter(entries.into_iter().map(Ok)), (wal, after))))
        });
        Box::pin(batches.try_flatten())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        let wal = self.clone();
        blocking(move || wal.with_log(|log| Ok(log.log_state().vote().map(|vote| vote.0)))).await
    }
}

impl RaftLogStorage<Types> for Wal {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        self.with_log(|log| {
            let [purged, last] = [log.log_state().purged(), log.log_state().last()].map(|id| id.map(|id| id.0));
            Ok(LogState { last_purged_log_id: purged, last_log_id: last.max(purged) })
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let vote = Postcard(*vote);
        self.change_and_fsync(|log| log.save_vote(vote)).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let entries: Vec<_> =
            entries.into_iter().map(|entry| (Postcard(entry.log_id), Postcard(entry.payload))).collect();
        self.change(|log| log.append(entries), OnFsync(Box::new(|outcome| flushed.io_completed(outcome)))).await
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.change_and_fsync(move |log| log.truncate(last.map_or(0, |last| last.index + 1))).await
    }

    /// Does not wait for the fsync: if a crash undoes a purge, it is simply repeated.
    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        self.change(move |log| log.purge(Postcard(through)), OnFsync(Box::new(drop))).await
    }
}
