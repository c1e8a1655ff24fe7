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

    pub(crate) fn is_exclusive(&mut self, id: ConsumerId) -> bool {
        self.shard.cx.consumers.get_mut(id).is_some_and(|consumer| consumer.config.exclusive)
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
            queue.mark_reader_dirty(cx.consumers.slots[id.slot()].reader, cx);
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

    /// Offers messages again to the consumers that were paused for memory, once there is enough.
    pub(crate) fn resume_paused(&mut self) {
        if !self.shard.cx.memory.pressure.has_much_queue_state {
            for id in std::mem::take(&mut self.shard.cx.consumers.paused) {
                self.resume(id);
            }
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
    let is_exclusive = |slot: usize| cx.consumers.slots[slot].config.exclusive;
    let taken = queue.subscribers.count() == 1
        && queue.readers.iter().filter_map(|reader| reader.members.first()).any(is_exclusive);
    let taken = taken || queue.absent().iter().any(|absent| absent.attendance.is_exclusive);
    let is_used = queue.subscribers.count() > 0 || queue.absent().iter().any(|absent| absent.attendance.is_subscribed);
    // As in RabbitMQ, a quorum queue's single active consumer stands in for an exclusive one.
    config.exclusive &= !ranks_by_priority(queue);
    if taken || (config.exclusive && (is_used || queue.config.single_active_consumer)) {
        return Err(Error::InExclusiveUse(queue.resource()));
    }
    let reader = stream.map_or(Ok(MAIN), |options| stream::open_reader(queue, options, cx))?;
    let id = cx.consumers.add(queue.key, reader, config, ConsumerState::Subscribed);
    queue.subscribers.join(id.slot());
    if ranks_by_priority(queue) {
        join_by_priority(queue, id.slot(), cx);
    } else {
        queue.readers[reader].members.insert(id.slot(), None, &mut cx.consumers);
    }
    mark_ready(queue, id.slot(), cx);
    queue.mark_reader_dirty(reader, cx);
    Ok(id)
}

/// Whether the single active consumer is the one with the highest priority, and not the oldest.
pub(super) fn ranks_by_priority(queue: &Queue) -> bool {
    queue.config.single_active_consumer && queue.config.kind == QueueKind::Quorum
}

/// A newcomer that outranks the active consumer takes over once that one has settled what it holds.
fn join_by_priority(queue: &mut Queue, slot: usize, cx: &mut Context) {
    let reader = &mut queue.readers[MAIN];
    let consumers = &mut cx.consumers;
    let priority = |slot: usize| consumers.slots[slot].config.priority;
    let next = reader.members.iter_from_last(consumers).take_while(|&other| priority(other) < priority(slot)).last();
    if let Some(active) = next.filter(|_| next == reader.members.first()) {
        reader.round_robin.leave(active, consumers);
        if !consumers.slots[active].in_flight.is_empty() {
            reader.outranked = Some(active);
        }
    }
    reader.members.insert(slot, next, consumers);
}

/// Lets the single active consumer begin, if it was waiting for this one.
#[inline]
pub(crate) fn finish_handover(queue: &mut Queue, from: usize, cx: &mut Context) {
    let reader = &mut queue.readers[MAIN];
    if reader.outranked.take_if(|slot| *slot == from).is_some()
        && let Some(next) = reader.members.first()
    {
        mark_ready(queue, next, cx);
    }
}

pub(crate) fn is_active(queue: &Queue, slot: usize, cx: &Context) -> bool {
    let consumer = &cx.consumers.slots[slot];
    let is_first = |reader: &Reader| reader.members.first() == Some(slot) && reader.outranked.is_none();
    matches!(consumer.state, ConsumerState::Subscribed)
        && (!queue.config.single_active_consumer || is_first(&queue.readers[consumer.reader]))
}

pub(crate) fn mark_ready(queue: &mut Queue, slot: usize, cx: &mut Context) {
    if !cx.consumers.slots[slot].is_in_round_robin && is_active(queue, slot, cx) {
        queue.readers[cx.consumers.slots[slot].reader].round_robin.join(slot, &mut cx.consumers);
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
        reader.members.remove(slot, &mut cx.consumers);
        reader.round_robin.leave(slot, &mut cx.consumers);
        let next_active = reader.members.first();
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
    queue.mark_reader_dirty(reader_id, cx);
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
    for slot in queue.subscribers.attached.drain() {
        let consumer = cx.consumers.remove(slot);
        let mailbox = &consumer.config.mailbox;
        cx.wakers.extend(match consumer.state {
            ConsumerState::Subscribed => mailbox.push(Event::Cancelled(consumer.id)),
            // It may have given back credit that others wait for.
            _ => mailbox.notify(),
        });
    }
}
