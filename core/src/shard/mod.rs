//! A shard: queues that share one lock and one log.
//!
//! It is a state machine without I/O or a clock. A caller calls [`Shard::begin`] with the time, then any of the other
//! methods, then [`Shard::end`], and carries out the [`Effects`] once it has released the lock.
//!
//! A shard is its [`Queues`] and the [`Context`] that they share. `views.rs` lists what callers can do with it.

mod batch;
mod consumer;
mod context;
mod flow;
mod inspect;
mod intent;
mod log;
mod memory;
mod partition;
mod queue;
mod queues;
mod reader;
mod run_queue;
#[cfg(test)]
mod tests;
mod time;
mod tombstones;
mod topic;
mod views;

use std::mem;
use std::sync::Arc;
use std::task::Waker;

use smallvec::SmallVec;

pub(crate) use self::batch::{BatchAck, BatchOutcome, ShardBatch, refused_among};
pub(crate) use self::consumer::absence::Attendance;
pub(crate) use self::consumer::holdings::{Holding, Returning, Settlement};
use self::consumer::timeouts;
pub(crate) use self::consumer::{Cancel, ConsumerConfig};
use self::context::Context;
pub(crate) use self::context::Limits;
pub(crate) use self::flow::census::{Census, CensusPlan};
pub(crate) use self::flow::indexing::{TenantJob, TenantLoad};
pub(crate) use self::flow::labels::Block;
pub(crate) use self::flow::survey::Survey;
pub(crate) use self::inspect::browse::BrowsePlan;
pub(crate) use self::inspect::incidents::{Cause, Incident};
pub(crate) use self::intent::senders::{Sender, Sequence};
pub(crate) use self::intent::sources::{Source, SourceKind};
pub(crate) use self::intent::{Intent, Part};
pub(crate) use self::log::checkpoint::{CheckpointMeta, QueueState, SavedQueue, Snapshot};
pub(crate) use self::log::command::Command;
pub(crate) use self::log::entry::{Entry, Position, ReaderId};
use self::log::journal::Journal;
pub(crate) use self::log::journal::{FRAME_HEADER_LEN, Frame, SEGMENT_HEADER_LEN, WriterState};
pub(crate) use self::log::loading::{LoadItem, LoadKind, LoadRequest};
pub(crate) use self::log::repair::GapState;
pub(crate) use self::log::replication::ReplicationCursor;
pub(crate) use self::log::rows::scan::{Generation, ScanBudget};
pub(crate) use self::memory::MemoryPressure;
pub(crate) use self::partition::imports::ImportBatch;
pub use self::partition::imports::SourcePlace;
pub(crate) use self::partition::pulls::{PullRequest, PullSource, Rest};
pub(crate) use self::partition::retries::{DueRetries, Failure};
pub(crate) use self::partition::{ANY_PARTITION, Attempt, Loaded, Need, PartitionRun, Puller, Stop};
pub(crate) use self::queue::publish::{Admitted, Extras, Publish, PublishStatus, Publishes, Report, UNCONFIRMED};
pub(crate) use self::queue::publishers::Numbering;
pub(crate) use self::queue::stream::{StreamOptions, StreamStart};
use self::queues::Queues;
pub(crate) use self::queues::{ATTENDANCE, CATALOG, INTENTS, RESERVED, SENDERS};
pub(crate) use self::reader::ack_state::AckState;
pub(crate) use self::reader::order_keys::KeyLookup;
pub(crate) use self::time::clock::DATE;
use self::time::clock::ShardClock;
pub(crate) use self::time::timers::{SavedTimers, Timer, TimerRunKey};
pub(crate) use self::tombstones::TOMBSTONES;
use self::tombstones::Tombstones;
pub(crate) use self::topic::hold::{Hold, PRODUCER_GROUP, Placed};
pub(crate) use self::topic::pending::PendingState;
pub(crate) use self::topic::polls::{PollRequest, PolledMessage};
pub(crate) use self::topic::{DELAYED, GroupConfig, HALF};
use crate::shard::queue::expiry;
use crate::shard::queue::run;
use crate::types::ids::QueueId;
use crate::types::mailbox::Mailbox;
use crate::types::message::Dialects;
use crate::types::queue_config::QueueConfig;
use crate::types::shard_id::ShardId;
use crate::types::time::{Millis, NEVER, Now, Timestamp};

/// How often idle caches are let go.
const SWEEP_EVERY: Millis = 500;

/// How long cached records outlast their use.
const CACHE_AGE: Millis = 5000;

pub(crate) struct Shard {
    queues: Queues,
    cx: Context,
    pub highest_queue: QueueId,
    tombstones: Tombstones,
    next_sweep: Timestamp,
    has_swept: bool,
    /// When the ticker will call next.
    tick_at: Timestamp,
}

/// What is left to do once the lock is released.
pub(crate) struct Effects {
    pub wakers: SmallVec<[Waker; 4]>,
    pub wakeups: Wakeups,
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

impl Shard {
    pub(crate) fn new(
        index: ShardId,
        durable: bool,
        mark: CheckpointMeta,
        first_timers: [Option<TimerRunKey>; 2],
        limits: Limits,
    ) -> Self {
        let journal = Journal::new(durable, limits.segment_bytes, mark.position);
        Self {
            queues: Queues::default(),
            cx: Context::new(index, journal, first_timers, limits),
            highest_queue: mark.highest_queue,
            tombstones: Tombstones::default(),
            next_sweep: 0,
            has_swept: false,
            tick_at: NEVER,
        }
    }

    pub(crate) fn set_dialects(&mut self, dialects: Dialects) {
        self.cx.dialects = dialects;
    }

    pub(crate) fn set_max_checks(&mut self, count: u32) {
        self.cx.max_checks = count;
    }

    pub(crate) fn id(&self) -> ShardId {
        self.cx.consumers.shard
    }

    pub(crate) fn forwarder_mailbox(&self) -> Arc<Mailbox> {
        self.cx.consumers.forwarder_mailbox()
    }

    pub(crate) fn clock(&self) -> ShardClock {
        self.cx.clock
    }

    pub(crate) fn begin(&mut self, now: Now) {
        if self.cx.clock.read(now) && self.cx.journal.is_serving() {
            self.cx.log_clock();
        }
        self.cx.run_queue.allow_work(self.cx.limits.work);
    }

    pub(crate) fn set_memory_pressure(&mut self, pressure: MemoryPressure) {
        self.cx.memory.pressure = pressure;
        self.cx.memory.has_added_excess_ids = false;
    }

    /// An estimate of what the queues keep about single messages, and of the unsaved rows, in bytes.
    pub(crate) fn memory(&self) -> usize {
        self.cx.memory.bytes() + self.cx.rows.memory() + self.cx.unsaved.entries() * size_of::<Entry>()
    }

    /// Serves the queues that were touched, and closes the frame.
    pub(crate) fn run_dirty_queues(&mut self) {
        while let Some(key) = self.cx.run_queue.pop_dirty() {
            if let Some(queue) = self.queues.get_mut(key) {
                queue.is_dirty = false;
                if self.cx.journal.is_serving() {
                    run::run(queue, &mut self.cx);
                }
            }
        }
        self.log().close_frame();
    }

    pub(crate) fn end(&mut self) -> Effects {
        self.run_dirty_queues();
        self.log().trim_write_cache();
        let checkpoint = self.checkpoints().is_due_for_checkpoint() && self.cx.unsaved.request_checkpoint();
        let wake_at = self.next_wake();
        let cx = &mut self.cx;
        if !cx.memory.pressure.has_no_room_for_ids {
            cx.wakers.extend(cx.waiters.release_throttled_for_ids());
        }
        if cx.waiters.has_throttled() && !cx.is_congested() {
            cx.wakers.extend(cx.waiters.release_throttled());
        }
        let wakeups = Wakeups {
            writer: cx.journal.take_writer_wakeup(),
            loader: cx.loads.take_wakeup(),
            checkpointer: checkpoint,
            shipper: cx.journal.replication.as_ref().is_some_and(|replication| replication.can_ship()),
            ticker: wake_at < self.tick_at || !cx.pending_deletes.is_empty(),
        };
        self.tick_at = self.tick_at.min(wake_at);
        Effects { wakers: mem::take(&mut cx.wakers), wakeups }
    }

    /// The auto-delete queues that have lost their last consumer, and the queues that have expired.
    pub(crate) fn take_pending_deletes(&mut self) -> Vec<Arc<QueueConfig>> {
        mem::take(&mut self.cx.pending_deletes)
    }

    /// Has the ticker look again, after the shard's time was set.
    fn reset_ticks(&mut self) {
        self.next_sweep = 0;
        self.tick_at = NEVER;
    }

    fn next_wake(&self) -> Timestamp {
        let queue = self.cx.run_queue.next_wake();
        queue
            .min(self.cx.timers.next_wake(&self.cx.clock))
            .min(self.cx.consumers.timeouts.next_check())
            .min(self.next_sweep)
    }

    /// Does what is due, and returns how long to wait before the next call.
    pub(crate) fn handle_tick(&mut self) -> Millis {
        let now = self.cx.clock.now();
        let is_waiting = self.fire_timers();
        let cx = &mut self.cx;
        for _ in 0..cx.limits.work.div_ceil(16) {
            let Some(key) = cx.run_queue.pop_due(now) else { break };
            let Some(queue) = self.queues.get_mut(key) else { continue };
            queue.wake_at = NEVER;
            queue.mark_dirty(cx);
            if queue.is_expired(now) {
                cx.pending_deletes.push(queue.config.clone());
            }
        }
        let times = cx.current_times();
        cx.loads.add_timer_loads(cx.timers.poll_loads(times));
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_EVERY;
            let cache_age = if cx.memory.pressure.is_tight { SWEEP_EVERY } else { CACHE_AGE };
            cx.read_ahead.evict_older_than(now.saturating_sub(cache_age));
            cx.tracer.expire(cx.clock.date_of(now));
            self.has_swept = true;
            self.consumers().resume_paused();
        }
        timeouts::expire(self);
        self.run_dirty_queues();
        self.tick_at = self.next_wake();
        self.tick_at.saturating_sub(now).max(is_waiting.into())
    }

    /// Returns whether it stopped to let the forwarder or the loader catch up.
    fn fire_timers(&mut self) -> bool {
        let cx = &mut self.cx;
        for _ in 0..cx.limits.work.div_ceil(4) {
            let Some(timer) = cx.timers.first(&cx.clock).filter(|timer| cx.clock.due_at(timer.due) < cx.clock.now())
            else {
                break;
            };
            if let Some(queue) = self.queues.by_id_mut(timer.queue).filter(|_| cx.journal.is_serving()) {
                if expiry::has_dead_letter_backlog(queue, cx) || !expiry::expire_heads_before(queue, &timer, cx) {
                    return true;
                }
                expiry::handle_timer(queue, &timer, cx);
            }
            cx.timers.pop(&timer);
        }
        false
    }
}
