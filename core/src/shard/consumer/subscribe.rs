//! Consumers joining and leaving queues.

use futures_channel::oneshot;

use super::{Cancel, ConsumerConfig, ConsumerState};
use crate::shard::context::Context;
use crate::shard::log::entry::MAIN;
use crate::shard::queue::Queue;
use crate::shard::queue::stream;
use crate::shard::queue::stream::StreamOptions;
use crate::shard::reader::reservation;
use crate::shard::reader::{Reader, ReaderRole};
use crate::shard::views::ConsumerView;
use crate::types::credit::SharedCredit;
use crate::types::delivery::{Event, Fetched};
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::{ClientId, ConsumerId, QueueKey, Seq};
use crate::types::queue_config::QueueKind;

impl ConsumerView<'_> {
    /// Returns `None` if the queue is gone. `stream` is given for a stream, and only then.
    pub(crate) fn subscribe(
        &mut self,
        key: QueueKey,
        config: ConsumerConfig,
        stream: Option<StreamOptions>,
    ) -> Option<Result<ConsumerId>> {
        let cx = &mut self.shard.cx;
        let queue = self.shard.queues.get_mut(key)?;
        Some(subscribe(queue, config, stream, cx))
    }

    /// The answer comes through `reply`, which is dropped if the queue is gone.
    pub(crate) fn fetch(
        &mut self,
        key: QueueKey,
        config: ConsumerConfig,
        reply: oneshot::Sender<Result<Option<Fetched>>>,
    ) -> Result<Option<ConsumerId>> {
        let cx = &mut self.shard.cx;
        let Some(queue) = self.shard.queues.get_mut(key) else { return Ok(None) };
        check_room_for_consumer(queue, cx)?;
        let id = cx.consumers.add(queue.key, MAIN, config, ConsumerState::Fetching(reply));
        queue.subscribers.attached.insert(id.slot());
        queue.readers[MAIN].fetchers.push_back(id.slot());
        queue.subscribers.mark_used(cx.clock.now());
        queue.mark_dirty(cx);
        Ok(Some(id))
    }

    pub(crate) fn cancel(&mut self, id: ConsumerId, how: Cancel) {
        let cx = &mut self.shard.cx;
        if let Some(queue) = cx.consumers.get_mut(id).and_then(|consumer| self.shard.queues.get_mut(consumer.queue)) {
            cancel(queue, id.slot(), how, cx);
        }
    }

    pub(crate) fn cancel_all_of(&mut self, client: ClientId, how: Cancel) -> Vec<ConsumerId> {
        let consumers = self.shard.cx.consumers.of_client(client);
        for &id in &consumers {
            self.cancel(id, how);
        }
        consumers
    }

    pub(crate) fn has_consumer(&mut self, id: ConsumerId) -> bool {
        self.shard.cx.consumers.get_mut(id).is_some()
    }

    /// Where a consumer of a stream stands.
    pub(crate) fn next_offset(&mut self, id: ConsumerId) -> Seq {
        let Some(consumer) = self.shard.cx.consumers.get_mut(id) else { return 0 };
        self.shard.queues.get(consumer.queue).map_or(0, |queue| queue.delivery_state(consumer.reader, 0).cursor)
    }

    /// Offers messages again to a consumer that had no room.
    pub(crate) fn resume(&mut self, id: ConsumerId) {
        let cx = &mut self.shard.cx;
        if let Some(queue) = cx.consumers.get_mut(id).and_then(|consumer| self.shard.queues.get_mut(consumer.queue)) {
            mark_ready(queue, id.slot(), cx);
            queue.mark_dirty(cx);
        }
    }

    pub(crate) fn set_prefetch(&mut self, id: ConsumerId, prefetch: u32) {
        if let Some(consumer) = self.shard.cx.consumers.get_mut(id) {
            consumer.config.prefetch = prefetch;
            self.resume(id);
        }
    }

    pub(crate) fn share_credit(&mut self, id: ConsumerId, credit: &SharedCredit) {
        if let Some(consumer) = self.shard.cx.consumers.get_mut(id)
            && consumer.config.shared_credit.is_none()
            && !consumer.config.auto_ack
        {
            credit.charge(consumer.in_flight.len());
            consumer.config.shared_credit = Some(credit.clone());
        }
    }

    /// Abandons the consumers that have held a message for too long.
    pub(crate) fn time_out_consumers(&mut self) {
        let now = self.shard.cx.clock.now();
        let late = self.shard.cx.consumers.slots.iter().filter_map(|(_, consumer)| {
            let since = consumer.in_flight.first()?.1.since;
            let timeout = consumer.config.timeout_in(&self.shard.queues.get(consumer.queue)?.config)?;
            let is_late = now - since > timeout && !matches!(consumer.state, ConsumerState::Returning);
            is_late.then(|| (consumer.id, timeout, consumer.config.mailbox.clone()))
        });
        for (id, timeout, mailbox) in late.collect::<Vec<_>>() {
            self.shard.cx.wakers.extend(mailbox.push(Event::TimedOut(id, timeout)));
            self.cancel(id, Cancel::Requeue);
        }
    }
}

impl Queue {
    pub(crate) fn resource(&self) -> Resource {
        Resource::queue(&self.config.name, &self.config.vhost)
    }
}

fn check_room_for_consumer(queue: &Queue, cx: &Context) -> Result<()> {
    if cx.consumers.is_full() {
        let limit = cx.consumers.slots.len() as u64;
        return Err(Error::LimitReached { what: "consumer", limit, resource: queue.resource() });
    }
    Ok(())
}

fn subscribe(
    queue: &mut Queue,
    mut config: ConsumerConfig,
    stream: Option<StreamOptions>,
    cx: &mut Context,
) -> Result<ConsumerId> {
    check_room_for_consumer(queue, cx)?;
    let is_exclusive = |&slot: &usize| cx.consumers.slots[slot].config.exclusive;
    let taken =
        queue.subscribers.count() == 1 && queue.readers.iter().flat_map(|reader| &reader.members).any(is_exclusive);
    let is_quorum = queue.config.kind == QueueKind::Quorum;
    // As in RabbitMQ, a quorum queue's single active consumer stands in for an exclusive one.
    config.exclusive &= !(queue.config.single_active_consumer && is_quorum);
    if taken || (config.exclusive && (queue.subscribers.count() > 0 || queue.config.single_active_consumer)) {
        return Err(Error::InExclusiveUse(queue.resource()));
    }
    let reader = stream.map_or(Ok(MAIN), |options| stream::open_reader(queue, options, cx))?;
    let id = cx.consumers.add(queue.key, reader, config, ConsumerState::Subscribed);
    queue.subscribers.join(id.slot());
    if queue.config.single_active_consumer && is_quorum {
        join_by_priority(queue, id.slot(), cx);
    } else {
        queue.readers[reader].members.push(id.slot());
    }
    mark_ready(queue, id.slot(), cx);
    queue.mark_dirty(cx);
    Ok(id)
}

/// A newcomer that outranks the active consumer takes over once that one has settled what it holds.
fn join_by_priority(queue: &mut Queue, slot: usize, cx: &mut Context) {
    let reader = &mut queue.readers[MAIN];
    let consumers = &mut cx.consumers.slots;
    let priority = consumers[slot].config.priority;
    let place = reader.members.partition_point(|&other| consumers[other].config.priority >= priority);
    if let (0, Some(&active)) = (place, reader.members.first()) {
        reader.round_robin.leave(active);
        consumers[active].is_in_round_robin = false;
        if !consumers[active].in_flight.is_empty() {
            reader.outranked = Some(active);
        }
    }
    reader.members.insert(place, slot);
}

/// Lets the single active consumer begin, if it was waiting for this one.
#[inline]
pub(crate) fn finish_handover(queue: &mut Queue, from: usize, cx: &mut Context) {
    let reader = &mut queue.readers[MAIN];
    if reader.outranked.take_if(|slot| *slot == from).is_some()
        && let Some(&next) = reader.members.first()
    {
        mark_ready(queue, next, cx);
    }
}

pub(crate) fn is_active(queue: &Queue, slot: usize, cx: &Context) -> bool {
    let consumer = &cx.consumers.slots[slot];
    let is_first = |reader: &Reader| reader.members.first() == Some(&slot) && reader.outranked.is_none();
    matches!(consumer.state, ConsumerState::Subscribed)
        && (!queue.config.single_active_consumer || is_first(&queue.readers[consumer.reader]))
}

pub(crate) fn mark_ready(queue: &mut Queue, slot: usize, cx: &mut Context) {
    if !cx.consumers.slots[slot].is_in_round_robin && is_active(queue, slot, cx) {
        let consumer = &mut cx.consumers.slots[slot];
        consumer.is_in_round_robin = true;
        queue.readers[consumer.reader].round_robin.join(slot, consumer.config.priority);
    }
}

fn cancel(queue: &mut Queue, slot: usize, how: Cancel, cx: &mut Context) {
    let consumer = &mut cx.consumers.slots[slot];
    if matches!(consumer.state, ConsumerState::Returning) {
        return;
    }
    let returning = how != Cancel::Drain;
    consumer.config.counts_attempts &= how != Cancel::Release;
    let was_subscribed = matches!(consumer.state, ConsumerState::Subscribed);
    consumer.state = if returning { ConsumerState::Returning } else { ConsumerState::Draining };
    if returning && let Some(credit) = consumer.config.shared_credit.take() {
        credit.release(consumer.in_flight.len());
    }
    let reader_id = consumer.reader;
    let reader = &mut queue.readers[reader_id];
    reader.fetchers.retain(|&other| other != slot);
    if was_subscribed {
        reader.members.retain(|other| *other != slot);
        reader.round_robin.leave(slot);
        let next_active = reader.members.first().copied();
        queue.subscribers.leave(cx.clock.now());
        if queue.subscribers.count() == 0 && queue.config.auto_delete {
            cx.pending_deletes.push(queue.config.clone());
        }
        finish_handover(queue, slot, cx);
        match next_active {
            Some(next_active) => mark_ready(queue, next_active, cx),
            None => reservation::give_back(queue, reader_id, cx),
        }
    }
    if returning {
        queue.subscribers.returning.push(slot);
    } else {
        detach_if_done(queue, slot, cx);
    }
    queue.mark_dirty(cx);
}

pub(crate) fn detach_if_done(queue: &mut Queue, slot: usize, cx: &mut Context) {
    let consumer = &cx.consumers.slots[slot];
    if matches!(consumer.state, ConsumerState::Draining) && consumer.in_flight.is_empty() {
        detach(queue, slot, cx);
    }
}

pub(crate) fn detach(queue: &mut Queue, slot: usize, cx: &mut Context) {
    queue.subscribers.attached.remove(&slot);
    let reader = cx.consumers.remove(slot).reader;
    if queue.readers[reader].role == ReaderRole::Private {
        queue.readers.vacate(reader);
    }
}

/// The queue is being deleted.
pub(crate) fn cancel_all_consumers(queue: &mut Queue, cx: &mut Context) {
    for message_ref in queue.subscribers.attached.drain() {
        let consumer = cx.consumers.remove(message_ref);
        let mailbox = &consumer.config.mailbox;
        cx.wakers.extend(match consumer.state {
            ConsumerState::Subscribed => mailbox.push(Event::Cancelled(consumer.id)),
            // It may have given back credit that others wait for.
            _ => mailbox.notify(),
        });
    }
}
