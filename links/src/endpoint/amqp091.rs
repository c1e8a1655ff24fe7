//! An endpoint in a remote broker, reached over AMQP 0-9-1.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use amq_protocol::protocol::{AMQPClass, basic, exchange, queue};
use amq_protocol::types::{ShortString, is_sendable_short_string};
use anyhow::{Result, anyhow, bail, ensure};
use async_trait::async_trait;
use crossdock_amqp::client::{Channel, Confirm, Connection, Error, Event, Message, field_table};
use crossdock_core::{Binding, Destination, ErrorKind, ExchangeSpec, QueueSpec, Value};

use super::{Endpoint, SendResult, Subscription, if_found};
use crate::spec::Target;

const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// How many events are handled before other tasks get a turn.
const MAX_EVENTS_PER_POLL: usize = 256;
const MAX_BYTES_PER_POLL: usize = 1 << 20;

pub(super) struct Amqp091 {
    connection: Connection,
    is_crossdock: bool,
    /// The tag of the running consumer.
    tag: Option<ShortString>,
    replacements: u64,
    /// The tags of unacknowledged deliveries.
    unacked: BTreeSet<u64>,
    alarm: Option<String>,
}

impl Amqp091 {
    pub(super) fn new(connection: Connection) -> Self {
        let is_crossdock = server_property(&connection, "product") == "crossdock";
        Self { connection, is_crossdock, tag: None, replacements: 0, unacked: BTreeSet::new(), alarm: None }
    }

    async fn call(&mut self, channel: Channel, method: AMQPClass) -> Result<AMQPClass> {
        let answer = tokio::time::timeout(CALL_TIMEOUT, self.connection.call(channel, method)).await;
        Ok(answer.map_err(|_| anyhow!("the far end did not answer"))??)
    }

    async fn call_basic(&mut self, method: basic::AMQPMethod) -> Result<()> {
        self.call(Channel::Messages, AMQPClass::Basic(method)).await.map(drop)
    }

    async fn call_exchange(&mut self, method: exchange::AMQPMethod) -> Result<()> {
        self.call(Channel::Declarations, AMQPClass::Exchange(method)).await.map(drop)
    }

    async fn call_queue(&mut self, method: queue::AMQPMethod) -> Result<AMQPClass> {
        self.call(Channel::Declarations, AMQPClass::Queue(method)).await
    }

    async fn declare(&mut self, declare: queue::Declare) -> Result<queue::DeclareOk> {
        match self.call_queue(queue::AMQPMethod::Declare(declare)).await? {
            AMQPClass::Queue(queue::AMQPMethod::DeclareOk(answer)) => Ok(answer),
            _ => bail!("the far end has answered out of turn"),
        }
    }

    async fn cancel(&mut self, tag: Option<ShortString>) -> Result<()> {
        let Some(consumer_tag) = tag else { return Ok(()) };
        self.call_basic(basic::AMQPMethod::Cancel(basic::Cancel { consumer_tag, nowait: false })).await
    }
}

fn server_property<'a>(connection: &'a Connection, name: &str) -> &'a str {
    connection.server_properties().get(name).and_then(Value::as_str).unwrap_or_default()
}

fn short_string(name: &str) -> Result<ShortString> {
    ensure!(is_sendable_short_string(name), "AMQP cannot carry the name {name:?}");
    Ok(name.into())
}

#[async_trait]
impl Endpoint for Amqp091 {
    fn is_remote(&self) -> bool {
        true
    }

    fn rejects_offset_on_queues(&self) -> bool {
        let version: Vec<u32> =
            server_property(&self.connection, "version").split('.').map_while(|part| part.parse().ok()).collect();
        self.is_crossdock
            || (server_property(&self.connection, "product").contains("RabbitMQ") && version >= vec![3, 9])
    }

    async fn find_queue(&mut self, name: &str) -> Result<Option<u64>> {
        let declare = queue::Declare { queue: short_string(name)?, passive: true, ..Default::default() };
        Ok(if_found(self.declare(declare).await)?.map(|answer| answer.message_count.into()))
    }

    async fn has_exchange(&mut self, name: &str) -> Result<bool> {
        let declare = exchange::Declare {
            exchange: short_string(name)?,
            kind: "direct".into(),
            passive: true,
            ..Default::default()
        };
        Ok(if_found(self.call_exchange(exchange::AMQPMethod::Declare(declare)).await)?.is_some())
    }

    async fn declare_queue(&mut self, spec: QueueSpec) -> Result<String> {
        let QueueSpec { name, durable, exclusive, auto_delete, arguments, .. } = spec;
        let queue = short_string(&name)?;
        let arguments = field_table(arguments);
        let declare = queue::Declare { queue, durable, exclusive, auto_delete, arguments, ..Default::default() };
        Ok(self.declare(declare).await?.queue.into())
    }

    async fn declare_exchange(&mut self, spec: ExchangeSpec) -> Result<()> {
        let ExchangeSpec { name, kind, durable, auto_delete, internal, arguments, .. } = spec;
        let exchange = short_string(&name)?;
        let kind = short_string(&kind)?;
        let arguments = field_table(arguments);
        let declare =
            exchange::Declare { exchange, kind, durable, auto_delete, internal, arguments, ..Default::default() };
        self.call_exchange(exchange::AMQPMethod::Declare(declare)).await
    }

    async fn bind(&mut self, Binding { source, destination, key, arguments }: Binding) -> Result<()> {
        let source = short_string(&source)?;
        let routing_key = short_string(&key)?;
        let arguments = field_table(arguments);
        match destination {
            Destination::Queue(name) => {
                let bind = queue::Bind {
                    queue: short_string(&name)?,
                    exchange: source,
                    routing_key,
                    nowait: false,
                    arguments,
                };
                self.call_queue(queue::AMQPMethod::Bind(bind)).await.map(drop)
            }
            Destination::Exchange(name) => {
                let bind =
                    exchange::Bind { destination: short_string(&name)?, source, routing_key, nowait: false, arguments };
                self.call_exchange(exchange::AMQPMethod::Bind(bind)).await
            }
        }
    }

    async fn unbind(&mut self, Binding { source, destination, key, arguments }: Binding) -> Result<()> {
        let source = short_string(&source)?;
        let routing_key = short_string(&key)?;
        let arguments = field_table(arguments);
        match destination {
            Destination::Queue(name) => {
                let unbind = queue::Unbind { queue: short_string(&name)?, exchange: source, routing_key, arguments };
                self.call_queue(queue::AMQPMethod::Unbind(unbind)).await.map(drop)
            }
            Destination::Exchange(name) => {
                let destination = short_string(&name)?;
                let unbind = exchange::Unbind { destination, source, routing_key, nowait: false, arguments };
                self.call_exchange(exchange::AMQPMethod::Unbind(unbind)).await
            }
        }
    }

    async fn delete(&mut self, what: Destination) -> Result<()> {
        match what {
            Destination::Queue(name) => {
                let delete = queue::Delete { queue: short_string(&name)?, ..Default::default() };
                self.call_queue(queue::AMQPMethod::Delete(delete)).await.map(drop)
            }
            Destination::Exchange(name) => {
                let delete = exchange::Delete { exchange: short_string(&name)?, ..Default::default() };
                self.call_exchange(exchange::AMQPMethod::Delete(delete)).await
            }
        }
    }

    async fn subscribe(&mut self, subscription: &Subscription) -> Result<()> {
        let Subscription { queue, tag, prefetch, .. } = subscription;
        self.replacements += u64::from(self.tag.is_some());
        let tag = match self.replacements {
            0 => tag.clone(),
            count => format!("{} ({count})", &tag[..tag.floor_char_boundary(200)]),
        };
        let consume = basic::Consume {
            queue: short_string(queue)?,
            consumer_tag: ShortString::truncated(tag.replace('\0', "")),
            arguments: field_table(subscription.arguments_for(self.is_crossdock)),
            ..Default::default()
        };
        let tag = consume.consumer_tag.clone();
        self.call_basic(basic::AMQPMethod::Qos(basic::Qos { prefetch_count: *prefetch, global: false })).await?;
        self.call_basic(basic::AMQPMethod::Consume(consume)).await?;
        // Cancel the old consumer last, or an auto-delete queue would be deleted.
        let old = self.tag.replace(tag);
        self.cancel(old).await
    }

    async fn unsubscribe(&mut self) -> Result<()> {
        let tag = self.tag.take();
        self.cancel(tag).await
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>, out: &mut Vec<(u64, Message)>) -> Poll<Result<()>> {
        let mut bytes = 0;
        for count in 0..MAX_EVENTS_PER_POLL {
            if bytes >= MAX_BYTES_PER_POLL {
                break;
            }
            match self.connection.poll_event(cx)? {
                Poll::Pending if count == 0 => return Poll::Pending,
                Poll::Pending => break,
                Poll::Ready(Event::Delivery(tag, message)) => {
                    self.unacked.insert(tag);
                    bytes += message.size();
                    out.push((tag, message));
                }
                Poll::Ready(Event::Cancelled) => {
                    return Poll::Ready(Err(anyhow!("the far end has cancelled the consumer")));
                }
                Poll::Ready(Event::ChannelClosed(error)) => return Poll::Ready(Err(error.into())),
                Poll::Ready(Event::Confirm(..) | Event::Blocked(_)) => {}
            }
        }
        Poll::Ready(Ok(()))
    }

    fn is_backed_up(&self) -> bool {
        self.connection.is_backed_up()
    }

    fn acknowledge(&mut self, tags: &[u64]) {
        for tag in tags {
            self.unacked.remove(tag);
        }
        // One multiple ack covers every tag below the oldest that is still unacknowledged.
        let oldest = self.unacked.first().copied().unwrap_or(u64::MAX);
        if let Some(&last) = tags.iter().filter(|&&tag| tag < oldest).max() {
            self.connection.acknowledge(last, true);
        }
        for &tag in tags.iter().filter(|&&tag| tag > oldest) {
            self.connection.acknowledge(tag, false);
        }
    }

    fn send(&mut self, message: &Arc<Message>, number: u64, target: &Target) -> Result<()> {
        if target.is_queue() && message.header("CC").is_some() {
            // The default exchange would put copies into the queues that it names.
            let mut single = Message::clone(message);
            single.set_header("CC", None);
            return Ok(self.connection.publish(&Arc::new(single), true, number)?);
        }
        // RabbitMQ's delayed exchange returns every delayed message as unroutable, so those are not sent as mandatory.
        let may_be_delayed = !self.is_crossdock && !target.is_queue() && is_delayed(message);
        Ok(self.connection.publish(message, !may_be_delayed, number)?)
    }

    fn forget(&mut self, _number: u64) {}

    fn poll_send_results(&mut self, cx: &mut Context<'_>, out: &mut Vec<SendResult>) -> Poll<Result<()>> {
        for count in 0..MAX_EVENTS_PER_POLL {
            let event = match self.connection.poll_event(cx) {
                Poll::Pending if count == 0 => return Poll::Pending,
                Poll::Pending => break,
                Poll::Ready(Ok(event)) => event,
                Poll::Ready(Err(error)) => {
                    // For some messages, a broker closes the whole connection and not only the channel.
                    if matches!(error, Error::Refused { .. }) && error.kind() != ErrorKind::Unavailable {
                        out.push(SendResult::Aborted(error.clone().into()));
                    }
                    return Poll::Ready(Err(error.into()));
                }
            };
            match event {
                Event::Confirm(number, Confirm::Ack) => out.push(SendResult::Confirmed(number)),
                Event::Confirm(number, Confirm::Nack) => out.push(SendResult::Full(number)),
                Event::Confirm(number, Confirm::Returned) => out.push(SendResult::Unroutable(number)),
                Event::ChannelClosed(error) => out.push(SendResult::Aborted(error.into())),
                Event::Blocked(alarm) => self.alarm = alarm,
                Event::Delivery(..) | Event::Cancelled => {}
            }
        }
        Poll::Ready(Ok(()))
    }

    fn is_throttled(&self) -> bool {
        self.alarm.is_some()
    }

    fn alarm(&self) -> Option<&str> {
        self.alarm.as_deref()
    }

    fn check(&self) -> Result<()> {
        ensure!(self.connection.is_open(), "the connection is lost");
        Ok(())
    }

    /// A channel handles its methods in order, so the reply to any method shows that earlier acks have arrived.
    async fn sync(&mut self) -> Result<()> {
        self.call_basic(basic::AMQPMethod::Qos(basic::Qos { prefetch_count: 1, global: false })).await
    }
}

fn is_delayed(message: &Message) -> bool {
    let millis = message.header("x-delay").and_then(|delay| delay.to_text()?.parse::<f64>().ok());
    millis.is_some_and(|millis| millis > 0.0)
}
