//! The routing and queueing core of the crossdock message broker. It knows no protocol.
//!
//! Start a [`Broker`], and open a [`Client`] for each connection. An [`Adapter`] translates between a protocol and
//! that client.

mod access;
mod adapter;
pub mod admin;
mod audit;
mod broker;
mod call;
pub mod check;
mod client;
#[doc(hidden)]
pub mod cluster;
mod codec;
mod duty;
mod engine;
mod error;
mod filter;
mod forward;
#[cfg(fuzzing)]
pub mod fuzz;
mod housekeeping;
mod incident_log;
pub mod inspect;
mod kept;
mod ledger;
mod message;
mod meters;
mod options;
mod route;
mod shard;
mod shards;
#[cfg(test)]
mod simulation;
mod stats;
mod store;
mod time;
pub mod topics;
mod topology;
mod wire;

pub use self::access::Identity;
pub use self::adapter::{Adapter, Connection, Peer, Transport};
pub use self::audit::AuditLog;
pub use self::broker::Broker;
pub use self::client::{
    Channel, ChannelState, Client, ClientInfo, Committed, ConsumeOptions, ConsumerId, Delivery, Event, Fetched, Lease,
    Outcome, Routed, SharedCredit, Transaction, Will,
};
pub use self::error::{Error, ErrorKind, Resource, Result};
pub use self::kept::retained::Retained;
pub use self::ledger::SeqMap;
pub use self::message::{Annotations, Dialect, DialectId, Draft, Message, Parts, Properties, Table, Value};
pub use self::meters::Collector;
pub use self::options::Options;
pub use self::stats::{ConsumerStats, Counters, QueueStats};
pub use self::topology::{Binding, DeleteIf, Destination, ExchangeSpec, QueueSpec, QueueStatus};
pub use self::wire::{Input, Output};
