//! The routing and queueing core of the crossdock message broker. It knows no protocol.
//!
//! Start a [`Broker`], and open a [`Client`] for each connection. An [`Adapter`] translates between a protocol and
//! that client. `docs/rust-api.md` says which items are stable.

mod adapter;
mod api;
mod broker;
mod engine;
mod filter;
#[cfg(fuzzing)]
pub mod fuzz;
mod route;
mod shard;
#[cfg(test)]
mod simulation;
mod store;
mod types;

pub use self::adapter::driver::{HANDSHAKE_TIMEOUT, drive};
pub use self::adapter::heartbeat::{Heartbeat, HeartbeatEvent};
pub use self::adapter::io::{Input, Output, Socket};
pub use self::adapter::protocol::{End, Handshake, Protocol, Step};
pub use self::adapter::replies::ReplyQueue;
pub use self::adapter::stall::StallWatch;
pub use self::adapter::{Adapter, Connection, connection_span};
pub use self::api::client::Client;
pub use self::api::client::authorize::Rights;
pub use self::api::client::channel::Channel;
pub use self::api::client::consume_options::{ConsumeOptions, StreamOffset, StreamSelection};
pub use self::api::client::import::{Copied, Import};
pub use self::api::client::publish::Routed;
pub use self::api::client::receipt::{Arrival, Fate};
pub use self::api::client::retain::RetainedMessages;
pub use self::api::client::rows::StoredState;
pub use self::api::client::transaction::{Committed, Transaction};
pub use self::api::client::will::{Will, Wills};
#[doc(hidden)]
pub use self::api::{admin, check, inspect};
pub use self::api::{streams, topics};
pub use self::broker::Broker;
pub use self::broker::audit::AuditLog;
pub use self::broker::auth::{Credentials, Identity};
#[doc(hidden)]
pub use self::broker::cluster;
#[doc(hidden)]
pub use self::broker::meters::Collector;
pub use self::broker::mqtt::retained::Retained;
pub use self::broker::mqtt::{FILTER_ARGUMENT as MQTT_FILTER_ARGUMENT, swap_separators};
pub use self::broker::sessions::ClientInfo;
pub use self::broker::sessions::channel::ChannelState;
pub use self::types::budget::{Charge, LARGE_MESSAGE, MemoryBudget, MemoryUse};
pub use self::types::credit::{Credit, SharedCredit};
pub use self::types::delivery::{Delivery, Event, Fetched, Lease, Outcome};
pub use self::types::error::{Error, ErrorKind, Resource, Result};
#[doc(hidden)]
pub use self::types::flow::{DeliveryLimits, FlowConfig, FlowStats, HeldBy, Rate, TenantReport};
pub use self::types::ids::ConsumerId;
pub use self::types::import::ImportedMessage;
pub use self::types::intake::Intake;
pub use self::types::login;
pub use self::types::message::amendment::Amendment;
pub use self::types::message::annotations::Annotations;
pub use self::types::message::dialect::{Dialect, DialectId};
pub use self::types::message::properties::Properties;
pub use self::types::message::record::{Draft, Message, Parts};
pub use self::types::message::value::{Table, Value};
pub use self::types::options::{EventOptions, Options};
pub use self::types::peer::{Peer, Transport};
pub use self::types::seq_map::SeqMap;
#[doc(hidden)]
pub use self::types::shard_id::MAX_SHARDS;
pub use self::types::share::Portion;
pub use self::types::spec::{Binding, DeleteIf, Destination, ExchangeSpec, QueueSpec, QueueStatus, Seen};
#[doc(hidden)]
pub use self::types::stats::{ConsumerStats, Counters, Holder, QueueStats};
