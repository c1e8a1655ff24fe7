//! The ways in which a message leaves a queue for good: settled, discarded or purged.

use super::Queue;
use super::lane_map::LaneMap;
use crate::shard::context::Context;
use crate::shard::inspect::incidents::Cause;
use crate::shard::inspect::trace;
use crate::shard::log::command::Command;
use crate::shard::log::entry::{MAIN, ReaderId};
use crate::shard::queue::damage;
use crate::shard::reader::order_keys;
use crate::shard::topic;
use crate::types::ids::MessageRef;
use crate::types::ids::Seq;
use crate::types::inspect::TraceEvent;
use crate::types::message::Reason;

/// Settles an entry that is out, and passes its order key on.
#[inline(always)]
pub(crate) fn settle(queue: &mut Queue, reader: ReaderId, message_ref: MessageRef, cx: &mut Context) {
    queue.delivery_state_mut(reader, message_ref.lane_id).take_back(message_ref);
    queue.log_and_apply_for(reader, Command::settle(reader, message_ref), cx);
    if message_ref.key != 0 {
        order_keys::release(queue, reader, message_ref, cx);
    }
}

/// Dead-letters or drops an entry that is out.
pub(crate) fn discard(queue: &mut Queue, reader: ReaderId, message_ref: MessageRef, reason: Reason, cx: &mut Context) {
    queue.trace(reader, message_ref, cx, |queue, _| trace::discarding(queue, reader, message_ref.lane_id, reason));
    if queue.topic.is_some() && topic::dead_letter(queue, reader, message_ref, reason, cx) {
        return;
    }
    if reader == MAIN && queue.config.forwards() {
        queue.dead_letters.waiting.push_back((message_ref, reason));
    } else {
        queue.counters.dropped += u64::from(reader == MAIN);
        let cause = match reason {
            // A stream's retention is no incident, unless a group has not read the messages.
            _ if queue.is_stream() && reader == MAIN => None,
            Reason::Rejected => None,
            Reason::Expired => Some(Cause::Expired),
            Reason::Overflowed => Some(Cause::Overflowed),
            Reason::DeliveryLimit => Some(Cause::DeliveryLimit),
        };
        if let Some(cause) = cause {
            queue.report(reader, cause, 1, cx);
        }
        settle(queue, reader, message_ref, cx);
    }
}

/// Settles all that is not out, and returns how many messages that was.
pub(crate) fn purge(queue: &mut Queue, cx: &mut Context) -> u64 {
    let mut kept = LaneMap::<Vec<_>>::default();
    let in_flight = queue.subscribers.attached.iter().flat_map(|&slot| cx.consumers.slots[slot].in_flight.iter());
    let leaving = queue.dead_letters.waiting.iter().map(|&(message_ref, _)| message_ref);
    for message_ref in in_flight.map(|(_, in_flight)| in_flight.message_ref).chain(leaving) {
        kept.open(message_ref.lane_id);
        kept[message_ref.lane_id].push(message_ref);
    }
    let mut purged = 0;
    for lane_id in queue.lane_ids() {
        let kept = kept.get_mut(lane_id).map(std::mem::take).unwrap_or_default();
        let count = queue.delivery_state(MAIN, lane_id).acks.unsettled(queue.lane(lane_id).end()) - kept.len() as u64;
        if count > 0 {
            purged += count;
            queue.log_and_apply(Command::Purge { lane_id, kept }, cx);
            let delivery_state = queue.delivery_state_mut(MAIN, lane_id);
            delivery_state.returned = Default::default();
            delivery_state.waiting = Default::default();
            delivery_state.seen = Default::default();
            damage::forget(queue, MAIN, lane_id, Seq::MAX);
        }
    }
    let main = &mut queue.readers[MAIN];
    main.keys.retain_owners(|lane_id, seq| !main.delivery_states[lane_id].acks.is_settled(seq));
    if queue.is_traced {
        queue.note(MAIN, None, TraceEvent::Purged { messages: purged }, None, cx);
    }
    queue.fault = None;
    queue.mark_dirty(cx);
    purged
}
