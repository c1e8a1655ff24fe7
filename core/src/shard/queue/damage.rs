//! Setting aside the messages that cannot be read, so that the rest go on.
//!
//! Nothing is logged or deleted. They count as out until they are purged or deleted, and the next start tries them
//! again, so putting a good copy of the file back brings them back.

use super::Queue;
use crate::shard::context::Context;
use crate::shard::inspect::incidents::Cause;
use crate::shard::log::entry::{MAIN, ReaderId};
use crate::shard::log::loading::LoadItem;
use crate::shard::queue::remove;
use crate::shard::reader::order_keys;
use crate::types::ids::{LaneId, MessageRef, Seq};

pub(crate) fn set_aside(queue: &mut Queue, reader: ReaderId, items: &[LoadItem], cx: &mut Context) {
    for &LoadItem { lane_id, seq, entry, ref damage, .. } in items {
        let Some(problem) = damage else { continue };
        // What was settled meanwhile may rightly be gone from the disk.
        if queue.delivery_state(MAIN, lane_id).acks.is_settled(seq) || queue.readers[reader].delivery_states.is_empty()
        {
            continue;
        }
        let unknown = MessageRef { lane_id, seq, body_len: 0, key: 0, transient: false };
        if set_one_aside(queue, reader, entry.map_or(unknown, |entry| entry.message_ref(lane_id, seq)), cx) {
            queue.report(reader, Cause::Damaged, 1, cx).problem.get_or_insert_with(|| problem.to_string());
        }
    }
}

/// Returns false if a consumer has the message.
fn set_one_aside(queue: &mut Queue, reader: ReaderId, mut message_ref: MessageRef, cx: &mut Context) -> bool {
    if queue.delivery_state(reader, message_ref.lane_id).is_ready(message_ref.seq) {
        queue.delivery_state_mut(reader, message_ref.lane_id).take(message_ref);
    } else {
        let waiting = &mut queue.dead_letters_of(reader).waiting;
        let place = waiting
            .iter()
            .position(|(leaving, _)| (leaving.lane_id, leaving.seq) == (message_ref.lane_id, message_ref.seq));
        let Some((leaving, _)) = place.and_then(|place| waiting.remove(place)) else { return false };
        message_ref = leaving;
    }
    if queue.is_stream() && (reader, message_ref.lane_id) == (MAIN, 0) {
        // Retention cannot tell the age of an entry that the index has lost, and must not stop at it.
        queue.counters.dropped += 1;
        remove::settle(queue, MAIN, message_ref, cx);
        return true;
    }
    let delivery_state = queue.delivery_state_mut(reader, message_ref.lane_id);
    delivery_state.damaged.insert(message_ref.seq);
    delivery_state.damaged_bytes += u64::from(message_ref.body_len);
    if message_ref.key != 0 {
        order_keys::release(queue, reader, message_ref, cx);
    }
    true
}

/// Makes a message that was set aside ready again, so that it can be removed like any other.
pub(crate) fn restore(queue: &mut Queue, message_ref: MessageRef) {
    let delivery_state = queue.delivery_state_mut(MAIN, message_ref.lane_id);
    if delivery_state.damaged.remove(message_ref.seq) {
        delivery_state.damaged_bytes = delivery_state.damaged_bytes.saturating_sub(message_ref.body_len.into());
        delivery_state.take_back(message_ref);
        delivery_state.make_ready(message_ref.seq);
    }
}

/// Forgets the damaged entries below `end`, which the caller has settled.
pub(crate) fn forget(queue: &mut Queue, reader: ReaderId, lane_id: LaneId, end: Seq) {
    let delivery_state = queue.delivery_state_mut(reader, lane_id);
    let count = delivery_state.damaged.count_in(0..end);
    if count > 0 {
        delivery_state.damaged.remove_range(0..end);
        delivery_state.out -= count;
        delivery_state.out_bytes =
            delivery_state.out_bytes.saturating_sub(std::mem::take(&mut delivery_state.damaged_bytes));
    }
}
