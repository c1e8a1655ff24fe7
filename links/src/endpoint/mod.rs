//! One end of a link: this broker, or another.

mod dial;
mod here;
mod there;

use std::sync::Arc;
use std::task::{Context, Poll};

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use crossdock_amqp::client::{self, Message};
use crossdock_core::{Binding, Broker, Destination, ErrorKind, ExchangeSpec, QueueSpec, Table, Value};

pub(crate) use self::here::{Here, open_own};
use self::there::There;
use crate::plan::{Address, Target};

/// The user whom brokers let in from their own machine, with a password that everyone knows.
const GUEST: &str = "guest";

/// In milliseconds: ten years.
const LONGEST_CONSUMER_TIMEOUT: i64 = 315_360_000_000;

/// The broker that runs a link.
#[derive(Clone)]
pub(crate) struct Home {
    pub broker: Broker,
    /// The user to whose rights the link is held. An administrator's link has none.
    pub author: Option<String>,
}

impl Home {
    /// `purpose` is what the far end's operators see the connection as.
    pub(crate) async fn connect(&self, address: &Address, purpose: &str) -> Result<Box<dyn End>> {
        let connected = match address {
            Address::Here { vhost, login: None } => Here::open(self, vhost).map(|end| Box::new(end) as _),
            Address::Here { vhost, login: Some(login) } => {
                Here::log_in(self, vhost, login).await.map(|end| Box::new(end) as _)
            }
            Address::There { uri, files } => {
                dial::connect(uri, files, purpose, self.may_be_guest()).await.map(|it| Box::new(There::new(it)) as _)
            }
        };
        connected.with_context(|| format!("cannot connect to {address}"))
    }

    /// That the link runs on the broker's machine does not put its author there.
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
    /// What a link holds or gives back has not failed, however long the destination takes.
    fn arguments_for(&self, is_crossdock: bool) -> Table {
        let mut arguments = self.arguments.clone();
        arguments.entry("x-count-attempts".into()).or_insert(false.into());
        if is_crossdock {
            arguments.entry("x-consumer-timeout".into()).or_insert(Value::Int(LONGEST_CONSUMER_TIMEOUT));
        }
        arguments
    }
}

/// What the destination says of what it was sent.
#[derive(Debug)]
pub(crate) enum Verdict {
    Safe(u64),
    /// A queue is full.
    Full(u64),
    Unroutable(u64),
    /// For something in the message itself, such as its size.
    Refused(u64, anyhow::Error),
    /// It has refused one of the unconfirmed messages, and will say no more about any of them.
    Aborted(anyhow::Error),
}

/// The class of an error that either kind of end has given.
pub(crate) fn kind_of(error: &anyhow::Error) -> Option<ErrorKind> {
    let of_here = error.downcast_ref().map(crossdock_core::Error::kind);
    of_here.or_else(|| error.downcast_ref().map(client::Error::kind))
}

/// `None` if there is no such thing.
fn found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if kind_of(&error) == Some(ErrorKind::NotFound) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Dropping it gives back all that it has received and not acknowledged.
#[async_trait]
pub(crate) trait End: Send {
    fn is_remote(&self) -> bool;

    /// Whether it refuses `x-stream-offset` for a queue that is no stream. Other brokers ignore what they do not know.
    fn tells_streams_apart(&self) -> bool;

    /// How many messages are ready in it, if it exists.
    async fn find_queue(&mut self, name: &str) -> Result<Option<u64>>;

    async fn has_exchange(&mut self, name: &str) -> Result<bool>;

    /// Returns its name.
    async fn declare_queue(&mut self, spec: QueueSpec) -> Result<String>;

    async fn declare_exchange(&mut self, spec: ExchangeSpec) -> Result<()>;

    async fn bind(&mut self, binding: Binding) -> Result<()>;

    async fn unbind(&mut self, binding: Binding) -> Result<()>;

    async fn delete(&mut self, what: Destination) -> Result<()>;

    /// Replaces the running consumer, if there is one. What that holds stays held, and uses no prefetch of the new one.
    async fn subscribe(&mut self, subscription: &Subscription) -> Result<()>;

    /// What is on its way still comes.
    async fn unsubscribe(&mut self) -> Result<()>;

    /// Appends what has arrived, which may be nothing. Each has a tag.
    fn poll_receive(&mut self, cx: &mut Context<'_>, out: &mut Vec<(u64, Message)>) -> Poll<Result<()>>;

    fn acknowledge(&mut self, tags: &[u64]);

    /// Its verdict comes under `number`. An error is about this message alone, which has not been sent.
    fn send(&mut self, message: &Arc<Message>, number: u64, target: &Target) -> Result<()>;

    /// The message will not be sent again, though a full queue has refused it.
    fn forget(&mut self, number: u64);

    /// Appends what has been decided, which may be nothing.
    fn poll_verdicts(&mut self, cx: &mut Context<'_>, out: &mut Vec<Verdict>) -> Poll<Result<()>>;

    /// Whether it should be sent no more for now.
    fn is_held_back(&self) -> bool;

    /// Why its broker has stopped taking messages, if it has.
    fn alarm(&self) -> Option<&str>;

    /// Fails if the connection is gone, which one that is not polled would not notice.
    fn check(&self) -> Result<()>;

    /// Returns once the acknowledgements so far have reached their broker.
    async fn sync(&mut self) -> Result<()>;
}

impl dyn End {
    /// One that exists is taken as it is.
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
