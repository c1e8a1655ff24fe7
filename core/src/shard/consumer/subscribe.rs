//! Consumers joining and leaving queues.

use futures_channel::oneshot;

use super::{Cancel, ConsumerConfig, ConsumerState};
use crate::shard::Shard;
use crate::shard::context::Context;
use crate::shard::log::entry::MAIN;
use crate::shard::queue::Queue;
use crate::shard::queue::stream::StreamOptions;
use crate::shard::reader::{Reader, ReaderRole};
use crate::types::credit::SharedCredit;
use crate::types::delivery::{Event, Fetched};
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::{ClientId, ConsumerId, QueueKey, Seq};
use crate::types::queue_config::QueueKind;

impl Shard {
    /// Returns `None` if the queue is gone. `stream` is given for a stream, and only then.
    pub(crate) fn subscribe(
        &mut self,
        key: QueueKey,
        config: ConsumerConfig,
        stream: Option<StreamOptions>,
    ) -> Option<Result<ConsumerId>> {
        let cx = &mut self.cx;
        let queue = self.queues.get_mut(key)?;
        Some(queue.subscribe(config, stream, cx))
    }

    /// The answer comes through `reply`, which is dropped if the queue is gone.
    pub(crate) fn fetch(
        &mut self,
        key: QueueKey,
        config: ConsumerConfig,
        reply: oneshot::Sender<Result<Option<Fetched>>>,
    ) -> Result<Option<ConsumerId>> {
        let cx = &mut self.cx;
        let Some(queue) = self.queues.get_mut(key) else { return Ok(None) };
        queue.check_room_for_consumer(cx)?;
        let id = cx.consumers.add(queue.key, MAIN, config, ConsumerState::Fetching(reply));
        queue.attached.insert(id.slot());
        queue.reader_mut(MAIN).fetchers.push_back(id.slot());
        queue.last_used = cx.now;
        queue.mark_dirty(cx);
        Ok(Some(id))
    }

    pub(crate) fn cancel(&mut self, id: ConsumerId, how: Cancel) {
        let cx = &mut self.cx;
        if let Some(queue) = cx.consumers.get_mut(id).and_then(|consumer| self.queues.get_mut(consumer.queue)) {
            queue.cancel(id.slot(), how, cx);
        }
    }

    pub(crate) fn cancel_all_of(&mut self, client: ClientId, how: Cancel) -> Vec<ConsumerId> {
        let consumers = self.cx.consumers.of_client(client);
        for &id in &consumers {
            self.cancel(id, how);
        }
        consumers
    }

    pub(crate) fn has_consumer(&mut self, id: ConsumerId) -> bool {
        self.cx.consumers.get_mut(id).is_some()
    }

    /// Where a consumer of a stream stands.
    pub(crate) fn next_offset(&mut self, id: ConsumerId) -> Seq {
        let Some(consumer) = self.cx.consumers.get_mut(id) else { return 0 };
        self.queues.get(consumer.queue).map_or(0, |queue| queue.delivery_state(consumer.reader, 0).cursor)
    }

    /// Offers messages again to a consumer that had no room.
    pub(crate) fn resume(&mut self, id: ConsumerId) {
        let cx = &mut self.cx;
        if let Some(queue) = cx.consumers.get_mut(id).and_then(|consumer| self.queues.get_mut(consumer.queue)) {
            queue.mark_ready(id.slot(), cx);
            queue.mark_dirty(cx);
        }
    }

    pub(crate) fn set_prefetch(&mut self, id: ConsumerId, prefetch: u32) {
        if let Some(consumer) = self.cx.consumers.get_mut(id) {
            consumer.config.prefetch = prefetch;
            self.resume(id);
        }
    }

    pub(crate) fn share_credit(&mut self, id: ConsumerId, credit: &SharedCredit) {
        if let Some(consumer) = self.cx.consumers.get_mut(id)
            && consumer.config.shared_credit.is_none()
            && !consumer.config.auto_ack
        {
            credit.charge(consumer.in_flight.len());
            consumer.config.shared_credit = Some(credit.clone());
        }
    }

    /// Abandons the consumers that have held a message for too long.
    pub(crate) fn time_out_consumers(&mut self) {
        let now = self.cx.now;
        let late = self.cx.consumers.slots.iter().filter_map(|(_, consumer)| {
            let since = consumer.in_flight.first()?.1.since;
            let timeout = consumer.config.timeout_in(&self.queues.get(consumer.queue)?.settings)?;
            let is_late = now - since > timeout && !matches!(consumer.state, ConsumerState::Returning);
            is_late.then(|| (consumer.id, timeout, consumer.config.mailbox.clone()))
        });
        for (id, timeout, mailbox) in late.collect::<Vec<_>>() {
            self.cx.wakers.extend(mailbox.push(Event::TimedOut(id, timeout)));
            self.cancel(id, Cancel::Requeue);
        }
    }
}

impl Queue {
    pub(crate) fn resource(&self) -> Resource {
        Resource::queue(&self.settings.name, &self.settings.vhost)
    }

    fn check_room_for_consumer(&self, cx: &Context) -> Result<()> {
        if cx.consumers.is_full() {
            let limit = cx.consumers.slots.len() as u64;
            return Err(Error::LimitReached { what: "consumer", limit, resource: self.resource() });
        }
        Ok(())
    }

    fn subscribe(
        &mut self,
        mut config: ConsumerConfig,
        stream: Option<StreamOptions>,
        cx: &mut Context,
    ) -> Result<ConsumerId> {
        self.check_room_for_consumer(cx)?;
        let is_exclusive = |&slot: &usize| cx.consumers.slots[slot].config.exclusive;
        let taken = self.subscribers == 1 && self.readers.iter().flat_map(|reader| &reader.members).any(is_exclusive);
        let is_quorum = self.settings.kind == QueueKind::Quorum;
        // As in RabbitMQ, a quorum queue's single active consumer stands in for an exclusive one.
        config.exclusive &= !(self.settings.single_active_consumer && is_quorum);
        if taken || (config.exclusive && (self.subscribers > 0 || self.settings.single_active_consumer)) {
            return Err(Error::InExclusiveUse(self.resource()));
        }
        let reader = stream.map_or(Ok(MAIN), |terms| self.open_reader(terms, cx))?;
        let id = cx.consumers.add(self.key, reader, config, ConsumerState::Subscribed);
        self.attached.insert(id.slot());
        self.subscribers += 1;
        if self.settings.single_active_consumer && is_quorum {
            self.join_by_priority(id.slot(), cx);
        } else {
            self.reader_mut(reader).members.push(id.slot());
        }
        self.mark_ready(id.slot(), cx);
        self.mark_dirty(cx);
        Ok(id)
    }

    /// A newcomer that outranks the active consumer takes over once that one has settled what it holds.
    fn join_by_priority(&mut self, slot: usize, cx: &mut Context) {
        let (reader, consumers) = (self.reader_mut(MAIN), &mut cx.consumers.slots);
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
    pub(super) fn finish_handover(&mut self, from: usize, cx: &mut Context) {
        let reader = self.reader_mut(MAIN);
        if reader.outranked.take_if(|slot| *slot == from).is_some()
            && let Some(&next) = reader.members.first()
        {
            self.mark_ready(next, cx);
        }
    }

    pub(crate) fn is_active(&self, slot: usize, cx: &Context) -> bool {
        let consumer = &cx.consumers.slots[slot];
        let is_first = |reader: &Reader| reader.members.first() == Some(&slot) && reader.outranked.is_none();
        matches!(consumer.state, ConsumerState::Subscribed)
            && (!self.settings.single_active_consumer || is_first(self.reader(consumer.reader)))
    }

    pub(crate) fn mark_ready(&mut self, slot: usize, cx: &mut Context) {
        if !cx.consumers.slots[slot].is_in_round_robin && self.is_active(slot, cx) {
            let consumer = &mut cx.consumers.slots[slot];
            consumer.is_in_round_robin = true;
            self.reader_mut(consumer.reader).round_robin.join(slot, consumer.config.priority);
        }
    }

    fn cancel(&mut self, slot: usize, how: Cancel, cx: &mut Context) {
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
        let reader = &mut self.readers[reader_id as usize];
        reader.fetchers.retain(|&other| other != slot);
        if was_subscribed {
            reader.members.retain(|other| *other != slot);
            reader.round_robin.leave(slot);
            let next_active = reader.members.first().copied();
            self.subscribers -= 1;
            self.last_used = cx.now;
            if self.subscribers == 0 && self.settings.auto_delete {
                cx.pending_deletes.push(self.settings.clone());
            }
            self.finish_handover(slot, cx);
            match next_active {
                Some(next_active) => self.mark_ready(next_active, cx),
                None => self.give_back_reservations(reader_id, cx),
            }
        }
        if returning {
            self.returning.push(slot);
        } else {
            self.detach_if_done(slot, cx);
        }
        self.mark_dirty(cx);
    }

    pub(crate) fn detach_if_done(&mut self, slot: usize, cx: &mut Context) {
        let consumer = &cx.consumers.slots[slot];
        if matches!(consumer.state, ConsumerState::Draining) && consumer.in_flight.is_empty() {
            self.detach(slot, cx);
        }
    }

    pub(crate) fn detach(&mut self, slot: usize, cx: &mut Context) {
        self.attached.remove(&slot);
        let reader = self.reader_mut(cx.consumers.remove(slot).reader);
        if reader.role == ReaderRole::Private {
            // The place stays taken while a load for it is under way.
            *reader = Reader { loading: reader.loading, ..Reader::default() };
        }
    }

    /// The queue is being deleted.
    pub(crate) fn cancel_all_consumers(&mut self, cx: &mut Context) {
        for slot in self.attached.drain() {
            let consumer = cx.consumers.remove(slot);
            let mailbox = &consumer.config.mailbox;
            cx.wakers.extend(match consumer.state {
                ConsumerState::Subscribed => mailbox.push(Event::Cancelled(consumer.id)),
                // It may have given back credit that others wait for.
                _ => mailbox.notify(),
            });
        }
    }
}
