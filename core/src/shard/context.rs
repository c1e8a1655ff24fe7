//! The parts of a shard that all its queues share.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::Waker;

use smallvec::SmallVec;

use super::consumer::Consumers;
use super::inspect::incidents::Incidents;
use super::inspect::trace::Tracer;
use super::intent::Intents;
use super::intent::senders::Senders;
use super::log::cache::{ReadAhead, WriteCache};
use super::log::entry::Position;
use super::log::journal::Journal;
use super::log::loading::Loads;
use super::log::rows::Rows;
use super::log::unsaved::Unsaved;
use super::log::waiters::Waiters;
use super::memory::Memory;
use super::run_queue::RunQueue;
use super::time::clock::ShardClock;
use super::time::schedule::Schedule;
use super::time::timers::TimerRunKey;
use crate::types::ids::{KeyHash, QueueKey};
use crate::types::message::Dialects;
use crate::types::queue_config::QueueConfig;
use crate::types::shard_id::ShardId;
use crate::types::topic::options::DEFAULT_MAX_CHECKS;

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

/// All of a shard but its queues, so that a queue can use it while being borrowed. Each part keeps its own state.
pub(crate) struct Context {
    pub clock: ShardClock,
    pub limits: Limits,
    /// For reading the fair key of a message.
    pub dialects: Dialects,
    /// How many checks a transaction gets.
    pub max_checks: u32,
    pub run_queue: RunQueue,
    pub timers: Schedule,
    pub consumers: Consumers,
    pub memory: Memory,
    pub intents: Intents,
    pub senders: Senders,
    /// The producer groups that have half messages to check, each with the topic.
    pub due_checks: BTreeSet<(KeyHash, QueueKey)>,

    pub journal: Journal,
    pub write_cache: WriteCache,
    pub read_ahead: ReadAhead,
    pub loads: Loads,
    pub waiters: Waiters,
    pub rows: Rows,
    pub unsaved: Unsaved,

    pub incidents: Incidents,
    pub tracer: Tracer,
    /// Tasks to wake once the lock is released.
    pub wakers: SmallVec<[Waker; 4]>,
    /// Queues that the topology should delete, if they are still unused by then.
    pub pending_deletes: Vec<Arc<QueueConfig>>,
}

impl Context {
    pub(super) fn new(
        index: ShardId,
        journal: Journal,
        first_timers: [Option<TimerRunKey>; 2],
        limits: Limits,
    ) -> Self {
        Self {
            clock: ShardClock::default(),
            limits,
            dialects: Dialects::default(),
            max_checks: DEFAULT_MAX_CHECKS,
            journal,
            write_cache: WriteCache::default(),
            read_ahead: ReadAhead::default(),
            consumers: Consumers::new(index),
            memory: Memory::default(),
            intents: Intents::default(),
            senders: Senders::default(),
            due_checks: BTreeSet::new(),
            timers: Schedule::new(first_timers, limits.near_timers),
            incidents: Incidents::default(),
            rows: Rows::default(),
            tracer: Tracer::default(),
            run_queue: RunQueue::default(),
            loads: Loads::default(),
            waiters: Waiters::default(),
            unsaved: Unsaved::default(),
            wakers: SmallVec::new(),
            pending_deletes: Vec::new(),
        }
    }

    /// Records from here on are in memory, or not written yet.
    pub(super) fn readable_below(&self) -> Position {
        self.write_cache.start().map_or(self.journal.written, |start| start.min(self.journal.written))
    }

    pub(super) fn unsaved_items(&self) -> usize {
        self.unsaved.entries() + self.timers.changes() + self.rows.changes()
    }

    /// Whether enough items wait to fill this many checkpoints.
    pub(super) fn has_unsaved_for(&self, checkpoints: usize) -> bool {
        let usual = self.limits.checkpoint_items;
        let allowance = if self.memory.pressure.has_much_queue_state { 0 } else { self.unsaved.allowance(usual) };
        let allowed = self.unsaved.entries().min(checkpoints * allowance);
        self.unsaved_items() - allowed >= checkpoints * usual
    }

    pub(super) fn is_congested(&self) -> bool {
        self.is_log_behind() || self.has_unsaved_for(2)
    }

    pub(super) fn is_log_behind(&self) -> bool {
        let uncommitted = self.journal.replication.as_ref().map_or(0, |replication| replication.uncommitted_bytes);
        self.journal.unwritten_bytes.max(uncommitted) > self.limits.unwritten_bytes
    }
}
