//! AMQP 0-9-1 for crossdock, with RabbitMQ's extensions.

mod channel;
pub mod client;
mod close;
mod confirms;
mod connection;
mod consume;
mod content;
mod declare;
mod deliver;
mod fault;
mod frame;
mod handshake;
mod heartbeat;
mod prefetch;
mod properties;
mod publish;
mod session;
mod table;

use async_trait::async_trait;
use crossdock_core::{Adapter, Broker, Connection, Dialect};

/// The AMQP 0-9-1 adapter.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Amqp {
    /// The heartbeat interval in seconds that clients are offered. Their answer holds, and zero is none.
    pub heartbeat: u16,
    /// What clients are told as the cluster's name, until an operator gives it one.
    pub node_name: String,
}

impl Default for Amqp {
    fn default() -> Self {
        Self { heartbeat: 60, node_name: "crossdock".into() }
    }
}

#[async_trait]
impl Adapter for Amqp {
    fn name(&self) -> &'static str {
        "amqp"
    }

    fn dialect(&self) -> Option<&'static dyn Dialect> {
        Some(&properties::AmqpDialect)
    }

    async fn serve(&self, connection: Connection, broker: Broker) {
        connection::serve(self, connection, broker).await;
    }
}
