//! STOMP 1.0, 1.1 and 1.2 for crossdock, with RabbitMQ's destinations and headers.

mod ack;
mod connection;
mod decode;
mod deliver;
mod destination;
mod durable;
mod encode;
mod fault;
mod frame;
mod heartbeat;
mod host;
mod login;
mod properties;
mod queues;
mod receipts;
mod send;
mod session;
mod subscribe;
mod subscriptions;
mod transaction;
mod unacked;
mod version;

use async_trait::async_trait;
use crossdock_core::{Adapter, Broker, Connection, Dialect};

pub use self::encode::frame_len;

/// The STOMP adapter.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stomp {
    /// For clients whose `host` header is missing, or names the machine.
    pub vhost: String,
    /// This machine's host name.
    pub machine_name: String,
}

impl Default for Stomp {
    fn default() -> Self {
        Self { vhost: "/".into(), machine_name: "localhost".into() }
    }
}

#[async_trait]
impl Adapter for Stomp {
    fn name(&self) -> &'static str {
        "stomp"
    }

    fn dialect(&self) -> Option<&'static dyn Dialect> {
        Some(&properties::StompDialect)
    }

    async fn serve(&self, connection: Connection, broker: Broker) {
        connection::serve(self, connection, broker).await;
    }
}
