//! AMQP 1.0 for crossdock, with RabbitMQ's addresses, filters and management links, and with local transactions.

mod ack;
mod address;
mod attach;
mod blocked;
mod close;
mod codec;
mod confirms;
mod connection;
mod deliver;
mod dispatch;
mod fault;
mod filters;
mod handshake;
mod link;
mod management;
mod publish;
mod session;
mod source;
mod target;
mod transaction;

use async_trait::async_trait;
use crossdock_amqp10_format::{AMQP10, Amqp10Dialect};
use crossdock_core::{Adapter, Broker, Connection, Dialect, Handshake};

use self::handshake::Amqp10Handshake;

/// The AMQP 1.0 adapter.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Amqp10 {
    /// After how many silent seconds a connection is closed. Zero is never.
    pub heartbeat: u16,
    pub node_name: String,
    /// What clients are told that the broker is.
    pub product: String,
}

impl Default for Amqp10 {
    fn default() -> Self {
        Self { heartbeat: 60, node_name: "crossdock".into(), product: "crossdock".into() }
    }
}

impl Amqp10 {
    /// Whether a client that begins with these bytes asks for AMQP 1.0. `None` while they are too few to tell.
    pub fn is_asked_for(first: &[u8]) -> Option<bool> {
        let is_start_of = |header: &[u8; 8]| header.starts_with(&first[..first.len().min(header.len())]);
        let fits = is_start_of(handshake::SASL_HEADER) || is_start_of(handshake::AMQP_HEADER);
        (!fits || first.len() >= 8).then_some(fits)
    }
}

#[async_trait]
impl Adapter for Amqp10 {
    fn name(&self) -> &'static str {
        Amqp10Handshake::NAME
    }

    fn dialect(&self) -> Option<&'static dyn Dialect> {
        Some(&Amqp10Dialect(AMQP10))
    }

    async fn serve(&self, connection: Connection, broker: Broker) {
        crossdock_core::drive(Amqp10Handshake::new(self), connection, broker).await;
    }
}
