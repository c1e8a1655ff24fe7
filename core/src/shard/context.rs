use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use smallvec::SmallVec;

use super::consumer::Consumers;
use super::inspect::incidents::Incidents;
use super::inspect::trace::Tracer;
use super::log::cache::{ReadAhead, Span, WriteCache};
use super::log::entry::Position;
use super::log::journal::Journal;
use super::log::loading::LoadRequest;
use super::log::rows::Rows;
use super::reader::reservation::PendingBound;
use super::time::clock::ShardClock;
use super::time::schedule::Schedule;
use super::time::timers::{TimerLoad, TimerRunKey};
use crate::types::ids::{QueueId, QueueKey, Seq};
use crate::types::mailbox::Mailbox;
use crate::types::queue_config::QueueConfig;
use crate::types::shard_id::ShardId;
use crate::types::time::Timestamp;

/// The sizes that bound a shard's memory. Tests shrink them to reach every path with few messages.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub segment_bytes: u32,
    pub write_cache_bytes: usize,
    pub read_ahead_bytes: usize,
    /// Publishers wait while more than this is on its way to the disk.
    pub unwritten_bytes: usize,
    pub checkpoint_bytes: u64,
    /// Entries, timers and rows. Publishers wait at twice as many.
    pub checkpoint_items: usize,
    pub near_timers: usize,
    /// Steps in one hold of the lock, so that no queue stalls the others.
    pub work: usize,
}

impl Limits {
    pub(crate) fn with_cache(bytes: usize) -> Self {
        Self {
            segment_bytes: 32 << 20,
            write_cache_bytes: bytes / 2,
            read_ahead_bytes: bytes / 2,
            unwritten_bytes: 8 << 20,
            checkpoint_bytes: 64 << 20,
            checkpoint_items: 64 << 10,
            near_timers: 8192,
            work: 16_384,
        }
    }
}

/// Which of the shard's workers have something to do.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wakeups {
    pub writer: bool,
    pub loader: bool,
    pub checkpointer: bool,
    pub ticker: bool,
    pub shipper: bool,
}

/// All of a shard but its queues, so that a queue can use it while being borrowed.
pub(crate) struct Context {
    /// Never steps back.
    pub now: Timestamp,
    pub clock: ShardClock,
    pub limits: Limits,
    pub journal: Journal,
    pub write_cache: WriteCache,
    pub read_ahead: ReadAhead,
    pub consumers: Consumers,
    pub timers: Schedule,
    pub incidents: Incidents,
    pub rows: Rows,
    pub tracer: Tracer,
    pub forwarder: Arc<Mailbox>,
    pub wakes: BTreeSet<(Timestamp, QueueKey)>,

    // This hold of the lock.
    pub work_left: usize,
    pub dirty: Vec<QueueKey>,
    pub spans: SmallVec<[Span; 1]>,
    pub wakers: SmallVec<[Waker; 4]>,
    pub wakeups: Wakeups,
    pub new_bounds: Vec<PendingBound>,
    /// Queues that the topology should delete, if they are still unused by then.
    pub pending_deletes: Vec<Arc<QueueConfig>>,

    // Waiting for the disk.
    pub loads: Vec<LoadRequest>,
    pub timer_loads: Vec<TimerLoad>,
    pub unsynced_bounds: VecDeque<(Position, PendingBound)>,
    pub awaiting_write: Vec<QueueKey>,
    pub awaiting_sync: VecDeque<(Position, Arc<Mailbox>)>,
    pub unsynced_streams: VecDeque<(Position, QueueKey, Seq)>,
    pub awaiting_room: Vec<Arc<Mailbox>>,

    // Since the last checkpoint.
    pub changed: Vec<QueueKey>,
    pub dropped: Vec<QueueId>,
    /// Entries in the lanes' tails.
    pub resident: usize,
    pub saved_bytes: u64,
    pub checkpoint_called: bool,
}

impl Context {
    pub(super) fn new(
        index: ShardId,
        journal: Journal,
        first_timers: [Option<TimerRunKey>; 2],
        limits: Limits,
    ) -> Self {
        Self {
            now: 0,
            clock: ShardClock::default(),
            limits,
            journal,
            write_cache: WriteCache::default(),
            read_ahead: ReadAhead::default(),
            consumers: Consumers::new(index),
            timers: Schedule::new(first_timers, limits.near_timers),
            incidents: Incidents::default(),
            rows: Rows::default(),
            tracer: Tracer::default(),
            forwarder: Arc::default(),
            wakes: BTreeSet::new(),
            work_left: 0,
            dirty: Vec::new(),
            spans: SmallVec::new(),
            wakers: SmallVec::new(),
            wakeups: Wakeups::default(),
            pending_deletes: Vec::new(),
            loads: Vec::new(),
            new_bounds: Vec::new(),
            timer_loads: Vec::new(),
            unsynced_bounds: VecDeque::new(),
            awaiting_write: Vec::new(),
            awaiting_sync: VecDeque::new(),
            unsynced_streams: VecDeque::new(),
            awaiting_room: Vec::new(),
            changed: Vec::new(),
            dropped: Vec::new(),
            resident: 0,
            saved_bytes: 0,
            checkpoint_called: false,
        }
    }

    #[inline]
    pub(super) fn spend_work(&mut self) -> bool {
        let allowed = self.work_left > 0;
        self.work_left -= usize::from(allowed);
        allowed
    }

    /// Records from here on are in memory, or not written yet.
    pub(super) fn readable_below(&self) -> Position {
        self.write_cache.start().map_or(self.journal.written, |start| start.min(self.journal.written))
    }

    pub(super) fn unsaved_items(&self) -> usize {
        self.resident + self.timers.changes() + self.rows.changes()
    }

    pub(super) fn is_congested(&self) -> bool {
        let uncommitted = self.journal.replication.as_ref().map_or(0, |replication| replication.uncommitted_bytes);
        self.journal.unwritten_bytes.max(uncommitted) > self.limits.unwritten_bytes
            || self.unsaved_items() > 2 * self.limits.checkpoint_items
    }
}
