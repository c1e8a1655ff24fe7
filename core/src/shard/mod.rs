//! A shard: queues that share one lock and one log.
//!
//! It is a state machine without I/O or a clock. A caller calls [`Shard::begin`] with the time, then any of the other
//! methods, then [`Shard::finish`], and carries out the [`Effects`] once it has released the lock.

mod consumer;
mod context;
mod inspect;
mod log;
mod queue;
mod queues;
mod reader;
mod time;
mod topic;

use std::mem;
use std::sync::Arc;
use std::task::Waker;

use smallvec::SmallVec;

pub(crate) use self::consumer::{Cancel, ConsumerConfig};
pub(crate) use self::context::Limits;
use self::context::{Context, Wakeups};
pub(crate) use self::inspect::browse::BrowsePlan;
pub(crate) use self::inspect::incidents::{Cause, Incident};
pub(crate) use self::log::checkpoint::{CheckpointMeta, QueueState, SavedQueue, Snapshot};
pub(crate) use self::log::command::Command;
pub(crate) use self::log::entry::{Entry, Position, ReaderId};
use self::log::journal::Journal;
pub(crate) use self::log::journal::{FRAME_HEADER_LEN, Frame, SEGMENT_HEADER_LEN, WriterState};
pub(crate) use self::log::loading::{LoadItem, LoadKind, LoadRequest};
pub(crate) use self::log::repair::GapState;
pub(crate) use self::log::replication::ReplicationCursor;
pub(crate) use self::log::rows::scan::{Generation, ScanBudget};
pub(crate) use self::queue::publish::{Admitted, Extras, Publish, PublishStatus, Publishes, UNCONFIRMED};
pub(crate) use self::queue::stream::{StreamOptions, StreamStart};
use self::queues::Queues;
pub(crate) use self::queues::{CATALOG, RESERVED};
pub(crate) use self::reader::ack_state::AckState;
pub(crate) use self::time::clock::DATE;
pub(crate) use self::time::timers::{SavedTimers, Timer, TimerRunKey};
pub(crate) use self::topic::hold::{Hold, Placed};
pub(crate) use self::topic::pending::PendingState;
pub(crate) use self::topic::polls::{PollRequest, PolledMessage};
pub(crate) use self::topic::{DELAYED, GroupConfig, HALF};
use crate::types::ids::QueueId;
use crate::types::mailbox::Mailbox;
use crate::types::queue_config::QueueConfig;
use crate::types::shard_id::ShardId;
use crate::types::time::{Millis, NEVER, Now, Timestamp};

/// How often consumer timeouts are checked and idle caches let go.
const SWEEP_EVERY: Millis = 500;

/// How long cached records outlast their use.
const CACHE_AGE: Millis = 5000;

pub(crate) struct Shard {
    queues: Queues,
    cx: Context,
    pub highest_queue: QueueId,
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
            next_sweep: 0,
            has_swept: false,
            tick_at: NEVER,
        }
    }

    pub(crate) fn forwarder_mailbox(&self) -> Arc<Mailbox> {
        self.cx.forwarder.clone()
    }

    pub(crate) fn row_overlay(&self, owner: QueueId) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
        self.cx.rows.overlay(owner)
    }

    pub(crate) fn begin(&mut self, now: Now) {
        self.read_clock(now);
        self.cx.work_left = self.cx.limits.work;
    }

    /// Serves the queues that were touched, and closes the frame.
    pub(crate) fn run_dirty_queues(&mut self) {
        let mut next = 0;
        while let Some(&key) = self.cx.dirty.get(next) {
            next += 1;
            if let Some(queue) = self.queues.get_mut(key) {
                queue.is_dirty = false;
                if self.cx.journal.is_serving() {
                    queue.run(&mut self.cx);
                }
            }
        }
        self.cx.dirty.clear();
        self.close_frame();
    }

    pub(crate) fn end(&mut self) -> Effects {
        self.run_dirty_queues();
        self.trim_write_cache();
        let checkpoint = !self.cx.checkpoint_called && self.is_due_for_checkpoint();
        let wake_at = self.next_wake();
        let cx = &mut self.cx;
        if !cx.awaiting_room.is_empty() && !cx.is_congested() {
            cx.wakers.extend(cx.awaiting_room.drain(..).filter_map(|mailbox| mailbox.notify()));
        }
        cx.checkpoint_called |= checkpoint;
        let wakeups = Wakeups {
            writer: cx.journal.take_writer_wakeup(),
            loader: mem::take(&mut cx.wakeups.loader),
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

    fn next_wake(&self) -> Timestamp {
        let queue = self.cx.wakes.first().map_or(NEVER, |wake| wake.0);
        queue.min(self.cx.timers.next_wake(&self.cx.clock)).min(self.next_sweep)
    }

    /// Does what is due, and returns how long to wait before the next call.
    pub(crate) fn handle_tick(&mut self) -> Millis {
        let now = self.cx.now;
        let crowded = self.fire_timers();
        let cx = &mut self.cx;
        for _ in 0..cx.limits.work.div_ceil(16) {
            let Some((_, key)) = cx.wakes.first().copied().filter(|wake| wake.0 <= now) else { break };
            cx.wakes.pop_first();
            let Some(queue) = self.queues.get_mut(key) else { continue };
            queue.wake_at = NEVER;
            queue.mark_dirty(cx);
            if queue.is_expired(now) {
                cx.pending_deletes.push(queue.settings.clone());
            }
        }
        let presents = cx.current_times();
        cx.timer_loads.extend(cx.timers.poll_loads(presents));
        cx.wakeups.loader |= !cx.timer_loads.is_empty();
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_EVERY;
            cx.read_ahead.evict_older_than(now.saturating_sub(CACHE_AGE));
            cx.tracer.expire(cx.clock.date_of(now));
            self.has_swept = true;
            self.time_out_consumers();
        }
        self.run_dirty_queues();
        self.tick_at = self.next_wake();
        self.tick_at.saturating_sub(now).max(crowded.into())
    }

    /// Returns whether it stopped to let the forwarder or the loader catch up.
    fn fire_timers(&mut self) -> bool {
        let cx = &mut self.cx;
        for _ in 0..cx.limits.work.div_ceil(4) {
            let Some(timer) = cx.timers.first(&cx.clock).filter(|timer| cx.clock.due_at(timer.due) < cx.now) else {
                break;
            };
            if let Some(queue) = self.queues.by_id_mut(timer.queue).filter(|_| cx.journal.is_serving()) {
                if queue.has_dead_letter_backlog(cx.now) || !queue.expire_heads_before(&timer, cx) {
                    return true;
                }
                queue.handle_timer(&timer, cx);
            }
            cx.timers.pop(&timer);
        }
        false
    }
}
