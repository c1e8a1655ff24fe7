//! Messages and queues leaving because of time or limits.

use super::Queue;
use crate::shard::consumer::dispatch;
use crate::shard::consumer::dispatch::Found;
use crate::shard::context::Context;
use crate::shard::log::command::Command;
use crate::shard::log::entry::{Entry, MAIN};
use crate::shard::log::loading;
use crate::shard::queue::remove;
use crate::shard::time::timers::Timer;
use crate::shard::topic::DELAYED;
use crate::shard::topic::visibility;
use crate::types::ids::{LaneId, MessageRef, Seq};
use crate::types::message::Reason;
use crate::types::queue_config::Overflow;
use crate::types::time::{Millis, Timestamp};

/// An expired queue is reported again until it is deleted, which in a cluster can take a while.
const REPORT_EXPIRED_EVERY: Millis = 100;

/// How many messages may wait for the forwarder before more stop leaving the head of the queue.
fn max_dead_letters_waiting(cx: &Context) -> usize {
    if cx.memory.pressure.has_much_queue_state { 1 << 8 } else { 1 << 16 }
}

impl Queue {
    pub(crate) fn is_expired(&self, now: Timestamp) -> bool {
        self.expires_at().is_some_and(|at| at < now)
    }

    /// When the queue itself expires, unless it is used before.
    fn expires_at(&self) -> Option<Timestamp> {
        Some(self.subscribers.unused_since()?.saturating_add(self.config.expires?))
    }
}

/// The oldest ready entry of a lane.
pub(crate) fn head_of(queue: &mut Queue, lane_id: LaneId, cx: &mut Context) -> Found<(MessageRef, Entry)> {
    loop {
        let Some(seq) = head_seq(queue, lane_id) else { return Found::None };
        if queue.dead_letters.waiting.len() >= max_dead_letters_waiting(cx) || !cx.run_queue.spend_work() {
            return Found::Later;
        }
        let Some(entry) = queue.entry(lane_id, seq, cx) else {
            loading::load_heads(queue, lane_id, seq, cx);
            return Found::Later;
        };
        let message_ref = entry.message_ref(lane_id, seq);
        if !dispatch::pass_deferred(queue, MAIN, message_ref) {
            return Found::Some((message_ref, entry));
        }
    }
}

fn head_seq(queue: &mut Queue, lane_id: LaneId) -> Option<Seq> {
    let waiting = queue.delivery_state(MAIN, lane_id).waiting.min();
    dispatch::next_seq(queue, MAIN, lane_id).into_iter().chain(waiting).min()
}

pub(crate) fn discard_ready(queue: &mut Queue, message_ref: MessageRef, reason: Reason, cx: &mut Context) {
    queue.delivery_state_mut(MAIN, message_ref.lane_id).take(message_ref);
    remove::discard(queue, MAIN, message_ref, reason, cx);
}

pub(crate) fn expire_heads(queue: &mut Queue, cx: &mut Context) {
    for lane_id in queue.lane_ids() {
        expire_lane(queue, lane_id, cx.clock.now(), cx);
    }
}

/// Whether a lane's messages go elsewhere when they are due, and so must leave in the order of their deadlines.
fn leaves_in_order(queue: &Queue, lane_id: LaneId) -> bool {
    queue.config.forwards() || (queue.is_stream() && lane_id == DELAYED)
}

/// Lets the messages that are due no later than a timer's leave first. Returns false if the timer must wait for them.
pub(crate) fn expire_heads_before(queue: &mut Queue, timer: &Timer, cx: &mut Context) -> bool {
    let lane_id = timer.message_ref.lane_id;
    if timer.attempt != 0 || !leaves_in_order(queue, lane_id) || !needs_timer(queue, timer) {
        return true;
    }
    queue.mark_reader_dirty(MAIN, cx);
    let is_done = expire_lane(queue, lane_id, cx.clock.due_at(timer.due) + 1, cx);
    let is_stuck = queue.dead_letters.waiting.len() >= max_dead_letters_waiting(cx)
        && !queue.dead_letters.is_moving(cx.clock.now());
    is_done || is_stuck || queue.fault.is_some()
}

/// Discards a lane's heads whose deadlines are before `limit`. Returns false if some may be left.
pub(crate) fn expire_lane(queue: &mut Queue, lane_id: LaneId, limit: Timestamp, cx: &mut Context) -> bool {
    let max_age = queue.config.max_age.filter(|_| lane_id == 0);
    while max_age.is_some()
        || queue.lane(lane_id).has_deadlines_from(queue.delivery_state(MAIN, lane_id).acks.ack_floor)
    {
        if let Some((seq, time)) = queue.lane(lane_id).checked_head
            && let deadline = time.saturating_add(max_age.unwrap_or(0))
            && deadline >= limit
            && head_seq(queue, lane_id) == Some(seq)
        {
            queue.wake_at(deadline.saturating_add(1), cx);
            break;
        }
        let (message_ref, entry) = match head_of(queue, lane_id, cx) {
            Found::Some(head) => head,
            Found::None => break,
            Found::Later => return false,
        };
        let time = if max_age.is_some() { entry.arrival } else { entry.deadline() };
        // With no time to live, a message had its one chance on arrival.
        if entry.deadline() == entry.arrival {
            discard_ready(queue, message_ref, Reason::Expired, cx);
        } else if time.saturating_add(max_age.unwrap_or(0)) >= limit {
            queue.lanes[lane_id].checked_head = Some((message_ref.seq, time));
        } else if leaves_in_order(queue, lane_id) && cx.timers.first_unfired(&cx.clock) < time {
            // That timer may be for a message behind this one.
            queue.wake_at(cx.clock.now() + 1, cx);
            break;
        } else {
            discard_ready(queue, message_ref, Reason::Expired, cx);
        }
    }
    true
}

/// Drops from the head, which in a priority queue is the highest priority, as in RabbitMQ.
pub(crate) fn enforce_limits(queue: &mut Queue, cx: &mut Context) {
    if !queue.config.has_limit() || queue.config.overflow != Overflow::DropHead {
        return;
    }
    for lane_id in queue.lane_ids() {
        loop {
            let (messages, bytes) = queue.ready();
            if !queue.config.exceeded_by(messages, bytes) {
                return;
            }
            match head_of(queue, lane_id, cx) {
                Found::Some((message_ref, _)) => discard_ready(queue, message_ref, Reason::Overflowed, cx),
                Found::None => break,
                Found::Later => return,
            }
        }
    }
}

pub(crate) fn needs_timer(queue: &Queue, timer: &Timer) -> bool {
    let delivery_state = queue
        .readers
        .as_slice()
        .get(timer.reader as usize)
        .and_then(|r| r.delivery_states.get(timer.message_ref.lane_id));
    let seq = timer.message_ref.seq;
    delivery_state.map(|delivery_state| &delivery_state.acks).is_some_and(|acks| match timer.attempt {
        0 => !acks.is_settled(seq),
        attempt => acks.deferred.contains(seq) && acks.timer_mark(seq) == attempt,
    })
}

/// Whether timers should wait for the forwarder to catch up. They do not wait for one that is stuck.
pub(crate) fn has_dead_letter_backlog(queue: &Queue, cx: &Context) -> bool {
    queue.dead_letters.waiting.len() >= 4 * max_dead_letters_waiting(cx) && queue.dead_letters.is_moving(cx.clock.now())
}

pub(crate) fn handle_timer(queue: &mut Queue, timer: &Timer, cx: &mut Context) {
    if !needs_timer(queue, timer) {
        return;
    }
    let Timer { reader, message_ref, .. } = *timer;
    if queue.topic.is_some() && timer.attempt != 0 {
        return visibility::end_invisibility(queue, reader, message_ref, cx);
    }
    if queue.delivery_state(reader, message_ref.lane_id).acks.deferred.contains(message_ref.seq) {
        queue.log_and_apply_for(reader, Command::Resume { reader, message_ref }, cx);
        queue.delivery_state_mut(reader, message_ref.lane_id).make_ready(message_ref.seq);
    }
    // One that is out expires if it is requeued.
    if timer.attempt == 0 && queue.delivery_state(MAIN, message_ref.lane_id).is_ready(message_ref.seq) {
        discard_ready(queue, message_ref, Reason::Expired, cx);
    }
    queue.mark_reader_dirty(reader, cx);
}

pub(crate) fn schedule_expiry(queue: &mut Queue, cx: &mut Context) {
    if let Some(at) = queue.expires_at() {
        let now = cx.clock.now();
        queue.wake_at(if at < now { now + REPORT_EXPIRED_EVERY } else { at.saturating_add(1) }, cx);
    }
}
