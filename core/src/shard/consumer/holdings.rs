//! What a consumer holds, described so that it outlasts its lease: for another leader, or for a part of an intent.

use serde::{Deserialize, Serialize};

use super::{Cancel, ConsumerConfig, ConsumerState, InFlight, settle, subscribe};
use crate::shard::context::Context;
use crate::shard::flow::turns;
use crate::shard::log::entry::{MAIN, ReaderId};
use crate::shard::queue::Queue;
use crate::shard::queue::stream::{self, StreamOptions};
use crate::shard::reader::ReaderRole;
use crate::shard::views::ConsumerView;
use crate::types::delivery::{Lease, Outcome};
use crate::types::ids::{ClientId, ConsumerId, MessageRef, QueueId, QueueKey};
use crate::types::time::{Millis, Timestamp};

/// A message that a consumer holds. Stored by position: do not reorder the fields.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Holding {
    reader: ReaderId,
    message_ref: MessageRef,
    /// Wrapped around by one, so that a message without a deadline takes one byte for it.
    after_deadline: Timestamp,
}

/// The outcome of a delivery, for a shard that may have another leader by then. Stored by position.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Settlement {
    pub client: ClientId,
    pub queue: QueueId,
    /// The number of its lease.
    pub number: u64,
    pub holding: Holding,
    pub outcome: Outcome,
}

/// A consumer as its node knows it.
pub(crate) struct Returning {
    pub config: ConsumerConfig,
    pub stream: Option<StreamOptions>,
    /// It has been cancelled, and only settles what it holds.
    pub is_draining: bool,
    pub last_number: u64,
    /// Each with its lease's number and for how long it has been held, in order.
    pub holdings: Vec<(u64, Holding, Millis)>,
    /// Whether this leader has delivered them.
    pub is_known: bool,
}

impl Holding {
    fn deadline(&self) -> Timestamp {
        self.after_deadline.wrapping_sub(1)
    }

    /// Marks the message as out, if nobody else has it. An earlier leader has delivered only what it had reserved.
    fn take(&self, queue: &mut Queue, is_from_this_leader: bool) -> bool {
        let MessageRef { lane_id, seq, key, .. } = self.message_ref;
        if !queue.readers.ids().contains(&self.reader) {
            return false;
        }
        let orders_by_key = !queue.is_stream() || queue.readers[self.reader].group.is_some();
        let reader = &mut queue.readers[self.reader];
        let Some(state) = reader.delivery_states.get_mut(lane_id) else { return false };
        let delivered_below = if is_from_this_leader { state.reached() } else { state.acks.delivered_below };
        let was_delivered = seq < delivered_below || state.seen.contains(seq);
        if !was_delivered || state.acks.is_settled(seq) || !(state.withheld.remove(seq) || state.is_ready(seq)) {
            return false;
        }
        state.take(self.message_ref);
        if key != 0 && orders_by_key {
            reader.keys.claim(self.message_ref);
        }
        true
    }
}

impl ConsumerView<'_> {
    /// `None` unless the lease is good.
    #[inline]
    pub(crate) fn holding(&mut self, lease: Lease) -> Option<(QueueId, Holding)> {
        let consumer = self.shard.cx.consumers.get_mut(lease.consumer)?;
        let &InFlight { message_ref, deadline, .. } = consumer.in_flight.get(lease.number)?;
        let holding = Holding { reader: consumer.reader, message_ref, after_deadline: deadline.wrapping_add(1) };
        Some((consumer.queue.id, holding))
    }

    /// Settles a message that its client still holds, or that has returned to its queue since.
    pub(crate) fn settle_wherever(&mut self, Settlement { client, queue, number, holding, outcome }: Settlement) {
        let holds_it = |&id: &ConsumerId| {
            let consumer = &self.shard.cx.consumers.slots[id.slot()];
            let held = consumer.in_flight.get(number).map(|in_flight| in_flight.message_ref);
            (consumer.queue.id, consumer.reader, held) == (queue, holding.reader, Some(holding.message_ref))
        };
        if let Some(consumer) = self.shard.cx.consumers.of_client(client).into_iter().find(holds_it) {
            return self.shard.settle(Lease { consumer, number }, outcome);
        }
        let cx = &mut self.shard.cx;
        if let Some(queue) = self.shard.queues.by_id_mut(queue)
            && queue.readers.as_slice().get(holding.reader as usize).is_some_and(|it| it.role != ReaderRole::Private)
            && holding.take(queue, true)
        {
            settle::apply_outcome(queue, holding.reader, holding.message_ref, holding.deadline(), outcome, cx);
            queue.mark_reader_dirty(holding.reader, cx);
        }
    }

    /// Removes a client's consumers at once, and makes what they hold ready as it was, so that they can be restored.
    pub(crate) fn withdraw_all_of(&mut self, client: ClientId) {
        for id in self.shard.cx.consumers.of_client(client) {
            let cx = &mut self.shard.cx;
            let consumer = &mut cx.consumers.slots[id.slot()];
            let Some(queue) = self.shard.queues.get_mut(consumer.queue) else { continue };
            if matches!(consumer.state, ConsumerState::Returning) {
                continue;
            }
            while let Some((_, InFlight { message_ref, .. })) = consumer.in_flight.pop_through(u64::MAX) {
                let state = queue.delivery_state_mut(consumer.reader, message_ref.lane_id);
                state.take_back(message_ref);
                state.make_ready(message_ref.seq);
                turns::end_holding(queue, message_ref, cx.clock.now());
            }
            self.cancel(id, Cancel::Drain);
        }
    }

    /// Gives a consumer its place and its messages back. Returns its id, and the numbers of the leases that could not be
    /// restored. Returns `None` if it cannot go on, as when its queue is gone.
    pub(crate) fn restore(&mut self, key: QueueKey, returning: Returning) -> Option<(ConsumerId, Vec<u64>)> {
        let Returning { config, stream, is_draining, last_number, holdings, is_known } = returning;
        let cx = &mut self.shard.cx;
        let queue = self.shard.queues.get_mut(key)?;
        let reader = match stream {
            None => MAIN,
            Some(StreamOptions { group: Some(name), .. }) if is_draining => queue.readers.group_named(&name)?,
            Some(options) => stream::open_reader(queue, options, cx).ok()?,
        };
        let state = if is_draining { ConsumerState::Draining } else { ConsumerState::Subscribed };
        let id = cx.consumers.add(queue.key, reader, config, state);
        let consumer = &mut cx.consumers.slots[id.slot()];
        consumer.next_number = last_number;
        let is_private = queue.readers[reader].role == ReaderRole::Private;
        let now = cx.clock.now();
        let mut lost = Vec::new();
        for (number, holding, held_for) in holdings {
            if is_private || (holding.reader == reader && holding.take(queue, is_known)) {
                let since = now.saturating_sub(held_for);
                let in_flight = InFlight { message_ref: holding.message_ref, since, deadline: holding.deadline() };
                consumer.in_flight.push(number, in_flight);
                turns::adopt_holding(queue, holding.message_ref);
            } else {
                lost.push(number);
            }
        }
        if let Some(credit) = &consumer.config.shared_credit {
            credit.charge(consumer.in_flight.len());
        }
        if !consumer.config.auto_ack {
            cx.consumers.check_timeout_at(id.slot(), now);
        }
        if is_draining {
            queue.subscribers.attached.insert(id.slot());
            subscribe::detach_if_done(queue, id.slot(), cx);
        } else {
            rejoin(queue, reader, id.slot(), cx);
        }
        queue.mark_reader_dirty(reader, cx);
        Some((id, lost))
    }
}

/// Puts a consumer among its reader's members, where it was.
fn rejoin(queue: &mut Queue, reader: ReaderId, slot: usize, cx: &mut Context) {
    let ranks_by_priority = subscribe::ranks_by_priority(queue);
    let rank = |slot: usize| {
        let config = &cx.consumers.slots[slot].config;
        (std::cmp::Reverse(if ranks_by_priority { config.priority } else { 0 }), config.seniority)
    };
    let members = &mut queue.readers[reader].members;
    let is_behind = |&other: &usize| queue.config.single_active_consumer && rank(other) > rank(slot);
    let next = members.iter_from_last(&cx.consumers).take_while(is_behind).last();
    members.insert(slot, next, &mut cx.consumers);
    queue.subscribers.join(slot);
    subscribe::mark_ready(queue, slot, cx);
}
