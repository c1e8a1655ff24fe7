//! Setting aside the messages that cannot be read, so that the rest go on.
//!
//! Nothing is logged or deleted. They count as out until they are purged or deleted, and the next start tries them
//! again, so putting a good copy of the file back brings them back.

use super::Queue;
use crate::shard::context::Context;
use crate::shard::inspect::incidents::Cause;
use crate::shard::log::entry::{MAIN, ReaderId};
use crate::shard::log::loading::LoadItem;
use crate::types::ids::{LaneId, MessageRef, Seq};

impl Queue {
    pub(crate) fn set_damaged_aside(&mut self, reader: ReaderId, items: &[LoadItem], cx: &mut Context) {
        for &LoadItem { lane_id, seq, entry, ref damage, .. } in items {
            let Some(problem) = damage else { continue };
            // What was settled meanwhile may rightly be gone from the disk.
            if self.delivery_state(MAIN, lane_id).acks.is_settled(seq) || self.reader(reader).delivery_states.is_empty()
            {
                continue;
            }
            let unknown = MessageRef { lane_id, seq, body_len: 0, key: 0, transient: false };
            if self.set_aside(reader, entry.map_or(unknown, |entry| entry.message_ref(lane_id, seq)), cx) {
                self.report(reader, Cause::Damaged, 1, cx).problem.get_or_insert_with(|| problem.to_string());
            }
        }
    }

    /// Returns false if it has been taken by someone else.
    fn set_aside(&mut self, reader: ReaderId, mut slot: MessageRef, cx: &mut Context) -> bool {
        if self.delivery_state(reader, slot.lane_id).is_ready(slot.seq) {
            self.delivery_state_mut(reader, slot.lane_id).take(slot);
        } else {
            let line = &mut self.dead_letters_of(reader).line;
            let place = line.iter().position(|(leaving, _)| (leaving.lane_id, leaving.seq) == (slot.lane_id, slot.seq));
            let Some((leaving, _)) = place.and_then(|place| line.remove(place)) else { return false };
            slot = leaving;
        }
        if self.is_stream() && (reader, slot.lane_id) == (MAIN, 0) {
            // Retention cannot tell the age of an entry that the index has lost, and must not stop at it.
            self.counters.dropped += 1;
            self.settle_entry(MAIN, slot, cx);
            return true;
        }
        let delivery_state = self.delivery_state_mut(reader, slot.lane_id);
        delivery_state.damaged.insert(slot.seq);
        delivery_state.damaged_bytes += u64::from(slot.body_len);
        if slot.key != 0 {
            self.release_order_key(reader, slot, cx);
        }
        true
    }

    /// Makes a message that was set aside ready again, so that it can be removed like any other.
    pub(crate) fn restore_damaged(&mut self, slot: MessageRef) {
        let delivery_state = self.delivery_state_mut(MAIN, slot.lane_id);
        if delivery_state.damaged.remove(slot.seq) {
            delivery_state.damaged_bytes = delivery_state.damaged_bytes.saturating_sub(slot.body_len.into());
            delivery_state.take_back(slot);
            delivery_state.make_ready(slot.seq);
        }
    }

    /// For those below `end`, which the caller has settled.
    pub(crate) fn forget_damaged(&mut self, reader: ReaderId, lane_id: LaneId, end: Seq) {
        let delivery_state = self.delivery_state_mut(reader, lane_id);
        let count = delivery_state.damaged.count_in(0..end);
        if count > 0 {
            delivery_state.damaged.remove_range(0..end);
            delivery_state.out -= count;
            delivery_state.out_bytes =
                delivery_state.out_bytes.saturating_sub(std::mem::take(&mut delivery_state.damaged_bytes));
        }
    }
}
