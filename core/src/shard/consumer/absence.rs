//! Queues that wait for the consumers of a node, which may still hold some of their messages.
//!
//! At first such a queue delivers nothing. If the node takes long, a queue that keeps no order goes on with the messages
//! that cannot have been delivered, and withholds the others.

use serde::{Deserialize, Serialize};

use super::subscribe;
use crate::shard::context::Context;
use crate::shard::queue::Queue;
use crate::shard::views::ConsumerView;
use crate::types::ids::QueueId;

/// How a node's clients use a queue. Stored by position: do not reorder the fields.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attendance {
    /// False if they only fetch, or only settle what they hold.
    pub is_subscribed: bool,
    pub is_exclusive: bool,
}

/// One node session for which a queue waits.
pub(crate) struct Absent {
    session: u64,
    pub attendance: Attendance,
    stops_queue: bool,
}

impl Queue {
    pub(crate) fn absent(&self) -> &[Absent] {
        self.subscribers.absent.as_deref().map_or(&[], Vec::as_slice)
    }

    /// Whether nothing may be delivered or dropped.
    #[inline]
    pub(crate) fn is_stopped(&self) -> bool {
        self.subscribers.absent.is_some() && self.absent().iter().any(|absent| absent.stops_queue)
    }
}

impl ConsumerView<'_> {
    pub(crate) fn await_session(&mut self, queue: QueueId, session: u64, attendance: Attendance) {
        let Some(queue) = self.shard.queues.by_id_mut(queue) else { return };
        let all = queue.subscribers.absent.get_or_insert_default();
        all.retain(|absent| absent.session != session);
        all.push(Absent { session, attendance, stops_queue: true });
    }

    /// Lets a queue go on with the messages that no earlier leader can have delivered, if it keeps no order.
    pub(crate) fn go_on_without(&mut self, queue: QueueId, session: u64) {
        let Some(queue) = self.shard.queues.by_id_mut(queue) else { return };
        let keeps_order =
            queue.config.single_active_consumer || queue.config.order_key.is_some() || queue.topic.is_some();
        if keeps_order || queue.flow.as_ref().is_some_and(|flow| flow.needs_all_holdings()) {
            return;
        }
        let mut all = queue.subscribers.absent.iter_mut().flat_map(|all| all.iter_mut());
        let Some(absent) = all.find(|absent| absent.session == session) else { return };
        absent.stops_queue = false;
        for state in queue.readers.iter_mut().flat_map(|reader| reader.delivery_states.values_mut()) {
            state.withhold_reserved();
        }
        queue.mark_dirty(&mut self.shard.cx);
    }

    /// The session's consumers are back, or gone for good. With `may_delete`, an auto-delete queue goes if they were its
    /// last.
    pub(crate) fn stop_awaiting(&mut self, queue: QueueId, session: u64, may_delete: bool) {
        let cx = &mut self.shard.cx;
        let Some(queue) = self.shard.queues.by_id_mut(queue) else { return };
        let Some(all) = &mut queue.subscribers.absent else { return };
        let was_subscribed =
            all.extract_if(.., |absent| absent.session == session).any(|it| it.attendance.is_subscribed);
        if all.is_empty() {
            queue.subscribers.absent = None;
            queue.subscribers.mark_used(cx.clock.now());
            for state in queue.readers.iter_mut().flat_map(|reader| reader.delivery_states.values_mut()) {
                state.return_withheld();
            }
        }
        if may_delete && was_subscribed && queue.config.auto_delete {
            cx.pending_deletes.push(queue.config.clone());
        }
        if queue.config.single_active_consumer {
            choose_active_consumers(queue, cx);
        }
        queue.mark_dirty(cx);
    }
}

/// Consumers return in any order, so one that was first for a moment may no longer be.
fn choose_active_consumers(queue: &mut Queue, cx: &mut Context) {
    for id in queue.readers.ids() {
        let ranks_by_priority = subscribe::ranks_by_priority(queue);
        let reader = &mut queue.readers[id];
        let members: Vec<_> = reader.members.iter(&cx.consumers).collect();
        for &slot in &members {
            reader.round_robin.leave(slot, &mut cx.consumers);
        }
        let holds_messages = |&slot: &usize| ranks_by_priority && !cx.consumers.slots[slot].in_flight.is_empty();
        reader.outranked = members.iter().copied().skip(1).find(holds_messages);
        if let Some(&first) = members.first() {
            subscribe::mark_ready(queue, first, cx);
        }
    }
}
