//! Messages and queues leaving because of time or limits.

use super::Queue;
use crate::shard::consumer::dispatch::Found;
use crate::shard::context::Context;
use crate::shard::log::command::Command;
use crate::shard::log::entry::{Entry, MAIN};
use crate::shard::log::loading::LoadKind;
use crate::shard::time::timers::Timer;
use crate::shard::topic::DELAYED;
use crate::types::ids::{LaneId, MessageRef, Seq};
use crate::types::message::Reason;
use crate::types::queue_config::Overflow;
use crate::types::time::{NEVER, Timestamp};

/// How many messages may wait for the forwarder before more stop leaving the head of the queue.
const MAX_DEAD_LETTERS_WAITING: usize = 1 << 16;

impl Queue {
    /// The oldest ready entry of a lane.
    pub(crate) fn head(&mut self, lane_id: LaneId, cx: &mut Context) -> Found<(MessageRef, Entry)> {
        loop {
            let Some(seq) = self.head_seq(lane_id) else { return Found::None };
            if self.dead_letters.line.len() >= MAX_DEAD_LETTERS_WAITING || !cx.spend_work() {
                return Found::Later;
            }
            let Some(entry) = self.entry(lane_id, seq, cx) else {
                self.load_upcoming(MAIN, lane_id, seq, LoadKind::Entries, cx);
                return Found::Later;
            };
            let slot = entry.message_ref(lane_id, seq);
            if !self.pass_deferred(MAIN, slot) {
                return Found::Some((slot, entry));
            }
        }
    }

    fn head_seq(&mut self, lane_id: LaneId) -> Option<Seq> {
        let waiting = self.delivery_state(MAIN, lane_id).waiting.min();
        self.next_seq(MAIN, lane_id).into_iter().chain(waiting).min()
    }

    pub(crate) fn discard_ready(&mut self, slot: MessageRef, reason: Reason, cx: &mut Context) {
        self.delivery_state_mut(MAIN, slot.lane_id).take(slot);
        self.discard(MAIN, slot, reason, cx);
    }

    pub(super) fn expire_heads(&mut self, cx: &mut Context) {
        for lane_id in self.lane_ids() {
            self.expire_lane(lane_id, cx.now, cx);
        }
    }

    /// Whether a lane's messages go elsewhere when they are due, and so must leave in the order of their deadlines.
    fn leaves_in_order(&self, lane_id: LaneId) -> bool {
        self.settings.forwards() || (self.is_stream() && lane_id == DELAYED)
    }

    /// Lets the messages that are due no later than a timer's leave first. Returns false if the timer must wait for them.
    pub(crate) fn expire_heads_before(&mut self, timer: &Timer, cx: &mut Context) -> bool {
        let lane_id = timer.slot.lane_id;
        if timer.attempt != 0 || !self.leaves_in_order(lane_id) || !self.needs(timer) {
            return true;
        }
        self.mark_dirty(cx);
        let is_done = self.expire_lane(lane_id, cx.clock.due_at(timer.due) + 1, cx);
        let is_stuck = self.dead_letters.line.len() >= MAX_DEAD_LETTERS_WAITING && !self.dead_letters.is_moving(cx.now);
        is_done || is_stuck || self.fault.is_some()
    }

    /// Discards a lane's heads whose deadlines are before `limit`. Returns false if some may be left.
    pub(crate) fn expire_lane(&mut self, lane_id: LaneId, limit: Timestamp, cx: &mut Context) -> bool {
        let max_age = self.settings.max_age.filter(|_| lane_id == 0);
        while max_age.is_some()
            || self.lane(lane_id).has_deadlines_from(self.delivery_state(MAIN, lane_id).acks.ack_floor)
        {
            if let Some((seq, time)) = self.lane(lane_id).spared
                && let deadline = time.saturating_add(max_age.unwrap_or(0))
                && deadline >= limit
                && self.head_seq(lane_id) == Some(seq)
            {
                self.wake_at(deadline.saturating_add(1), cx);
                break;
            }
            let (slot, entry) = match self.head(lane_id, cx) {
                Found::Some(head) => head,
                Found::None => break,
                Found::Later => return false,
            };
            let time = if max_age.is_some() { entry.arrival } else { entry.deadline() };
            // With no time to live, a message had its one chance on arrival.
            if entry.deadline() == entry.arrival {
                self.discard_ready(slot, Reason::Expired, cx);
            } else if time.saturating_add(max_age.unwrap_or(0)) >= limit {
                self.lanes[usize::from(lane_id)].spared = Some((slot.seq, time));
            } else if self.leaves_in_order(lane_id) && cx.timers.first_unfired(&cx.clock) < time {
                // That timer may be for a message behind this one.
                self.wake_at(cx.now + 1, cx);
                break;
            } else {
                self.discard_ready(slot, Reason::Expired, cx);
            }
        }
        true
    }

    /// Drops from the head, which in a priority queue is the highest priority, as in RabbitMQ.
    pub(super) fn enforce_limits(&mut self, cx: &mut Context) {
        if !self.settings.has_limit() || self.settings.overflow != Overflow::DropHead {
            return;
        }
        for lane_id in self.lane_ids() {
            loop {
                let (messages, bytes) = self.ready();
                if !self.settings.exceeded_by(messages, bytes) {
                    return;
                }
                match self.head(lane_id, cx) {
                    Found::Some((slot, _)) => self.discard_ready(slot, Reason::Overflowed, cx),
                    Found::None => break,
                    Found::Later => return,
                }
            }
        }
    }

    pub(crate) fn needs(&self, timer: &Timer) -> bool {
        let delivery_state = self
            .readers
            .get(timer.reader as usize)
            .and_then(|r| r.delivery_states.get(usize::from(timer.slot.lane_id)));
        let seq = timer.slot.seq;
        delivery_state.map(|delivery_state| &delivery_state.acks).is_some_and(|acks| match timer.attempt {
            0 => !acks.is_settled(seq),
            attempt => acks.deferred.contains(seq) && acks.timer_mark(seq) == attempt,
        })
    }

    /// Whether timers should wait for the forwarder to catch up. They do not wait for one that is stuck.
    pub(crate) fn has_dead_letter_backlog(&self, now: Timestamp) -> bool {
        self.dead_letters.line.len() >= 4 * MAX_DEAD_LETTERS_WAITING && self.dead_letters.is_moving(now)
    }

    pub(crate) fn handle_timer(&mut self, timer: &Timer, cx: &mut Context) {
        if !self.needs(timer) {
            return;
        }
        let Timer { reader, slot, .. } = *timer;
        if self.topic.is_some() && timer.attempt != 0 {
            return self.end_invisibility(reader, slot, cx);
        }
        if self.delivery_state(reader, slot.lane_id).acks.deferred.contains(slot.seq) {
            self.log_and_apply_for(reader, Command::Resume { reader, slot }, cx);
            self.delivery_state_mut(reader, slot.lane_id).make_ready(slot.seq);
        }
        // One that is out expires if it is requeued.
        if timer.attempt == 0 && self.delivery_state(MAIN, slot.lane_id).is_ready(slot.seq) {
            self.discard_ready(slot, Reason::Expired, cx);
        }
        self.mark_dirty(cx);
    }

    #[inline]
    pub(super) fn forget_old_ids(&mut self, cx: &mut Context) {
        let oldest = |queue: &Self| queue.dedup.as_ref().and_then(|dedup| dedup.oldest()).unwrap_or(NEVER);
        if self.dedup.is_some() {
            let was = oldest(self);
            self.forget_some_ids(cx);
            if cx.journal.replication.is_some() && oldest(self) != was {
                cx.journal.record(self.key.id, &Command::Forget { before: oldest(self) });
            }
        }
    }

    fn forget_some_ids(&mut self, cx: &mut Context) {
        let window = self.settings.dedup_window.unwrap_or(0);
        while let Some(dedup) = &mut self.dedup {
            match dedup.oldest() {
                None => self.dedup = None,
                // Waking a little late lets ids go in bunches.
                Some(at) if at.saturating_add(window) >= cx.now => {
                    return self.wake_at(at.saturating_add(window).saturating_add(100), cx);
                }
                Some(_) if cx.spend_work() => dedup.forget_oldest(),
                Some(_) => return,
            }
            self.mark_unsaved(cx);
        }
    }

    pub(crate) fn is_expired(&self, now: Timestamp) -> bool {
        self.subscribers == 0
            && self.settings.expires.is_some_and(|expires| self.last_used.saturating_add(expires) < now)
    }

    pub(super) fn schedule_expiry(&mut self, cx: &mut Context) {
        if let (0, Some(expires)) = (self.subscribers, self.settings.expires) {
            self.wake_at(self.last_used.saturating_add(expires).saturating_add(1), cx);
        }
    }
}
