//! Hiding a topic's entries for a time, and what happens when that time ends.

use super::{HALF, TopicCommand};
use crate::shard::context::Context;
use crate::shard::log::command::Command;
use crate::shard::log::entry::ReaderId;
use crate::shard::partition::retries;
use crate::shard::queue::Queue;
use crate::shard::queue::remove;
use crate::shard::topic;
use crate::types::ids::{LaneId, MessageRef, Seq};
use crate::types::message::Reason;
use crate::types::time::Timestamp;

/// Whether a topic's entry has had all its deliveries, or a half message all its checks.
pub(crate) fn is_exhausted(queue: &Queue, reader: ReaderId, message_ref: MessageRef, cx: &Context) -> bool {
    let limit = match (&queue.readers[reader].group, message_ref.lane_id) {
        (Some(group), _) => group.config.policy.max_attempts,
        (None, HALF) => cx.max_checks,
        (None, _) => return false,
    };
    queue.delivery_state(reader, message_ref.lane_id).acks.attempts.get(message_ref.seq) >= limit
}

/// Ends the time for which an entry is hidden. A lease that began before a restart ends without a failure, since the
/// broker may have been why its holder did not answer.
pub(crate) fn end_invisibility(queue: &mut Queue, reader: ReaderId, message_ref: MessageRef, cx: &mut Context) {
    if queue.delivery_state_mut(reader, message_ref.lane_id).leased.remove(message_ref.seq) {
        queue.log_and_apply(Command::Fail { reader, message_ref, due: None }, cx);
    }
    if is_exhausted(queue, reader, message_ref, cx) {
        return give_up(queue, reader, message_ref, Reason::DeliveryLimit, cx);
    }
    unhide(queue, reader, message_ref, cx);
}

pub(crate) fn unhide(queue: &mut Queue, reader: ReaderId, message_ref: MessageRef, cx: &mut Context) {
    queue.delivery_state_mut(reader, message_ref.lane_id).leased.remove(message_ref.seq);
    if queue.delivery_state(reader, message_ref.lane_id).acks.deferred.contains(message_ref.seq) {
        queue.log_and_apply(Command::Resume { reader, message_ref }, cx);
        queue.delivery_state_mut(reader, message_ref.lane_id).make_ready(message_ref.seq);
        retries::note_ready(queue, reader, message_ref.seq);
    }
    queue.mark_reader_dirty(reader, cx);
}

/// Discards an entry that is hidden or ready.
pub(crate) fn give_up(queue: &mut Queue, reader: ReaderId, message_ref: MessageRef, reason: Reason, cx: &mut Context) {
    unhide(queue, reader, message_ref, cx);
    queue.delivery_state_mut(reader, message_ref.lane_id).take(message_ref);
    remove::discard(queue, reader, message_ref, reason, cx);
}

/// Whether an entry is hidden or ready, and so neither settled nor out.
pub(crate) fn is_hidden_or_ready(queue: &Queue, reader: ReaderId, lane_id: LaneId, seq: Seq) -> bool {
    let delivery_state = queue.delivery_state(reader, lane_id);
    seq < queue.lane(lane_id).end() && (delivery_state.acks.deferred.contains(seq) || delivery_state.is_ready(seq))
}

/// Makes an entry count as out, so that the caller can settle, discard or return it.
pub(crate) fn take_hidden_or_ready(queue: &mut Queue, reader: ReaderId, message_ref: MessageRef, cx: &mut Context) {
    let delivery_state = queue.delivery_state_mut(reader, message_ref.lane_id);
    delivery_state.leased.remove(message_ref.seq);
    delivery_state.take(message_ref);
    queue.mark_reader_dirty(reader, cx);
}

pub(crate) fn settle_hidden_or_ready(queue: &mut Queue, reader: ReaderId, message_ref: MessageRef, cx: &mut Context) {
    take_hidden_or_ready(queue, reader, message_ref, cx);
    remove::settle(queue, reader, message_ref, cx);
}

/// Hides an entry that is hidden or ready, until `due`.
pub(super) fn hide(queue: &mut Queue, reader: ReaderId, message_ref: MessageRef, due: Timestamp, cx: &mut Context) {
    let delivery_state = queue.delivery_state_mut(reader, message_ref.lane_id);
    delivery_state.take(message_ref);
    delivery_state.take_back(message_ref);
    topic::log_and_apply(queue, TopicCommand::Hide { reader, message_ref, due }, cx);
}
