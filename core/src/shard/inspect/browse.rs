//! Looking at a queue's messages without touching them, and taking chosen ones out.

use std::ops::Range;

use crate::types::hash::HashSet;

use crate::shard::context::Context;
use crate::shard::log::command::Command;
use crate::shard::log::entry::MAIN;
use crate::shard::log::loading;
use crate::shard::log::loading::{LoadItem, LoadKind, LoadRequest};
use crate::shard::queue::Queue;
use crate::shard::queue::damage;
use crate::shard::queue::remove;
use crate::shard::topic::DELAYED;
use crate::shard::topic::pending::PendingState;
use crate::shard::views::InspectView;
use crate::types::ids::{LaneId, MessageRef, QueueKey, Seq};
use crate::types::inspect::{MessageState, SkipReason, TraceEvent};
use crate::types::queue_config::QueueKind;
use crate::types::time::Timestamp;

/// Some unsettled entries of one lane, with what is in memory of them. The store fills in the rest.
pub(crate) struct BrowsePlan {
    pub load: LoadRequest,
    /// The state and the number of failed deliveries of each item in the load.
    pub states: Vec<(MessageState, u32)>,
}

impl InspectView<'_> {
    /// The ends of the lanes by priority, or that of a topic's `delayed` messages alone. Empty if the queue is gone.
    pub(crate) fn lane_ends(&self, key: QueueKey, delayed: bool) -> Vec<Seq> {
        let Some(queue) = self.shard.queues.get(key) else { return Vec::new() };
        if delayed {
            return queue.topic.as_ref().map_or(Vec::new(), |_| vec![0, queue.lane(DELAYED).end()]);
        }
        if queue.is_stream() { vec![queue.lane(0).synced_end] } else { queue.lanes.to_dense(|_, lane| lane.end()) }
    }

    /// How many messages lie below these [ends](Self::lane_ends).
    pub(crate) fn count_below(&self, key: QueueKey, ends: &[Seq]) -> u64 {
        let Some(queue) = self.shard.queues.get(key) else { return 0 };
        let states = &queue.readers[MAIN].delivery_states;
        let count = |(lane_id, &end)| states.get(lane_id).map_or(0, |state| state.acks.unsettled_in(0..end));
        (0..=LaneId::MAX).zip(ends).filter(|&(_, &end)| end > 0).map(count).sum()
    }

    /// The end of a topic's lane, as far as it may be shown. Zero if there is no such lane.
    pub(crate) fn lane_end(&self, key: QueueKey, lane_id: LaneId) -> Seq {
        let lane = self.shard.queues.get(key).and_then(|queue| queue.lanes.get(lane_id));
        lane.map_or(0, |lane| if lane_id == 0 { lane.synced_end } else { lane.end() })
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
        let acks = &self.shard.queues.get(key)?.readers[MAIN].delivery_states.get(lane_id)?.acks;
        let first = acks.next_unsettled(seqs.start);
        let unsettled = std::iter::successors(Some(first), |seq| Some(acks.next_unsettled(seq.saturating_add(1))));
        let listed: Vec<_> = unsettled.take_while(|&seq| seq < seqs.end).take(most).collect();
        self.plan_listed(key, lane_id, &listed, need)
    }

    /// The unsettled ones of these entries, which are in order and within the lane. `None` if there is none.
    pub(crate) fn plan_listed(
        &mut self,
        key: QueueKey,
        lane_id: LaneId,
        seqs: &[Seq],
        need: LoadKind,
    ) -> Option<BrowsePlan> {
        let queue = self.shard.queues.get(key)?;
        let cx = &mut self.shard.cx;
        let delivery_state = queue.readers[MAIN].delivery_states.get(lane_id)?;
        let acks = &delivery_state.acks;
        let unsettled = seqs.iter().filter(|&&seq| !acks.is_settled(seq));
        let items: Vec<_> = unsettled.map(|&seq| loading::item_for(queue, lane_id, seq, cx)).collect();
        let leaving = leaving_in(queue, lane_id, items.first()?.seq..items.last()?.seq + 1, cx);
        let state = |seq| match queue.config.kind {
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

    /// Fills in the bodies that are in the write cache, once their entries are known.
    pub(crate) fn add_cached(&mut self, load: &mut LoadRequest) {
        for item in load.items.iter_mut().filter(|item| item.message.is_none()) {
            item.message = item.entry.and_then(|entry| self.shard.cx.write_cache.get(&entry));
        }
        load.read_below = self.shard.cx.readable_below();
    }

    /// The oldest entries of the queues in these slots, where only the index knows when they arrived. `None` past the
    /// last message_ref.
    pub(crate) fn unknown_heads(&self, slots: Range<usize>) -> Option<Vec<(QueueKey, LaneId, Seq)>> {
        let heads = self.shard.queues.in_slots(slots)?.flat_map(|queue| {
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
        if let Some(queue) = self.shard.queues.get_mut(key) {
            queue.lanes[lane_id].head = Some(head);
        }
    }

    /// Deletes one message. In a stream, only a delayed message can be deleted.
    pub(crate) fn delete(&mut self, key: QueueKey, message_ref: MessageRef) -> Result<(), SkipReason> {
        if !self.shard.queues.get(key).is_some_and(Queue::is_stream) {
            return self.set_aside(key, message_ref).map(|()| self.remove_set_aside(key, message_ref));
        }
        let is_pending = self.shard.topics().pending_state(key, DELAYED, message_ref.seq) == PendingState::Pending;
        is_pending.then(|| _ = self.shard.topics().withdraw(key, DELAYED, message_ref.seq)).ok_or(SkipReason::Gone)
    }

    /// Keeps a waiting message from consumers, until [`Self::remove_set_aside`] or [`Self::restore_set_aside`].
    pub(crate) fn set_aside(&mut self, key: QueueKey, message_ref: MessageRef) -> Result<(), SkipReason> {
        let queue = self.shard.queues.get_mut(key).ok_or(SkipReason::Gone)?;
        let cx = &mut self.shard.cx;
        if queue.delivery_state(MAIN, message_ref.lane_id).acks.is_settled(message_ref.seq) {
            return Err(SkipReason::Gone);
        }
        damage::restore(queue, message_ref);
        if queue.delivery_state(MAIN, message_ref.lane_id).acks.deferred.contains(message_ref.seq) {
            queue.log_and_apply(Command::Resume { reader: MAIN, message_ref }, cx);
            queue.delivery_state_mut(MAIN, message_ref.lane_id).make_ready(message_ref.seq);
        }
        let delivery_state = queue.delivery_state_mut(MAIN, message_ref.lane_id);
        if !delivery_state.is_ready(message_ref.seq) {
            return Err(SkipReason::Unacked);
        }
        delivery_state.take(message_ref);
        Ok(())
    }

    pub(crate) fn remove_set_aside(&mut self, key: QueueKey, message_ref: MessageRef) {
        let Some(queue) = self.shard.queues.get_mut(key) else { return };
        let delivery_state = queue.delivery_state_mut(MAIN, message_ref.lane_id);
        // A purge does not spare what is set aside.
        if delivery_state.acks.is_settled(message_ref.seq) {
            return delivery_state.take_back(message_ref);
        }
        queue.trace(MAIN, message_ref, &mut self.shard.cx, |_, _| TraceEvent::Removed);
        remove::settle(queue, MAIN, message_ref, &mut self.shard.cx);
        queue.mark_dirty(&mut self.shard.cx);
    }

    pub(crate) fn restore_set_aside(&mut self, key: QueueKey, message_ref: MessageRef) {
        let Some(queue) = self.shard.queues.get_mut(key) else { return };
        let delivery_state = queue.delivery_state_mut(MAIN, message_ref.lane_id);
        delivery_state.take_back(message_ref);
        delivery_state.make_ready(message_ref.seq);
        queue.mark_dirty(&mut self.shard.cx);
    }
}

/// The entries on their way to the forwarder, or with it.
fn leaving_in(queue: &Queue, lane_id: LaneId, seqs: Range<Seq>, cx: &Context) -> HashSet<Seq> {
    let forwarded = queue.dead_letters.forwarder.into_iter().flat_map(|slot| cx.consumers.slots[slot].in_flight.iter());
    let waiting = queue.dead_letters.waiting.iter().map(|&(message_ref, _)| message_ref);
    let all = forwarded.map(|(_, in_flight)| in_flight.message_ref).chain(waiting);
    all.filter(|it| it.lane_id == lane_id && seqs.contains(&it.seq)).map(|it| it.seq).collect()
}
