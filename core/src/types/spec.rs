//! The queues, exchanges and bindings that users declare.

use serde::{Deserialize, Serialize};

use super::message::Table;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QueueSpec {
    /// The queue's name. If it is empty, the broker generates one.
    pub name: String,
    pub durable: bool,
    /// Only the declaring client may use the queue, and it is deleted when that client disconnects.
    pub exclusive: bool,
    /// The queue is deleted when its last consumer is cancelled.
    pub auto_delete: bool,
    /// The queue's arguments, which `docs/arguments.md` lists.
    pub arguments: Table,
}

impl QueueSpec {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ExchangeSpec {
    pub name: String,
    /// `direct`, `fanout`, `topic`, `headers`, `x-consistent-hash` or `x-delayed-message`.
    pub kind: String,
    pub durable: bool,
    /// The exchange is deleted when the last binding from it is removed.
    pub auto_delete: bool,
    /// Only other exchanges may route to it.
    pub internal: bool,
    pub arguments: Table,
}

impl ExchangeSpec {
    pub fn new(name: impl Into<String>, kind: impl Into<String>) -> Self {
        Self { name: name.into(), kind: kind.into(), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Destination {
    Queue(String),
    Exchange(String),
}

impl Destination {
    pub fn name(&self) -> &str {
        let (Self::Queue(name) | Self::Exchange(name)) = self;
        name
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Binding {
    /// The name of the source exchange.
    pub source: String,
    pub destination: Destination,
    pub key: String,
    pub arguments: Table,
}

/// A queue as a declaration finds it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueueStatus {
    pub name: String,
    pub ready: u64,
    pub consumers: usize,
    /// Whether this declaration made it.
    pub created: bool,
}

/// What must hold for a queue to be deleted.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct DeleteIf {
    pub unused: bool,
    pub empty: bool,
}

/// A queue as an operator has seen it. A request that carries this never destroys more than they were shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    /// Tells the queue from earlier and later ones of the same name.
    pub id: u64,
    /// The most [arrivals](crate::QueueStats::arrivals) that it may have had.
    pub arrivals: u64,
    /// The most messages that the request may delete.
    pub messages: u64,
}

impl Seen {
    /// The queue with this id, whatever it holds.
    pub fn queue(id: u64) -> Self {
        Self { id, arrivals: u64::MAX, messages: u64::MAX }
    }

    pub(crate) fn covers(&self, arrivals: u64, messages: u64) -> bool {
        arrivals <= self.arrivals && messages <= self.messages
    }
}
