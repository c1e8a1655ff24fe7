//! Starting and ending consumers, fetching single messages, and settling deliveries.

use std::sync::Arc;

use super::Client;
use super::consume_options::{ConsumeOptions, StreamOffset, StreamSelection};
use crate::broker::auth::Right;
use crate::broker::meters::Count;
use crate::broker::rpc::queue::OffsetAt;
use crate::broker::topology::QueueAddr;
use crate::filter::Filter;
use crate::shard::{Cancel, ConsumerConfig, StreamOptions, StreamStart};
use crate::types::credit::{Credit, SharedCredit};
use crate::types::delivery::{Fetched, Lease, Outcome};
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::ConsumerId;
use crate::types::message::Amendment;
use crate::types::names;
use crate::types::queue_config::QueueKind;
use crate::types::time::LONGEST;
use crate::types::time::millis;

impl Client {
    /// Starts a consumer. Its messages come as [`Event::Delivery`](super::Event::Delivery).
    ///
    /// The name of a super stream stands for all its partitions.
    pub async fn subscribe(&mut self, queue: &str, options: ConsumeOptions) -> Result<ConsumerId> {
        match self.streams_behind(queue) {
            Some(streams) => Box::pin(self.subscribe_to_all(streams, options)).await,
            None => self.subscribe_to_queue(queue, options).await,
        }
    }

    /// Whether a consumer of this name would read a stream or a super stream.
    pub fn is_stream(&self, name: &str) -> bool {
        self.find_stream(name, None).is_ok() || self.streams_behind(name).is_some()
    }

    pub(super) async fn subscribe_to_queue(&mut self, queue: &str, options: ConsumeOptions) -> Result<ConsumerId> {
        self.flush();
        let (addr, kind) = self.authorize(|_| self.find_source(queue)).await?;
        let stream = match kind {
            QueueKind::Stream => Some(self.stream_options(addr, &options.stream).await?),
            _ => options.stream.refuse_for_queue(queue).map(|()| None)?,
        };
        let is_group = options.stream.group.is_some();
        let config = self.consumer_config(addr, options);
        let description = self.events.as_ref().map(|events| events.describe_consumer(&self.session, queue, &config));
        let subscribed = self.broker.0.shards.get(addr.shard).subscribe((addr.key, queue), config, stream).await;
        let consumer = subscribed?.ok_or_else(|| self.queue_not_found(queue))?;
        if let Some((events, description)) = self.events.as_mut().zip(description) {
            events.consumer_started(consumer, description);
        }
        // Checked again: a revocation that ran just now could not yet see this consumer.
        self.access()
            .require_queue(Right::Read, queue)
            .inspect_err(|_| self.cancel_consumers(&[consumer], Cancel::Release))?;
        if is_group {
            // A new group's position is part of what the caller is told exists.
            self.outbox.mark_changed(addr.shard);
            self.sync().await?;
        }
        Ok(consumer)
    }

    async fn stream_options(&self, addr: QueueAddr, selection: &StreamSelection) -> Result<StreamOptions> {
        let filter = selection.condition().as_deref().map(Filter::parse).transpose();
        let filter = filter.map_err(|problem| Error::invalid(names::FILTER, problem))?;
        let offset_at = async |time| self.broker.0.call(addr, OffsetAt(time)).await.map(StreamStart::Offset);
        let start = match selection.offset {
            None if selection.group.is_some() => StreamStart::First,
            Some(StreamOffset::First) => StreamStart::First,
            Some(StreamOffset::Last) => StreamStart::Last,
            None | Some(StreamOffset::Next) => StreamStart::Next,
            Some(StreamOffset::Offset(offset)) => StreamStart::Offset(offset),
            Some(StreamOffset::Time(time)) => offset_at(time).await?,
            Some(StreamOffset::Age(age)) => {
                offset_at(self.broker.0.environment.clock.date().saturating_sub(age)).await?
            }
        };
        Ok(StreamOptions {
            start,
            group: selection.group.clone(),
            filter: filter.map(Arc::new),
            redelivers: selection.redelivers,
        })
    }

    /// Takes one message, if one is ready.
    pub async fn fetch(&mut self, queue: &str, auto_ack: bool) -> Result<Option<Fetched>> {
        self.flush();
        let addr =
            self.authorize(|_| self.find_plain_queue(queue, "fetching single messages: subscribe to it")).await?;
        let config = self.consumer_config(addr, ConsumeOptions { auto_ack, ..ConsumeOptions::default() });
        let answer = self.broker.0.shards.get(addr.shard).fetch((addr.key, queue), config).await?;
        let mut fetched = answer.ok_or_else(|| self.queue_not_found(queue))?;
        if let Some(Fetched { delivery, .. }) = &mut fetched {
            delivery.redelivered |= self.broker.0.shards.may_have_lost_messages(self.session_epoch);
        }
        if let Some(Fetched { delivery, .. }) = fetched.as_ref().filter(|_| self.is_traced()) {
            self.firehose().copy_delivery(queue, &delivery.message, delivery.redelivered);
        }
        self.counters.add(Count::Delivered, fetched.is_some().into());
        self.counters.report();
        Ok(fetched)
    }

    fn consumer_config(&mut self, addr: QueueAddr, options: ConsumeOptions) -> ConsumerConfig {
        self.consumers.shards.insert(addr.shard);
        ConsumerConfig {
            client: self.id,
            alias: None,
            settles_on_arrival: false,
            seniority: 0,
            mailbox: self.outbox.mailbox.clone(),
            name: options.name.into(),
            prefetch: options.prefetch,
            credit: options.credit,
            auto_ack: options.auto_ack,
            exclusive: options.exclusive,
            priority: options.priority,
            timeout: Some(millis(options.timeout.unwrap_or(self.broker.0.options.consumer_timeout)).min(LONGEST)),
            counts_attempts: options.counts_attempts,
            shared_credit: options.shared_credit.filter(|_| !options.auto_ack),
        }
    }

    fn find_source(&self, queue: &str) -> Result<(QueueAddr, QueueKind)> {
        self.require_session()?;
        self.access().require_queue(Right::Read, queue)?;
        self.vhost.read().queue_for(queue, self.id).map(|queue| (queue.addr, queue.config.kind))
    }

    /// Finds a queue, and fails if it is a stream.
    pub(super) fn find_plain_queue(&self, queue: &str, operation: &'static str) -> Result<QueueAddr> {
        match self.find_source(queue)? {
            (_, QueueKind::Stream) => {
                Err(Error::Unsupported { resource: Resource::in_vhost("stream", queue, self.vhost()), operation })
            }
            (addr, _) => Ok(addr),
        }
    }

    fn queue_not_found(&self, queue: &str) -> Error {
        Error::NotFound(Resource::queue(queue, self.vhost()))
    }

    /// Stages the outcome of a delivery.
    #[inline]
    pub fn settle(&mut self, lease: Lease, outcome: Outcome) {
        self.counters.add(Count::Acked, (outcome == Outcome::Ack).into());
        if let Some(super_streams) = &mut self.consumers.super_streams {
            super_streams.note_settled(lease);
        }
        self.outbox.settle(lease.in_shard(), outcome);
    }

    /// Sets headers on a delivered message, which its next consumers see. Call it before giving the message back.
    pub fn amend(&mut self, lease: Lease, amendments: Vec<Amendment>) -> Result<()> {
        if amendments.iter().map(Amendment::size).sum::<usize>() > Amendment::MAX_BYTES {
            return Err(Error::TooLong { what: "the headers that a consumer sets", limit: Amendment::MAX_BYTES });
        }
        self.flush();
        self.broker.0.shards.get(lease.consumer.shard()).amend(lease.in_shard(), amendments);
        Ok(())
    }

    /// Replaces a running consumer's credit. Deliveries that are on their way still come, and so may a few more than
    /// the credit of a super stream's consumer allows.
    pub fn set_credit(&mut self, consumer: ConsumerId, credit: Credit) {
        self.flush();
        let parts = self.credit_of_parts(consumer, credit);
        for &(consumer, credit) in parts.as_deref().unwrap_or(&[(consumer, credit)]) {
            self.broker.0.shards.get(consumer.shard()).set_credit(consumer, credit);
        }
    }

    /// Ends a consumer, which can still settle what it was given. Some of that may be among the events not yet polled,
    /// and is so after [`Self::catch_up`].
    pub fn unsubscribe(&mut self, consumer: ConsumerId) {
        self.cancel_consumers(&[consumer], Cancel::Drain);
    }

    /// Ends consumers, and requeues all that they were given and have not settled. Ignore their later deliveries.
    pub fn cancel_and_requeue(&mut self, consumers: &[ConsumerId]) {
        self.cancel_consumers(consumers, self.cancel_mode());
    }

    /// For a protocol that answers [`Event::Cancelled`](super::Event::Cancelled) by closing: the messages that this
    /// client holds then use up no attempt.
    pub fn mark_as_closed_by_broker(&mut self) {
        self.is_closed_by_broker = true;
    }

    /// A client that the broker disconnects is not at fault, so its unacknowledged messages use up no attempt.
    pub(super) fn cancel_mode(&self) -> Cancel {
        let is_evicted = self.session.is_evicted() || self.parent.as_ref().is_some_and(|parent| parent.is_evicted());
        if is_evicted || self.is_closed_by_broker { Cancel::Release } else { Cancel::Requeue }
    }

    /// Changes how many messages each of these running consumers may hold. Zero is no limit.
    pub fn set_prefetch(&mut self, consumers: &[ConsumerId], prefetch: u32) {
        self.flush();
        let consumers: Vec<_> =
            consumers.iter().copied().filter(|&id| !self.set_prefetch_of_parts(id, prefetch)).collect();
        for (shard, consumers) in self.consumers.by_shard(&consumers) {
            self.broker.0.shards.get(shard).set_prefetch(consumers, prefetch);
        }
    }

    pub(super) fn cancel_consumers(&mut self, consumers: &[ConsumerId], how: Cancel) {
        self.flush();
        let shared = &self.broker.0;
        for (shard, consumers) in self.consumers.by_shard(consumers) {
            if let Some(events) = &mut self.events {
                consumers.iter().for_each(|&consumer| events.consumer_ended(consumer));
            }
            shared.shards.get(shard).cancel(shared, consumers, how);
        }
        if let Some(super_streams) = &mut self.consumers.super_streams {
            consumers.iter().for_each(|&id| super_streams.note_cancelled(id, how));
        }
        self.consumers.resume_credited(&mut self.outbox, &self.broker.0.shards);
    }

    /// Lets the consumers on `credit` hold `limit` messages between them, or any number if it is zero. `joining` are
    /// consumers that did not have it in their options.
    pub fn share_credit(&mut self, credit: &SharedCredit, limit: u32, joining: &[ConsumerId]) {
        self.flush();
        credit.set_limit(limit as usize);
        self.consumers.add_credit(credit);
        for (shard, joining) in self.consumers.by_shard(joining) {
            self.broker.0.shards.get(shard).share_credit(self.id, credit, joining);
        }
        self.consumers.resume_credited(&mut self.outbox, &self.broker.0.shards);
    }
}
