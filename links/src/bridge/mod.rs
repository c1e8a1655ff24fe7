//! Bridges to other MQTT brokers.
//!
//! What goes out waits in a durable `queue`, which is bound to the bridge's `topics` whether it is connected or not.
//! `run` dials the `remote` broker, and a `session` serves that connection: its `outbound` half sends what the queue
//! has, and its `inbound` half publishes what arrives.

mod echoes;
mod exchanges;
mod inbound;
mod outbound;
mod queue;
mod remote;
mod run;
mod session;
mod settings;
mod tls;
mod topics;

pub use crossdock_mqtt::client::{Qos, Version};

pub(crate) use self::queue::{prepare, queue_name, release_others};
pub(crate) use self::run::run;
pub use self::settings::{Address, Bridge, Notifications, Start};
pub use self::tls::{MakeVerifier, Tls};
pub use self::topics::{Direction, Topic};
