//! openraft's view of a Raft log.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};

use futures_util::{Stream, TryStreamExt, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};

use super::format::Record;
use super::{BATCH_BYTES, Wal};
use crate::types::{Entry, LogId, Types, Vote};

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

impl RaftLogReader<Types> for Wal {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        self.read(bounds_of(range), u64::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read((start, end), BATCH_BYTES).await
    }

    /// Reads in batches, because a node that is catching up may apply more than fits in memory.
    async fn entries_stream<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<Entry>> + Send {
        let (start, end) = bounds_of(range);
        let batches = stream::try_unfold((self.clone(), start), move |(wal, next)| async move {
            let entries = wal.read((next, end), BATCH_BYTES).await?;
            let after = next + entries.len() as u64;
            io::Result::Ok((after > next).then(|| (stream::iter(entries.into_iter().map(Ok)), (wal, after))))
        });
        Box::pin(batches.try_flatten())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.vote())
    }
}

impl RaftLogStorage<Types> for Wal {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = &self.0.state.lock().contents;
        Ok(LogState { last_purged_log_id: contents.purged, last_log_id: contents.last_log_id() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.store_vote(*vote).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        self.change(entries.into_iter().map(Record::Entry), Box::new(|outcome| flushed.io_completed(outcome)))?;
        self.await_room().await
    }

    /// Does not wait for the fsync: the entries that replace these follow in the same file.
    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.change([Record::Truncate(last.map_or(0, |last| last.index + 1))], Box::new(drop))
    }

    /// Does not wait for the fsync: if a crash undoes a purge, it is simply repeated.
    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        self.change([Record::Purge(through)], Box::new(drop))
    }
}
