//! A Raft group's log and vote on disk. It goes through the core's disk, and so shares its reserve of free space.
//!
//! A change takes effect in memory at once, and a task writes it out. So Raft never waits for the disk, except to vote.

mod contents;
mod format;
mod migrate;
mod recover;
mod storage;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossdock_core::cluster::Folder;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use self::contents::{Contents, FileInfo, Place, Slot};
use self::format::{FILE_HEADER_LEN, FileHeader, Framed, Record, damaged, file_name};
pub(crate) use self::recover::cut_at_damage;
use self::writer::{Change, Writer};
use crate::types::{self, Entry, LogId, Vote, blocking};

const CACHE_BYTES: u64 = 8 << 20;
const MAX_FILE_BYTES: u64 = 16 << 20;

/// Entries are sent to a follower, and replayed, in batches of about this size.
const BATCH_BYTES: u64 = 4 << 20;

/// Raft waits while this much is not on the disk. Only a leader gets that far ahead, when its own disk has stalled.
const MAX_UNSYNCED_BYTES: u64 = 64 << 20;

/// After this long without a change, a record says that the last ones were fsynced.
const MARK_AFTER: Duration = Duration::from_millis(200);

/// A shared handle to one group's log.
#[derive(Clone)]
pub(crate) struct Wal(Arc<Shared>);

struct Shared {
    folder: Folder,
    state: Mutex<LogState>,
    has_changes: Notify,
    writer_task: Mutex<Option<JoinHandle<()>>>,
}

struct LogState {
    contents: Contents,
    file_bytes: u64,
    /// The last entries, among them all that are not fsynced.
    cache: VecDeque<(Entry, Slot)>,
    cached_bytes: u64,
    changes: Vec<Change>,
    synced: Place,
    /// Why no more changes are taken.
    ended: Option<String>,
    voting: Voting,
}

/// How long the last vote took to store, which tells how long an election needs.
#[derive(Clone, Copy)]
pub(crate) enum Voting {
    NotYet,
    Storing,
    Stored { at: Instant, took: Duration },
}

impl LogState {
    fn new(contents: Contents, file_bytes: u64) -> Self {
        let synced = contents.files.last_key_value().map_or((0, 0), |(&number, file)| (number, file.len));
        let (cache, changes, voting) = (VecDeque::new(), Vec::new(), Voting::NotYet);
        Self { contents, file_bytes, cache, cached_bytes: 0, changes, synced, ended: None, voting }
    }

    fn push(&mut self, record: Record) -> io::Result<()> {
        if self.contents.files.last_key_value().is_none_or(|(_, file)| file.len >= self.file_bytes) {
            self.begin_file()?;
        }
        let len = record.len()?;
        let mut file = self.contents.files.last_entry().ok_or(io::ErrorKind::NotFound)?;
        let place = (*file.key(), file.get().len);
        file.get_mut().len += len;
        self.contents.apply(&record, place, len)?;
        match &record {
            Record::Entry(entry) => {
                self.cached_bytes += len;
                self.cache.push_back((entry.clone(), Slot { log_id: entry.log_id, place, len }));
            }
            Record::Truncate(first) => {
                while let Some((_, slot)) = self.cache.pop_back_if(|(_, slot)| slot.log_id.index >= *first) {
                    self.cached_bytes -= slot.len;
                }
            }
            _ => {}
        }
        let is_purge = matches!(record, Record::Purge(_));
        self.changes.push(Change::Append(record));
        if is_purge { self.free_space(place.1) } else { Ok(()) }
    }

    fn begin_file(&mut self) -> io::Result<()> {
        let Contents { vote, purged, ref mut files, .. } = self.contents;
        let (last, previous_len) = files.last_key_value().map_or((0, 0), |(&number, file)| (number, file.len));
        let (salt, first) = (fastrand::u32(..), Record::State { vote, purged });
        files.insert(last + 1, FileInfo { salt, len: FILE_HEADER_LEN as u64 + first.len()? });
        self.changes.push(Change::NewFile(FileHeader { salt, previous_len }, first));
        Ok(())
    }

    fn free_space(&mut self, last_file_len: u64) -> io::Result<()> {
        if self.contents.entries.is_empty() && last_file_len > self.file_bytes / 16 {
            self.begin_file()?;
        }
        self.changes.extend(self.contents.take_unused_files().into_iter().map(Change::Remove));
        self.trim_cache();
        Ok(())
    }

    fn trim_cache(&mut self) {
        let purged = self.contents.purged;
        while let Some((_, slot)) = self.cache.pop_front_if(|(_, slot)| {
            Some(slot.log_id) <= purged || (self.cached_bytes > CACHE_BYTES && slot.place < self.synced)
        }) {
            self.cached_bytes -= slot.len;
        }
    }

    /// The first entries of a range, up to about `bytes_left`: those to read from the files, and those that follow them.
    fn plan_read(&self, (start, end): (u64, u64), mut bytes_left: u64) -> (Vec<(Slot, u32)>, Vec<Entry>) {
        let (mut stored, mut cached) = (Vec::new(), Vec::new());
        let first = self.contents.entries.front().map_or(end, |first| first.log_id.index.max(start));
        let first_cached = self.cache.front().map_or(u64::MAX, |(_, slot)| slot.log_id.index);
        for slot in (first..end).map_while(|index| self.contents.slot(index)) {
            match slot.log_id.index.checked_sub(first_cached).and_then(|at| self.cache.get(at as usize)) {
                Some((entry, _)) => cached.push(entry.clone()),
                None => stored.extend(self.contents.files.get(&slot.place.0).map(|file| (*slot, file.salt))),
            }
            bytes_left = bytes_left.saturating_sub(slot.len);
            if bytes_left == 0 {
                break;
            }
        }
        (stored, cached)
    }
}

impl Wal {
    /// Opens or creates the log. Blocks. Files are limited to about `file_bytes`, because purging frees whole files.
    pub(crate) fn open(folder: Folder, file_bytes: u64) -> io::Result<Self> {
        let file_bytes = file_bytes.min(MAX_FILE_BYTES);
        migrate::convert(&folder, file_bytes)?;
        let contents = recover::recover(&folder)?;
        let writer = Writer::new(folder.clone(), &contents)?;
        let state = Mutex::new(LogState::new(contents, file_bytes));
        let wal = Self(Arc::new(Shared { folder, state, has_changes: Notify::new(), writer_task: Mutex::default() }));
        *wal.0.writer_task.lock() = Some(tokio::spawn(wal.clone().keep_writing(writer)));
        Ok(wal)
    }

    /// Stores `first`, if the log has never had an entry.
    pub(crate) async fn begin_with(&self, first: Entry) -> io::Result<()> {
        if self.last_log_id().is_some() { Ok(()) } else { self.change_and_fsync([Record::Entry(first)]).await }
    }

    /// Takes no more changes, and waits until the last are written.
    pub(crate) async fn close(&self) {
        self.0.state.lock().ended.get_or_insert_with(|| "the log is closed".into());
        self.0.has_changes.notify_one();
        let task = self.0.writer_task.lock().take();
        if let Some(task) = task {
            let _ = task.await;
        }
    }

    async fn keep_writing(self, mut writer: Writer) {
        let mut needs_mark = false;
        loop {
            let (changes, has_ended) = {
                let mut state = self.0.state.lock();
                (std::mem::take(&mut state.changes), state.ended.is_some())
            };
            if !changes.is_empty() {
                needs_mark = changes.iter().any(|change| matches!(change, Change::Notify(_)));
                match self.carry_out(writer, changes, needs_mark).await {
                    Ok(returned) => writer = returned,
                    Err(error) => {
                        let mut state = self.0.state.lock();
                        state.ended = Some(error.to_string());
                        return fail(std::mem::take(&mut state.changes), &error);
                    }
                }
            } else if has_ended {
                return;
            } else if !needs_mark {
                self.0.has_changes.notified().await;
            } else if timeout(MARK_AFTER, self.0.has_changes.notified()).await.is_err() {
                needs_mark = self.0.state.lock().push(Record::Synced).is_err();
            }
        }
    }

    async fn carry_out(&self, mut writer: Writer, mut changes: Vec<Change>, needs_sync: bool) -> io::Result<Writer> {
        #[cfg(simulation)]
        {
            writer.write(&mut changes)?;
            tokio::time::sleep(self.0.folder.simulated_delay()).await;
        }
        let wal = self.clone();
        blocking(move || {
            if let Err(error) =
                writer.write(&mut changes).and_then(|()| if needs_sync { writer.sync() } else { Ok(()) })
            {
                fail(changes, &error);
                return Err(error);
            }
            let mut state = wal.0.state.lock();
            state.synced = writer.synced;
            state.trim_cache();
            drop(state);
            writer.finish(changes).map(|()| writer)
        })
        .await
    }

    /// Returns as soon as the records can be read. `on_fsync` is called when they are durable.
    fn change(
        &self,
        records: impl IntoIterator<Item = Record>,
        on_fsync: Box<dyn FnOnce(io::Result<()>) + Send>,
    ) -> io::Result<()> {
        let mut state = self.0.state.lock();
        if let Some(problem) = &state.ended {
            return Err(io::Error::other(problem.clone()));
        }
        records.into_iter().try_for_each(|record| state.push(record))?;
        state.changes.push(Change::Notify(on_fsync));
        self.0.has_changes.notify_one();
        Ok(())
    }

    async fn change_and_fsync(&self, records: impl IntoIterator<Item = Record>) -> io::Result<()> {
        let (sender, outcome) = oneshot::channel();
        self.change(records, Box::new(|outcome| drop(sender.send(outcome))))?;
        outcome.await.map_err(io::Error::other)?
    }

    async fn await_room(&self) -> io::Result<()> {
        let is_full = self.0.state.lock().cached_bytes > CACHE_BYTES + MAX_UNSYNCED_BYTES;
        if is_full { self.change_and_fsync([]).await } else { Ok(()) }
    }

    async fn store_vote(&self, vote: Vote) -> io::Result<()> {
        // Whom this node has voted for is durable already. That the vote has won can be learned again.
        if self.vote().is_some_and(|stored| stored.leader_id == vote.leader_id && !stored.committed) {
            return self.change([Record::Vote(vote)], Box::new(drop));
        }
        let began = Instant::now();
        self.0.state.lock().voting = Voting::Storing;
        self.change_and_fsync([Record::Vote(vote)]).await?;
        self.0.state.lock().voting = Voting::Stored { at: Instant::now(), took: began.elapsed() };
        Ok(())
    }

    /// The latest vote, which may not be durable yet.
    pub(crate) fn vote(&self) -> Option<Vote> {
        self.0.state.lock().contents.vote
    }

    pub(crate) fn voting(&self) -> Voting {
        self.0.state.lock().voting
    }

    pub(crate) fn last_log_id(&self) -> Option<LogId> {
        self.0.state.lock().contents.last_log_id()
    }

    /// Whether the log is known to be durable up to this entry.
    pub(crate) fn has_durably(&self, log_id: LogId) -> bool {
        let state = self.0.state.lock();
        match state.contents.slot(log_id.index) {
            Some(slot) => slot.log_id == log_id && slot.place < state.synced,
            None => state.contents.purged == Some(log_id) && state.changes.is_empty(),
        }
    }

    pub(crate) fn size(&self) -> u64 {
        self.0.state.lock().contents.files.values().map(|file| file.len).sum()
    }

    /// Reads the first entries of a range, up to about [`BATCH_BYTES`]. Blocks.
    pub(crate) fn read_batch(&self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let (stored, cached) = self.0.state.lock().plan_read((start, end), BATCH_BYTES);
        self.read_stored(&stored, cached)
    }

    async fn read(&self, range: (u64, u64), max_bytes: u64) -> io::Result<Vec<Entry>> {
        let (stored, cached) = self.0.state.lock().plan_read(range, max_bytes);
        let wal = self.clone();
        if stored.is_empty() { Ok(cached) } else { blocking(move || wal.read_stored(&stored, cached)).await }
    }

    fn read_stored(&self, stored: &[(Slot, u32)], cached: Vec<Entry>) -> io::Result<Vec<Entry>> {
        let folder = &self.0.folder;
        let mut entries = Vec::with_capacity(stored.len() + cached.len());
        for in_file in stored.chunk_by(|a, b| a.0.place.0 == b.0.place.0) {
            let name = file_name(in_file[0].0.place.0);
            // The file is gone only if these entries have been purged since.
            let Some(file) = folder.open(&name)? else { continue };
            for &(Slot { place: (_, offset), len, .. }, salt) in in_file {
                let bytes = file.read_vec(offset, len as usize).map_err(|error| folder.name_in_error(&name, error))?;
                match Framed::find(&bytes, offset, salt).map(|record| types::decode(record.body)) {
                    Some(Ok(Record::Entry(entry))) => entries.push(entry),
                    _ => {
                        return Err(
                            folder.name_in_error(&name, damaged(format!("the record at offset {offset} is damaged")))
                        );
                    }
                }
            }
        }
        entries.extend(cached);
        Ok(entries)
    }
}

fn fail(changes: Vec<Change>, error: &io::Error) {
    for change in changes {
        if let Change::Notify(notify) = change {
            notify(Err(io::Error::new(error.kind(), error.to_string())));
        }
    }
}
