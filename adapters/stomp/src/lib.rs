//! STOMP 1.0, 1.1 and 1.2 for crossdock, with RabbitMQ's destinations and headers.

mod ack;
mod close;
mod codec;
mod connection;
mod declare;
mod deliver;
mod destination;
mod dialect;
mod dispatch;
mod durable;
mod events;
mod fault;
mod handshake;
mod host;
mod publish;
mod replies;
mod subscribe;
mod subscriptions;
mod transaction;

use async_trait::async_trait;
use crossdock_core::{Adapter, Broker, Connection, Dialect, Handshake};

pub use self::codec::encode::frame_len;
use self::handshake::StompHandshake;

/// The STOMP adapter.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stomp {
    /// The vhost of clients whose `host` header is missing, or names the machine.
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
        StompHandshake::NAME
    }

    fn dialect(&self) -> Option<&'static dyn Dialect> {
        Some(&dialect::StompDialect)
    }

    async fn serve(&self, connection: Connection, broker: Broker) {
        crossdock_core::drive(StompHandshake::new(self), connection, broker).await;
    }
}
