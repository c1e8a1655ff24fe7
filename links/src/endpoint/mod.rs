//! The source or the destination of a link: this broker, or a remote one.

mod amqp091;
mod connect;
mod local;

use std::sync::Arc;
use std::task::{Context, Poll};

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use crossdock_amqp::client::{self, Message};
use crossdock_core::{Binding, Broker, Destination, ErrorKind, ExchangeSpec, QueueSpec, Table, Value};

use self::amqp091::Amqp091;
pub(crate) use self::local::{Local, open_internal};
use crate::spec::{Address, Target};

/// The default user, whose password everyone knows. Brokers admit it from loopback only.
const GUEST: &str = "guest";

/// Ten years.
const MAX_CONSUMER_TIMEOUT_MS: i64 = 315_360_000_000;

/// The broker that runs a link, and the user as whom the link acts there.
#[derive(Clone)]
pub(crate) struct LocalBroker {
    pub broker: Broker,
    /// The user whose permissions the link has. An administrator's link has no author.
    pub author: Option<String>,
}

impl LocalBroker {
    /// Opens an endpoint. A remote broker lists the connection under `connection_name`.
    pub(crate) async fn connect(&self, address: &Address, connection_name: &str) -> Result<Box<dyn Endpoint>> {
        let connected = match address {
            Address::Local { vhost, login: None } => Local::open(self, vhost).map(|endpoint| Box::new(endpoint) as _),
            Address::Local { vhost, login: Some(login) } => {
                Local::log_in(self, vhost, login).await.map(|endpoint| Box::new(endpoint) as _)
            }
            Address::Remote { uri, files } => {
                connect::connect(uri, files, connection_name, self.may_be_guest(), self.broker.memory_budget())
                    .await
                    .map(|it| Box::new(Amqp091::new(it)) as _)
            }
        };
        connected.with_context(|| format!("cannot connect to {address}"))
    }

    /// Whether the link may log in as `guest`. A link connects from loopback, but its author may be anywhere.
    fn may_be_guest(&self) -> bool {
        self.author.as_deref().is_none_or(|author| author == GUEST)
    }
}

#[derive(Clone)]
pub(crate) struct Subscription {
    pub queue: String,
    pub tag: String,
    pub prefetch: u16,
    pub arguments: Table,
}

impl Subscription {
    /// The consumer's arguments. A link's redeliveries must not count as attempts, and a slow destination must not
    /// trigger the consumer timeout.
    fn arguments_for(&self, is_crossdock: bool) -> Table {
        let mut arguments = self.arguments.clone();
        arguments.entry("x-count-attempts".into()).or_insert(false.into());
        if is_crossdock {
            arguments.entry("x-consumer-timeout".into()).or_insert(Value::Int(MAX_CONSUMER_TIMEOUT_MS));
        }
        arguments
    }
}

/// The destination's answer for a message, which is identified by its number in the backlog.
#[derive(Debug)]
pub(crate) enum SendResult {
    Confirmed(u64),
    /// Nacked, because a queue is full.
    Full(u64),
    Unroutable(u64),
    /// Refused for something in the message itself, such as its size.
    Refused(u64, anyhow::Error),
    /// The destination has closed the channel over one of the unconfirmed messages, and will confirm none of them.
    Aborted(anyhow::Error),
}

/// The kind of an error from a local or a remote endpoint.
pub(crate) fn kind_of(error: &anyhow::Error) -> Option<ErrorKind> {
    let local_kind = error.downcast_ref().map(crossdock_core::Error::kind);
    local_kind.or_else(|| error.downcast_ref().map(client::Error::kind))
}

/// Turns a "not found" error into `None`.
fn if_found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if kind_of(&error) == Some(ErrorKind::NotFound) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// One connection to a broker. Dropping it requeues every delivery that it has not acknowledged.
#[async_trait]
pub(crate) trait Endpoint: Send {
    fn is_remote(&self) -> bool;

    /// Whether the broker refuses `x-stream-offset` on a queue that is not a stream. Other brokers ignore unknown
    /// arguments.
    fn rejects_offset_on_queues(&self) -> bool;

    /// The number of ready messages in the queue, or `None` if it does not exist.
    async fn find_queue(&mut self, name: &str) -> Result<Option<u64>>;

    async fn has_exchange(&mut self, name: &str) -> Result<bool>;

    /// Returns the queue's name.
    async fn declare_queue(&mut self, spec: QueueSpec) -> Result<String>;

    async fn declare_exchange(&mut self, spec: ExchangeSpec) -> Result<()>;

    async fn bind(&mut self, binding: Binding) -> Result<()>;

    async fn unbind(&mut self, binding: Binding) -> Result<()>;

    async fn delete(&mut self, what: Destination) -> Result<()>;

    /// Starts a consumer, replacing any running one. The old consumer's deliveries stay unacknowledged, and do not
    /// count against the new prefetch.
    async fn subscribe(&mut self, subscription: &Subscription) -> Result<()>;

    /// Cancels the consumer. Deliveries that are already in flight still arrive.
    async fn unsubscribe(&mut self) -> Result<()>;

    /// Appends new deliveries with their tags. It may be ready without any.
    fn poll_receive(&mut self, cx: &mut Context<'_>, out: &mut Vec<(u64, Message)>) -> Poll<Result<()>>;

    /// Whether so many deliveries wait to be received that requests should be put off.
    fn is_backed_up(&self) -> bool {
        false
    }

    fn acknowledge(&mut self, tags: &[u64]);

    /// Publishes a message, whose [`SendResult`] will carry `number`. An error concerns only this message, which was
    /// not sent.
    fn send(&mut self, message: &Arc<Message>, number: u64, target: &Target) -> Result<()>;

    /// Forgets a message that a full queue has refused, and that will not be sent again.
    fn forget(&mut self, number: u64);

    /// Appends new send results. It may be ready without any.
    fn poll_send_results(&mut self, cx: &mut Context<'_>, out: &mut Vec<SendResult>) -> Poll<Result<()>>;

    /// Whether the endpoint applies back-pressure, and should be sent nothing for now.
    fn is_throttled(&self) -> bool;

    /// Why the broker has blocked publishers, if it has.
    fn alarm(&self) -> Option<&str>;

    /// Fails if the connection is lost. An endpoint that is not being polled would not notice otherwise.
    fn check(&self) -> Result<()>;

    /// Returns once all acknowledgements so far have reached the broker.
    async fn sync(&mut self) -> Result<()>;
}

impl dyn Endpoint {
    /// Declares a durable queue unless it exists. Without `arguments`, a missing queue is an error.
    pub(crate) async fn ensure_queue(&mut self, name: &str, arguments: Option<&Table>) -> Result<()> {
        if self.find_queue(name).await?.is_none() {
            let mut spec = QueueSpec::new(name);
            spec.durable = true;
            spec.arguments = arguments.with_context(|| format!("there is no queue '{name}'"))?.clone();
            self.declare_queue(spec).await?;
        }
        Ok(())
    }
}
