//! One end of a link: this broker, or another.

mod here;
mod there;

use std::task::{Context, Poll};

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use crossdock_core::{Binding, Broker, Destination, DialectId, ExchangeSpec, QueueSpec, Table};

pub(crate) use self::here::Here;
use self::there::There;
use crate::parcel::Parcel;
use crate::plan::Address;

/// The broker that runs the links.
#[derive(Clone)]
pub(crate) struct Home {
    pub broker: Broker,
    /// The dialect whose raw properties are those of an AMQP content header.
    pub amqp: DialectId,
}

impl Home {
    /// `purpose` is what the far end's operators see the connection as.
    pub(crate) async fn connect(&self, address: &Address, purpose: &str) -> Result<Box<dyn End>> {
        let connected = match address {
            Address::Here { vhost, login: None } => Here::open(self, vhost).map(|end| Box::new(end) as _),
            Address::Here { vhost, login: Some(login) } => {
                Here::log_in(self, vhost, login).await.map(|end| Box::new(end) as _)
            }
            Address::There { uri, files } => There::connect(uri, files, purpose).await.map(|end| Box::new(end) as _),
        };
        connected.with_context(|| format!("cannot connect to {address}"))
    }
}

pub(crate) struct Subscription {
    pub queue: String,
    pub tag: String,
    pub prefetch: u16,
    pub arguments: Table,
}

/// What the destination says of a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Safe,
    /// A queue is full.
    Refused,
}

/// Dropping it gives back all that it has received and not acknowledged.
#[async_trait]
pub(crate) trait End: Send {
    /// How many messages are ready in it, if it exists.
    async fn find_queue(&mut self, name: &str) -> Result<Option<u64>>;

    async fn has_exchange(&mut self, name: &str) -> Result<bool>;

    /// Returns its name.
    async fn declare_queue(&mut self, spec: QueueSpec) -> Result<String>;

    async fn declare_exchange(&mut self, spec: ExchangeSpec) -> Result<()>;

    async fn bind(&mut self, binding: Binding) -> Result<()>;

    async fn unbind(&mut self, binding: Binding) -> Result<()>;

    async fn delete(&mut self, what: Destination) -> Result<()>;

    async fn subscribe(&mut self, subscription: &Subscription) -> Result<()>;

    /// What is on its way still comes.
    async fn unsubscribe(&mut self) -> Result<()>;

    /// Appends what has arrived, which may be nothing.
    fn poll_receive(&mut self, cx: &mut Context<'_>, out: &mut Vec<Parcel>) -> Poll<Result<()>>;

    /// The oldest `count` of those that were received and are not yet acknowledged.
    async fn acknowledge(&mut self, count: usize) -> Result<()>;

    /// Its verdict comes under `number`. If it is `mandatory`, finding no queue is a failure.
    fn send(&mut self, parcel: &Parcel, number: u64, mandatory: bool) -> Result<()>;

    /// Appends what has been decided, which may be nothing.
    fn poll_verdicts(&mut self, cx: &mut Context<'_>, out: &mut Vec<(u64, Verdict)>) -> Poll<Result<()>>;

    /// Whether it should be sent no more for now.
    fn is_held_back(&self) -> bool;

    /// Fails if the connection is gone, which one that only sends would not notice.
    fn check(&self) -> Result<()>;

    /// Returns once the acknowledgements so far have reached their broker.
    async fn close(&mut self) -> Result<()>;
}

impl dyn End {
    /// One that exists is taken as it is. Returns how many messages are ready in it.
    pub(crate) async fn ensure_queue(&mut self, name: &str, arguments: Option<&Table>) -> Result<u64> {
        if let Some(ready) = self.find_queue(name).await? {
            return Ok(ready);
        }
        let mut spec = QueueSpec::new(name);
        (spec.durable, spec.arguments) =
            (true, arguments.with_context(|| format!("there is no queue '{name}'"))?.clone());
        self.declare_queue(spec).await.map(|_| 0)
    }
}
