//! Looking at a queue's messages without touching them, and taking chosen ones out.

use std::ops::Range;

use foldhash::HashSet;

use crate::shard::Shard;
use crate::shard::context::Context;
use crate::shard::log::command::Command;
use crate::shard::log::entry::{MAIN, ReaderId};
use crate::shard::log::loading::{LoadItem, LoadKind, LoadRequest};
use crate::shard::queue::Queue;
use crate::shard::topic::DELAYED;
use crate::shard::topic::pending::PendingState;
use crate::types::ids::{ByteCounts, LaneId, MessageRef, QueueKey, Seq};
use crate::types::inspect::{MessageState, SkipReason, TraceEvent};
use crate::types::queue_config::QueueKind;
use crate::types::time::Timestamp;

/// Some unsettled entries of one lane, with what is in memory of them. The store fills in the rest.
pub(crate) struct BrowsePlan {
    pub load: LoadRequest,
    /// For each item, with its failed deliveries.
    pub states: Vec<(MessageState, u32)>,
}

impl Shard {
    /// By level, or those of a topic's `delayed` messages alone. Empty if the queue is gone.
    pub(crate) fn lane_ends(&self, key: QueueKey, delayed: bool) -> Vec<Seq> {
        let Some(queue) = self.queues.get(key) else { return Vec::new() };
        if delayed {
            return queue.topic.as_ref().map_or(Vec::new(), |_| vec![0, queue.lane(DELAYED).end()]);
        }
        queue.served_lanes().iter().map(|lane| if queue.is_stream() { lane.synced_end } else { lane.end() }).collect()
    }

    /// The first unsettled entries in `seqs`, which must lie within the lane. `None` if there is none.
    pub(crate) fn plan_browse(
        &mut self,
        key: QueueKey,
        lane_id: LaneId,
        seqs: Range<Seq>,
        most: usize,
        need: LoadKind,
    ) -> Option<BrowsePlan> {
        let (queue, cx) = (self.queues.get(key)?, &mut self.cx);
        let delivery_state = queue.reader(MAIN).delivery_states.get(usize::from(lane_id))?;
        let acks = &delivery_state.acks;
        let first = acks.next_unsettled(seqs.start);
        let unsettled = std::iter::successors(Some(first), |seq| Some(acks.next_unsettled(seq.saturating_add(1))));
        let items: Vec<_> =
            unsettled.take_while(|&seq| seq < seqs.end).take(most).map(|seq| queue.item(lane_id, seq, cx)).collect();
        let leaving = queue.leaving_in(lane_id, first..items.last()?.seq + 1, cx);
        let state = |seq| match queue.settings.kind {
            QueueKind::Delay if delivery_state.is_ready(seq) => MessageState::Delayed,
            QueueKind::Stream if lane_id == DELAYED && delivery_state.is_ready(seq) => MessageState::Delayed,
            _ if delivery_state.is_ready(seq) => MessageState::Ready,
            _ if acks.deferred.contains(seq) => MessageState::Retrying,
            _ if leaving.contains(&seq) => MessageState::Leaving,
            _ => MessageState::Unacked,
        };
        let states = items.iter().map(|&LoadItem { seq, .. }| (state(seq), acks.attempts.get(seq))).collect();
        Some(BrowsePlan { load: LoadRequest::new(key, need, items, cx), states })
    }

    /// Gives a glance the bodies that are in the cache, once it knows where they are.
    pub(crate) fn add_cached(&mut self, load: &mut LoadRequest) {
        for item in load.items.iter_mut().filter(|item| item.message.is_none()) {
            item.message = item.entry.and_then(|entry| self.cx.write_cache.get(&entry));
        }
        load.read_below = self.cx.readable_below();
    }

    /// The oldest entries of the queues in these slots, where only the index knows when they arrived. `None` past the
    /// last slot.
    pub(crate) fn unknown_heads(&self, slots: Range<usize>) -> Option<Vec<(QueueKey, LaneId, Seq)>> {
        let heads = self.queues.in_slots(slots)?.flat_map(|queue| {
            let floors = queue
                .lane_ids()
                .map(|lane_id| (queue.key, lane_id, queue.delivery_state(MAIN, lane_id).acks.ack_floor));
            floors.filter(|&(_, lane_id, ack_floor)| {
                ack_floor < queue.lane(lane_id).tail_start()
                    && queue.lane(lane_id).head.is_none_or(|(seq, _)| seq != ack_floor)
            })
        });
        Some(heads.collect())
    }

    pub(crate) fn set_head(&mut self, key: QueueKey, lane_id: LaneId, head: (Seq, Timestamp)) {
        if let Some(queue) = self.queues.get_mut(key) {
            queue.lanes[usize::from(lane_id)].head = Some(head);
        }
    }

    /// In a stream, only a delayed message can go.
    pub(crate) fn delete(&mut self, key: QueueKey, slot: MessageRef) -> Result<(), SkipReason> {
        if !self.queues.get(key).is_some_and(Queue::is_stream) {
            return self.set_aside(key, slot).map(|()| self.remove_set_aside(key, slot));
        }
        let is_parked = self.pending_state(key, DELAYED, slot.seq) == PendingState::Pending;
        is_parked.then(|| _ = self.withdraw(key, DELAYED, slot.seq)).ok_or(SkipReason::Gone)
    }

    /// Keeps a waiting message from consumers, until [`Self::remove_set_aside`] or [`Self::restore_set_aside`].
    pub(crate) fn set_aside(&mut self, key: QueueKey, slot: MessageRef) -> Result<(), SkipReason> {
        let (queue, cx) = (self.queues.get_mut(key).ok_or(SkipReason::Gone)?, &mut self.cx);
        if queue.delivery_state(MAIN, slot.lane_id).acks.is_settled(slot.seq) {
            return Err(SkipReason::Gone);
        }
        queue.restore_damaged(slot);
        if queue.delivery_state(MAIN, slot.lane_id).acks.deferred.contains(slot.seq) {
            queue.log_and_apply(Command::Resume { reader: MAIN, slot }, cx);
            queue.delivery_state_mut(MAIN, slot.lane_id).make_ready(slot.seq);
        }
        let delivery_state = queue.delivery_state_mut(MAIN, slot.lane_id);
        if !delivery_state.is_ready(slot.seq) {
            return Err(SkipReason::Unacked);
        }
        delivery_state.take(slot);
        Ok(())
    }

    pub(crate) fn remove_set_aside(&mut self, key: QueueKey, slot: MessageRef) {
        let Some(queue) = self.queues.get_mut(key) else { return };
        let delivery_state = queue.delivery_state_mut(MAIN, slot.lane_id);
        // A purge does not spare what is set aside.
        if delivery_state.acks.is_settled(slot.seq) {
            return delivery_state.take_back(slot);
        }
        queue.trace(slot, &mut self.cx, |_, _| TraceEvent::Removed);
        queue.settle_entry(MAIN, slot, &mut self.cx);
        queue.mark_dirty(&mut self.cx);
    }

    pub(crate) fn restore_set_aside(&mut self, key: QueueKey, slot: MessageRef) {
        let Some(queue) = self.queues.get_mut(key) else { return };
        let delivery_state = queue.delivery_state_mut(MAIN, slot.lane_id);
        delivery_state.take_back(slot);
        delivery_state.make_ready(slot.seq);
        queue.mark_dirty(&mut self.cx);
    }
}

impl Queue {
    /// Moves a stream's reader past the entries from `first` on that the stream itself no longer has.
    pub(crate) fn pass_hole(&mut self, reader: ReaderId, first: Seq, cx: &mut Context) {
        let kept = &self.delivery_state(MAIN, 0).acks;
        if first < kept.ack_floor || self.reader(reader).delivery_states.is_empty() {
            return;
        }
        for first in (first..kept.next_unsettled(first)).take(cx.limits.work) {
            let delivery_state = self.delivery_state_mut(reader, 0);
            if delivery_state.is_ready(first) {
                delivery_state.returned.remove(first);
                let bytes_held = ByteCounts::default();
                self.log_and_apply_for(reader, Command::Settle { reader, lane_id: 0, first, count: 1, bytes_held }, cx);
            }
        }
    }

    /// The entries on their way to the forwarder, or with it.
    fn leaving_in(&self, lane_id: LaneId, seqs: Range<Seq>, cx: &Context) -> HashSet<Seq> {
        let forwarded =
            self.dead_letters.forwarder.into_iter().flat_map(|slot| cx.consumers.slots[slot].in_flight.iter());
        let slots =
            forwarded.map(|(_, in_flight)| in_flight.slot).chain(self.dead_letters.line.iter().map(|&(slot, _)| slot));
        slots.filter(|slot| slot.lane_id == lane_id && seqs.contains(&slot.seq)).map(|slot| slot.seq).collect()
    }
}
