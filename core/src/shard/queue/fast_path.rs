//! The fast path through a queue, for a message that would be delivered and settled the moment that it arrived.

use bytes::Bytes;

use super::Queue;
use super::publish::Publish;
use crate::shard::consumer::ConsumerState;
use crate::shard::context::Context;
use crate::shard::log::entry::MAIN;
use crate::types::credit::Credit;
use crate::types::delivery::{Delivery, Event};
use crate::types::message::Message;
use crate::types::queue_config::{Overflow, QueueKind};

/// The number of queues that each message goes to, if all go to the same ones in the same order. Otherwise one.
pub(super) fn fan_out(publishes: &[Publish]) -> usize {
    let width = publishes.chunk_by(|a, b| a.offset == b.offset).next().map_or(1, <[_]>::len);
    let repeats = || publishes.iter().zip(&publishes[width..]).all(|(earlier, later)| earlier.queue == later.queue);
    if width > 1 && repeats() { width } else { 1 }
}

impl Publish {
    #[inline]
    fn is_plain(&self) -> bool {
        self.ttl.is_none() && !self.has_extras
    }
}

/// The consumer that takes the next message at once and for good, if nothing else is to be done about it. Only in
/// a scratch shard, where the usual path would not log it either.
#[inline]
pub(crate) fn consumer_for(queue: &Queue, publish: &Publish, cx: &Context) -> Option<usize> {
    let (1, [reader]) = (queue.lanes.len(), queue.readers.as_slice()) else { return None };
    let lane = queue.lane(0);
    let config = &*queue.config;
    let is_plain = config.kind == QueueKind::Classic
        && (config.max_priority, config.message_ttl) == (None, None)
        && config.overflow == Overflow::DropHead
        && queue.flow.as_ref().is_none_or(|flow| flow.is_unlimited())
        && publish.is_plain()
        && !(queue.is_traced || cx.journal.durable);
    if !is_plain || reader.delivery_states[0].acks.ack_floor != lane.end() || !reader.fetchers.is_empty() {
        return None;
    }
    let slot = reader.round_robin.first()?;
    let consumer = &cx.consumers.slots[slot];
    let takes_it = consumer.config.auto_ack
        && consumer.config.shared_credit.is_none()
        && consumer.config.credit == Credit::UNLIMITED;
    (takes_it && matches!(consumer.state, ConsumerState::Subscribed) && consumer.config.mailbox.has_room())
        .then_some(slot)
}

/// Delivers the first publish, and those after it that would go the same way. Returns how many.
#[inline]
pub(crate) fn deliver<'a>(
    queue: &mut Queue,
    to: usize,
    publishes: impl Iterator<Item = &'a Publish>,
    records: &Bytes,
    cx: &mut Context,
) -> usize {
    let id = queue.key.id;
    let first = queue.lanes[0].end();
    let most = if queue.readers[MAIN].round_robin.is_shared() { 1 } else { usize::MAX };
    let run = publishes.take(most).take_while(|publish| publish.queue.id == id && publish.is_plain());
    let (mailbox, mut next_lease) = cx.consumers.slots[to].mailbox_and_leases();
    let mut mailbox = mailbox.open();
    let mut count = 0;
    for publish in run {
        let has_room = mailbox.push(Event::Delivery(Delivery {
            lease: next_lease(),
            message: Message::from_record(records.slice(publish.record())),
            redelivered: false,
            sequence: first + count as u64,
            date: None,
            amendments: None,
            attempts: 0,
            queue_kind: QueueKind::Classic,
            forwarding: None,
        }));
        count += 1;
        if !has_room {
            break;
        }
    }
    if let Some(waker) = mailbox.close() {
        cx.wakers.push(waker);
    }

    drop(next_lease);
    let end = queue.lanes[0].skip(count as u64);
    let reader = &mut queue.readers[MAIN];
    reader.round_robin.rotate(&cx.consumers);
    let delivery_state = &mut reader.delivery_states[0];
    delivery_state.cursor = end;
    delivery_state.acks.ack_floor = end;
    queue.counters.published += count as u64;
    queue.counters.delivered_auto_ack += count as u64;
    count
}
