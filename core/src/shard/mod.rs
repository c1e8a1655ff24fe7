//! A shard: queues that share one lock and one log.
//!
//! It is a state machine without I/O or a clock. A caller calls [`Shard::begin`] with the time, then any of the other
//! methods, then [`Shard::finish`], and carries out the [`Effects`] once it has released the lock.

mod admit;
mod appetite;
mod cache;
mod clock;
mod command;
mod consumer;
mod context;
mod damage;
mod dedup;
mod dispatch;
mod entry;
mod exit;
mod expiry;
mod express;
mod glance;
mod incidents;
mod journal;
mod keys;
mod lane;
mod loading;
mod membership;
mod mend;
mod progress;
mod queue;
mod queues;
mod reader;
mod replication;
mod report;
mod reservation;
mod rows;
mod schedule;
mod seqs;
mod settings;
mod settle;
mod snapshot;
mod stream;
mod tap;
mod timers;
mod topic;
mod track;
mod writing;

use std::mem;
use std::sync::Arc;
use std::task::Waker;

use smallvec::SmallVec;

pub(crate) use self::admit::{Arrival, Batch, UNWATCHED, Verdict};
pub(crate) use self::clock::{DATE, ShardClock};
pub(crate) use self::command::Command;
pub(crate) use self::consumer::{Cancel, ClientId, Demand};
use self::context::Context;
pub(crate) use self::context::{Calls, Limits};
pub(crate) use self::entry::{Entry, Level, Position, QueueId, QueueKey, ReaderId, Seq, Slot};
use self::entry::{MAIN, Weight};
pub(crate) use self::exit::FORWARDER;
pub(crate) use self::glance::Glance;
pub(crate) use self::incidents::{Cause, Incident};
pub(crate) use self::journal::{Frame, Journal, WriterState};
pub(crate) use self::loading::{Item, Load, Need};
pub(crate) use self::mend::Doubts;
pub(crate) use self::progress::Progress;
use self::queue::Queue;
use self::queues::Queues;
pub(crate) use self::queues::{CATALOG, RESERVED};
pub(crate) use self::replication::Lineage;
pub(crate) use self::rows::scan::{Allowance, Era};
pub(crate) use self::settings::{DeadLetterRoute, Overflow, QueueKind, Settings};
pub(crate) use self::snapshot::{Mark, QueueState, SavedQueue, Snapshot};
pub(crate) use self::stream::{Start, StreamTerms};
pub(crate) use self::timers::{BunchKey, SavedTimers, Timer};
pub(crate) use self::topic::{Consignment, DELAYED, Fate, HALF, Handout, Hold, Parcel, Placed, Rules, Wanted};
use crate::client::Mailbox;
use crate::time::{Millis, NEVER, Now, Timestamp};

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
    pub calls: Calls,
}

impl Shard {
    pub(crate) fn new(
        index: u8,
        durable: bool,
        mark: Mark,
        first_timers: [Option<BunchKey>; 2],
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
    pub(crate) fn complete(&mut self) {
        let mut next = 0;
        while let Some(&key) = self.cx.touched.get(next) {
            next += 1;
            if let Some(queue) = self.queues.get_mut(key) {
                queue.is_touched = false;
                if self.cx.journal.is_serving() {
                    queue.serve(&mut self.cx);
                }
            }
        }
        self.cx.touched.clear();
        self.close_frame();
    }

    pub(crate) fn finish(&mut self) -> Effects {
        self.complete();
        self.trim_recent();
        let checkpoint = !self.cx.checkpoint_called && self.is_due_for_checkpoint();
        let wake_at = self.next_wake();
        let cx = &mut self.cx;
        if !cx.awaiting_room.is_empty() && !cx.is_congested() {
            cx.wakers.extend(cx.awaiting_room.drain(..).filter_map(|mailbox| mailbox.nudge()));
        }
        cx.checkpoint_called |= checkpoint;
        let calls = Calls {
            writer: cx.journal.take_writer_call(),
            loader: mem::take(&mut cx.calls.loader),
            checkpointer: checkpoint,
            shipper: cx.journal.replication.as_ref().is_some_and(|replication| replication.can_ship()),
            ticker: wake_at < self.tick_at || !cx.deserted.is_empty(),
        };
        self.tick_at = self.tick_at.min(wake_at);
        Effects { wakers: mem::take(&mut cx.wakers), calls }
    }

    /// The auto-delete queues that have lost their last consumer, and the queues that have expired.
    pub(crate) fn take_deserted(&mut self) -> Vec<Arc<Settings>> {
        mem::take(&mut self.cx.deserted)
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
            queue.touch(cx);
            if queue.is_disused(now) {
                cx.deserted.push(queue.settings.clone());
            }
        }
        let presents = cx.presents();
        cx.timer_loads.extend(cx.timers.poll_loads(presents));
        cx.calls.loader |= !cx.timer_loads.is_empty();
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_EVERY;
            cx.read_ahead.evict_older_than(now.saturating_sub(CACHE_AGE));
            cx.taps.expire(cx.clock.date_of(now));
            self.has_swept = true;
            self.time_out_consumers();
        }
        self.complete();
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
                if queue.exit_is_crowded(cx.now) || !queue.expire_heads_before(&timer, cx) {
                    return true;
                }
                queue.handle_timer(&timer, cx);
            }
            cx.timers.pop(&timer);
        }
        false
    }
}
