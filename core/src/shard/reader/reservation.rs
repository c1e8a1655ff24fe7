//! Knowing after a crash which messages may have been delivered, without logging each delivery.
//!
//! A reader logs a bound a little ahead of its deliveries, and stays below the last one that a crash cannot undo. After
//! a restart, what lies below the bound is flagged as redelivered. The bound moves by about a second's worth at a time.

use super::ReaderRole;
use crate::shard::consumer::dispatch;
use crate::shard::context::Context;
use crate::shard::flow::{self, FlowCommand};
use crate::shard::log::command::Command;
use crate::shard::log::entry::ReaderId;
use crate::shard::queue::Queue;
use crate::types::ids::{LaneId, MessageRef, QueueKey, Seq};
use crate::types::time::{Millis, Timestamp};

const STEP_TIME: Millis = 1000;
const SMALLEST_STEP: u32 = 32;
const LARGEST_STEP: u32 = 1 << 17;

#[derive(Default)]
pub(crate) struct Reservation {
    /// The last bound in the log.
    pub logged: Seq,
    /// Entries below this may be delivered.
    safe: Seq,
    /// Entries below this need no thought.
    unchecked: Seq,
    step: u32,
    moved_at: Timestamp,
}

impl Reservation {
    pub(crate) fn restored(bound: Seq) -> Self {
        Self { logged: bound, safe: bound, ..Self::default() }
    }

    /// Whether a bound waits for its sync.
    pub(crate) fn is_pending(&self) -> bool {
        self.safe < self.logged
    }

    fn set_safe(&mut self, safe: Seq) {
        self.safe = safe;
        self.unchecked = safe.min(self.logged.saturating_sub(u64::from(self.step / 2)));
    }
}

/// A bound that waits for its sync.
pub(crate) struct PendingBound {
    pub queue: QueueKey,
    reader: ReaderId,
    lane_id: LaneId,
    bound: Seq,
}

/// Whether the message may be delivered now. If not, the queue is served again when it may.
#[inline]
pub(crate) fn may_deliver(queue: &mut Queue, reader: ReaderId, message_ref: MessageRef, cx: &mut Context) -> bool {
    message_ref.transient
        || message_ref.seq < queue.delivery_state(reader, message_ref.lane_id).reservation.unchecked
        || reserve(queue, reader, message_ref.lane_id, message_ref.seq, cx)
}

#[cold]
fn reserve(queue: &mut Queue, reader: ReaderId, lane_id: LaneId, seq: Seq, cx: &mut Context) -> bool {
    if !cx.journal.durable || queue.readers[reader].role == ReaderRole::Private {
        queue.delivery_state_mut(reader, lane_id).reservation.unchecked = Seq::MAX;
        return true;
    }
    // A fair queue may yet deliver the entries that it has passed over.
    let is_fair = queue.is_fair();
    let first_wanted = if is_fair { queue.delivery_state(reader, lane_id).acks.ack_floor } else { seq };
    let reservation = &mut queue.delivery_state_mut(reader, lane_id).reservation;
    if seq + u64::from(reservation.step / 2) >= reservation.logged {
        let is_fast = cx.clock.now() < reservation.moved_at + STEP_TIME;
        reservation.step =
            (if is_fast { 4 * reservation.step } else { reservation.step / 2 }).clamp(SMALLEST_STEP, LARGEST_STEP);
        reservation.moved_at = cx.clock.now();
        let bound = reservation.logged.max(seq + u64::from(reservation.step));
        let first_new = reservation.safe.max(first_wanted);
        queue.log_and_apply(Command::Reserve { reader, lane_id, bound }, cx);

        let is_atomic = is_unlogged(queue, lane_id, first_new, cx);
        let key = queue.key;
        let reservation = &mut queue.delivery_state_mut(reader, lane_id).reservation;
        if is_atomic {
            reservation.set_safe(bound);
        } else {
            reservation.set_safe(reservation.safe);
            cx.waiters.add_bound(PendingBound { queue: key, reader, lane_id, bound });
        }
    }
    seq < queue.delivery_state(reader, lane_id).reservation.safe || (is_fair && is_unlogged(queue, lane_id, seq, cx))
}

/// An entry that is not in the log before this frame cannot survive a crash without the bound.
fn is_unlogged(queue: &Queue, lane_id: LaneId, seq: Seq, cx: &Context) -> bool {
    let lane = queue.lane(lane_id);
    seq >= lane.end() || lane.get(seq).is_some_and(|entry| entry.position >= cx.journal.head)
}

/// Lets all priorities share the sync that one of them waits for, so that their messages leave together.
#[cold]
pub(crate) fn reserve_in_every_lane(queue: &mut Queue, reader: ReaderId, cx: &mut Context) {
    for lane_id in queue.lane_ids() {
        if let Some(seq) = dispatch::next_seq(queue, reader, lane_id)
            && seq >= queue.delivery_state(reader, lane_id).reservation.logged
        {
            reserve(queue, reader, lane_id, seq, cx);
        }
    }
}

pub(crate) fn handle_bound_synced(queue: &mut Queue, pending: &PendingBound, cx: &mut Context) {
    // The group may have been reset or deleted since.
    if let Some(delivery_state) = queue.readers[pending.reader].delivery_states.get_mut(pending.lane_id) {
        let reservation = &mut delivery_state.reservation;
        reservation.set_safe(reservation.safe.max(pending.bound.min(reservation.logged)));
        queue.mark_reader_dirty(pending.reader, cx);
    }
}

/// Lowers all bounds of a queue that delivers no more to what it has really delivered.
pub(crate) fn give_back_all(queue: &mut Queue, cx: &mut Context) {
    for reader in queue.readers.ids() {
        for state in queue.readers[reader].delivery_states.values_mut() {
            state.reservation.safe = state.reservation.logged;
        }
        give_back(queue, reader, cx);
    }
}

/// Lowers the bounds of a reader that has lost its last consumer to what was really delivered.
pub(crate) fn give_back(queue: &mut Queue, reader: ReaderId, cx: &mut Context) {
    for lane_id in queue.readers[reader].lane_ids() {
        let delivery_state = queue.delivery_state(reader, lane_id);
        let bound = delivery_state.delivered_below();
        let reservation = &delivery_state.reservation;
        if bound < reservation.logged && reservation.safe == reservation.logged {
            let seqs = queue.delivery_state_mut(reader, lane_id).delivered_ahead();
            if !seqs.is_empty() {
                flow::log_and_apply(queue, FlowCommand::Delivered { lane_id, seqs }, cx);
            }
            queue.log_and_apply(Command::Reserve { reader, lane_id, bound }, cx);
            queue.delivery_state_mut(reader, lane_id).reservation = Reservation::restored(bound);
        }
    }
}
