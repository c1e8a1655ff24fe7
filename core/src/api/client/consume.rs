use std::sync::Arc;

use super::Client;
use crate::broker::auth::Right;
use crate::broker::meters::Count;
use crate::broker::rpc::queue::OffsetAt;
use crate::broker::topology::{Arguments, INTERVAL, QueueAddr, interval};
use crate::filter::Filter;
use crate::shard::{Cancel, ConsumerConfig, StreamOptions, StreamStart};
use crate::types::credit::SharedCredit;
use crate::types::delivery::{Fetched, Lease, Outcome};
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::ConsumerId;
use crate::types::message::{Table, Value};
use crate::types::queue_config::QueueKind;
use crate::types::shard_id::ShardId;
use crate::types::time::{LONGEST, Timestamp};

/// How a consumer wants its messages.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct ConsumeOptions {
    /// What the client calls it, for listings.
    pub name: String,
    /// How many messages it may hold unsettled. Zero is no limit.
    pub prefetch: u32,
    /// Messages are settled as they are sent, and prefetch does not apply.
    pub auto_ack: bool,
    /// It must be the queue's only consumer.
    pub exclusive: bool,
    /// `docs/arguments.md` lists them.
    pub arguments: Table,
    pub shared_credit: Option<SharedCredit>,
}

enum Offset {
    Known(StreamStart),
    Time(Timestamp),
}

impl Client {
    /// Starts a consumer. Its messages come as [`Event::Delivery`](super::Event::Delivery).
    pub async fn subscribe(&mut self, queue: &str, terms: ConsumeOptions) -> Result<ConsumerId> {
        self.flush();
        let (place, kind) = self.find_source(queue)?;
        let arguments = Arguments(&terms.arguments);
        let priority = arguments.get("x-priority", "a whole number", Value::as_int)?.unwrap_or(0);
        let timeout = arguments.number("x-consumer-timeout", 1..=LONGEST)?;
        let counts_attempts =
            !terms.arguments.contains_key("x-count-attempts") || arguments.flag("x-count-attempts")?;
        let stream = match kind {
            QueueKind::Stream => Some(self.stream_options(place, arguments).await?),
            _ => match ["x-stream-offset", "x-group", "x-filter"]
                .iter()
                .find(|&&name| terms.arguments.contains_key(name))
            {
                Some(name) => return Err(Error::invalid(name, format!("it is for streams, and '{queue}' is not one"))),
                None => None,
            },
        };
        let mut config = self.consumer_config(place, terms);
        config.priority = priority;
        config.timeout = timeout.or(config.timeout);
        config.counts_attempts = counts_attempts;
        let subscribed = self.broker.0.shards.get(place.shard).subscribe((place.key, queue), config, stream).await;
        let consumer = subscribed?.ok_or_else(|| self.queue_not_found(queue))?;
        // A permission that was withdrawn just now has not found this consumer.
        self.require_queue(Right::Read, queue).inspect_err(|_| self.cancel_consumers(&[consumer], Cancel::Release))?;
        if kind == QueueKind::Stream {
            // A new group's position is part of what the caller is told exists.
            self.outbox.mark_changed(place.shard);
            self.sync().await?;
        }
        Ok(consumer)
    }

    async fn stream_options(&self, place: QueueAddr, arguments: Arguments<'_>) -> Result<StreamOptions> {
        let group = arguments.get("x-group", "a name of 1 to 255 bytes", |value| {
            value.as_str().filter(|name| (1..=255).contains(&name.len())).map(str::to_owned)
        })?;
        let filter = arguments.get("x-filter", "an SQL condition as text", Value::as_str)?;
        let filter = match (filter, filter_values_condition(arguments)?) {
            (Some(own), Some(values)) => Some(format!("({own}) AND ({values})")),
            (own, values) => own.map(str::to_owned).or(values),
        };
        let filter =
            filter.as_deref().map(Filter::parse).transpose().map_err(|problem| Error::invalid("x-filter", problem))?;
        let now = self.broker.0.environment.clock.date();
        let expected = format!("first, last, next, an offset, a timestamp, or {INTERVAL}");
        let offset = arguments.get("x-stream-offset", &expected, |value| match value {
            Value::Int(offset) => u64::try_from(*offset).ok().map(|offset| Offset::Known(StreamStart::Offset(offset))),
            Value::Timestamp(seconds) => Some(Offset::Time(seconds.saturating_mul(1000))),
            _ => match value.as_str()? {
                "first" => Some(Offset::Known(StreamStart::First)),
                "last" => Some(Offset::Known(StreamStart::Last)),
                "next" => Some(Offset::Known(StreamStart::Next)),
                age => Some(Offset::Time(now.saturating_sub(interval(age)?))),
            },
        })?;
        let start = match offset {
            None if group.is_some() => StreamStart::First,
            None => StreamStart::Next,
            Some(Offset::Known(start)) => start,
            Some(Offset::Time(time)) => StreamStart::Offset(self.broker.0.call(place, OffsetAt(time)).await?),
        };
        Ok(StreamOptions { start, group, filter: filter.map(Arc::new) })
    }

    /// Takes one message, if one is ready.
    pub async fn fetch(&mut self, queue: &str, auto_ack: bool) -> Result<Option<Fetched>> {
        self.flush();
        let place = self.find_plain_queue(queue, "fetching single messages: subscribe to it")?;
        let config = self.consumer_config(place, ConsumeOptions { auto_ack, ..ConsumeOptions::default() });
        let answer = self.broker.0.shards.get(place.shard).fetch((place.key, queue), config).await?;
        let fetched = answer.ok_or_else(|| self.queue_not_found(queue))?;
        if let Some(Fetched { delivery, .. }) = fetched.as_ref().filter(|_| self.is_traced()) {
            self.trace_delivery(queue, &delivery.message, delivery.redelivered);
        }
        self.counters.add(Count::Delivered, fetched.is_some().into());
        self.counters.report();
        Ok(fetched)
    }

    fn consumer_config(&mut self, place: QueueAddr, terms: ConsumeOptions) -> ConsumerConfig {
        self.consumes_from.insert(place.shard);
        ConsumerConfig {
            client: self.id,
            alias: None,
            mailbox: self.outbox.mailbox.clone(),
            name: terms.name.into(),
            prefetch: terms.prefetch,
            auto_ack: terms.auto_ack,
            exclusive: terms.exclusive,
            priority: 0,
            timeout: Some(self.broker.0.options.consumer_timeout.as_millis().min(LONGEST.into()) as u64),
            counts_attempts: true,
            shared_credit: terms.shared_credit.filter(|_| !terms.auto_ack),
        }
    }

    fn find_source(&self, queue: &str) -> Result<(QueueAddr, QueueKind)> {
        self.require_queue(Right::Read, queue)?;
        self.vhost.read().queue_for(queue, self.id).map(|queue| (queue.place, queue.settings.kind))
    }

    /// A queue that is not a stream.
    pub(super) fn find_plain_queue(&self, queue: &str, operation: &'static str) -> Result<QueueAddr> {
        match self.find_source(queue)? {
            (_, QueueKind::Stream) => {
                Err(Error::Unsupported { resource: Resource::in_vhost("stream", queue, self.vhost()), operation })
            }
            (place, _) => Ok(place),
        }
    }

    fn queue_not_found(&self, queue: &str) -> Error {
        Error::NotFound(Resource::queue(queue, self.vhost()))
    }

    /// Stages the outcome of a delivery.
    #[inline]
    pub fn settle(&mut self, lease: Lease, outcome: Outcome) {
        self.counters.add(Count::Acked, (outcome == Outcome::Ack).into());
        self.outbox.settle(lease, outcome);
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

    /// A client that the broker sends away has not failed at the messages that it holds.
    pub(super) fn cancel_mode(&self) -> Cancel {
        let is_evicted = self.session.is_evicted() || self.parent.as_ref().is_some_and(|parent| parent.is_evicted());
        if is_evicted || self.is_closed_by_broker { Cancel::Release } else { Cancel::Requeue }
    }

    /// Changes how many messages each of these running consumers may hold. Zero is no limit.
    pub fn set_prefetch(&mut self, consumers: &[ConsumerId], prefetch: u32) {
        self.flush();
        for shard in self.consumes_from.iter() {
            self.broker.0.shards.get(shard).set_prefetch(of_shard(consumers, shard), prefetch);
        }
    }

    fn cancel_consumers(&mut self, consumers: &[ConsumerId], how: Cancel) {
        self.flush();
        let shared = &self.broker.0;
        for shard in self.consumes_from.iter() {
            shared.shards.get(shard).cancel(shared, of_shard(consumers, shard), how);
        }
        self.resume_credited();
    }

    /// Lets the consumers on `credit` hold `limit` messages between them, or any number if it is zero. `joining` are
    /// consumers that did not have it in their terms.
    pub fn share_credit(&mut self, credit: &SharedCredit, limit: u32, joining: &[ConsumerId]) {
        self.flush();
        credit.set_limit(limit as usize);
        if !self.credits.iter().any(|known| known.is(credit)) {
            self.credits.push(credit.clone());
        }
        for shard in self.consumes_from.iter() {
            self.broker.0.shards.get(shard).share_credit(self.id, credit, of_shard(joining, shard));
        }
        self.resume_credited();
    }
}

/// RabbitMQ's `x-stream-filter`, as an SQL condition.
fn filter_values_condition(arguments: Arguments<'_>) -> Result<Option<String>> {
    const HEADER: &str = "\"x-stream-filter-value\"";
    let quote = |value: &Value| Some(format!("'{}'", value.as_str()?.replace('\'', "''")));
    let values = arguments.get("x-stream-filter", "a text, or a list of texts", |value| match value {
        Value::List(values) => values.iter().map(quote).collect::<Option<Vec<_>>>(),
        one => Some(vec![quote(one)?]),
    })?;
    let Some(values) = values.filter(|values| !values.is_empty()) else { return Ok(None) };
    let or_none =
        if arguments.flag("x-stream-match-unfiltered")? { format!(" OR {HEADER} IS NULL") } else { String::new() };
    Ok(Some(format!("{HEADER} IN ({}){or_none}", values.join(","))))
}

fn of_shard(consumers: &[ConsumerId], shard: ShardId) -> Vec<ConsumerId> {
    consumers.iter().copied().filter(|consumer| consumer.shard() == shard).collect()
}
