//! One worker's AMQP connection to a vhost of the source. Its calls block.

use std::future::poll_fn;
use std::time::Duration;

use amq_protocol::protocol::{AMQPClass, basic, queue};
use amq_protocol::types::{ShortString, is_sendable_short_string};
use amq_protocol::uri::{AMQPUri, AMQPUserInfo};
use anyhow::{Context, Result, bail, ensure};
use crossdock_amqp::client::{Channel, Connection, Event, Message, Property, field_table};
use crossdock_core::{ErrorKind, ImportedMessage, MemoryBudget, Table, Value};

use super::source::{CONNECTION_NAME, Source};
use crate::address::{ANSWER_TIMEOUT, within};

/// The connection keeps a quarter of it at most, and 8 MiB unless it waits for an answer.
const MEMORY_BUDGET: usize = 2 << 30;

pub(super) struct Amqp<'a> {
    source: &'a Source,
    connection: Connection,
    /// Numbers the consumers. There is one at a time.
    consumers: u64,
}

fn short(name: &str) -> Result<ShortString> {
    ensure!(is_sendable_short_string(name), "AMQP cannot carry its name");
    Ok(name.into())
}

impl<'a> Amqp<'a> {
    pub(super) fn open(source: &'a Source, vhost: &str) -> Result<Self> {
        let (username, password) = source.login.clone();
        let mut uri = AMQPUri { vhost: vhost.to_owned(), ..AMQPUri::default() };
        uri.authority.userinfo = AMQPUserInfo { username, password };
        let opening = async {
            let transport = source.amqp.connect(&source.tls).await.context("check --from-amqp")?;
            let budget = MemoryBudget::new(MEMORY_BUDGET);
            let opened = within(ANSWER_TIMEOUT, Connection::open(transport, &uri, CONNECTION_NAME, &budget)).await;
            opened.with_context(|| format!("cannot enter the vhost at {}", source.amqp))
        };
        let connection = source.runtime.block_on(opening)?;
        let property = |name| connection.server_properties().get(name).and_then(Value::as_str);
        // With the port of another broker, it would empty that one's queues.
        let is_same = property("cluster_name").is_none_or(|name| name == source.cluster_name())
            && (source.is_crossdock || property("product") != Some("crossdock"));
        ensure!(is_same, "{} belongs to another broker than --from: check --from-amqp", source.amqp);
        Ok(Self { source, connection, consumers: 0 })
    }

    fn call(&mut self, method: AMQPClass) -> Result<AMQPClass> {
        self.source.runtime.block_on(within(ANSWER_TIMEOUT, self.connection.call(Channel::Messages, method)))
    }

    /// The exact number of messages that are ready, or `None` if the queue is gone. All earlier acks have arrived then.
    pub(super) fn depth(&mut self, queue: &str) -> Result<Option<u64>> {
        let declare = queue::Declare { queue: short(queue)?, passive: true, ..Default::default() };
        match self.call(AMQPClass::Queue(queue::AMQPMethod::Declare(declare))) {
            Ok(AMQPClass::Queue(queue::AMQPMethod::DeclareOk(answer))) => Ok(Some(answer.message_count.into())),
            Ok(_) => bail!("the source has answered out of turn"),
            Err(error) if is_gone(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(super) fn consume(&mut self, queue: &str, prefetch: u16, arguments: Table) -> Result<()> {
        self.consumers += 1;
        let (queue, arguments) = (short(queue)?, field_table(arguments));
        let consume = basic::Consume { queue, consumer_tag: self.tag(), arguments, ..Default::default() };
        self.call(AMQPClass::Basic(basic::AMQPMethod::Qos(basic::Qos { prefetch_count: prefetch, global: false })))?;
        self.call(AMQPClass::Basic(basic::AMQPMethod::Consume(consume))).map(drop)
    }

    fn tag(&self) -> ShortString {
        format!("crossdock-migrate-{}", self.consumers).into()
    }

    /// What was delivered before it can still be received.
    pub(super) fn cancel(&mut self) -> Result<()> {
        let cancel = basic::Cancel { consumer_tag: self.tag(), nowait: false };
        self.call(AMQPClass::Basic(basic::AMQPMethod::Cancel(cancel))).map(drop)
    }

    pub(super) fn get(&mut self, queue: &str) -> Result<Option<(u64, Message)>> {
        match self.call(AMQPClass::Basic(basic::AMQPMethod::Get(basic::Get { queue: short(queue)?, no_ack: false })))? {
            AMQPClass::Basic(basic::AMQPMethod::GetOk(_)) => {
                self.receive(ANSWER_TIMEOUT)?.context("the source has not sent the message").map(Some)
            }
            _ => Ok(None),
        }
    }

    /// A delivery and its tag, or `None` if there is none within `patience`.
    pub(super) fn receive(&mut self, patience: Duration) -> Result<Option<(u64, Message)>> {
        loop {
            let event = async { tokio::time::timeout(patience, poll_fn(|cx| self.connection.poll_event(cx))).await };
            match self.source.runtime.block_on(event).ok().transpose()? {
                None => return Ok(None),
                Some(Event::Delivery(tag, message)) => return Ok(Some((tag, message))),
                Some(Event::Cancelled) => bail!("the source has cancelled the consumer"),
                Some(Event::ChannelClosed(error)) => return Err(error.into()),
                Some(Event::Blocked(_) | Event::Confirm(..)) => {}
            }
        }
    }

    /// With `and_earlier`, it covers all lower tags.
    pub(super) fn acknowledge(&mut self, tag: u64, and_earlier: bool) {
        self.connection.acknowledge(tag, and_earlier);
    }
}

/// RabbitMQ also answers 404 for a queue whose node is down, which still has its messages.
fn is_gone(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<crossdock_amqp::client::Error>();
    error.is_some_and(|error| error.kind() == ErrorKind::NotFound && error.to_string().contains("no queue"))
}

/// Takes out a header that the source has added on delivery, and returns its value.
pub(super) fn take_header(message: &mut Message, name: &str) -> Option<Value> {
    let value = message.header(name)?;
    message.set_header(name, None);
    if message.property(Property::Headers) == Some(&[]) {
        message.set_property(Property::Headers, None);
    }
    Some(value)
}

pub(super) fn to_imported(id: u64, message: &Message) -> Result<ImportedMessage<'_>> {
    let extra_keys = match message.header("CC") {
        Some(Value::List(keys)) => keys.iter().filter_map(Value::as_str).map(str::to_owned).collect(),
        _ => Vec::new(),
    };
    Ok(ImportedMessage { id, draft: message.to_draft().context("crossdock cannot take a message")?, extra_keys })
}
