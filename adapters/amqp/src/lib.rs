//! AMQP 0-9-1 for crossdock, with RabbitMQ's extensions.

mod ack;
mod channel;
pub mod client;
mod close;
mod codec;
mod confirms;
mod connection;
mod declare;
mod deliver;
mod dialect;
mod dispatch;
mod fault;
mod handshake;
mod partial;
mod prefetch;
mod publish;
mod sasl;
mod subscribe;
mod transaction;

use async_trait::async_trait;
use crossdock_core::{Adapter, Broker, Connection, Dialect, Handshake};

use self::handshake::AmqpHandshake;

/// The AMQP 0-9-1 adapter.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Amqp {
    /// The heartbeat interval in seconds that clients are offered. The client's answer is used, and zero is none.
    pub heartbeat: u16,
    /// What clients are told as the cluster's name, until an operator gives it one.
    pub node_name: String,
    /// What clients are told that the broker is.
    pub product: String,
    /// The highest channel number that clients are offered. Zero, or more than 2,047, counts as that.
    pub channel_max: u16,
    /// The largest frame that clients are offered, in bytes, from 4 KiB. Zero, or more than 16 MiB, counts as that.
    pub frame_max: u32,
}

impl Default for Amqp {
    fn default() -> Self {
        Self {
            heartbeat: 60,
            node_name: "crossdock".into(),
            product: "crossdock".into(),
            channel_max: handshake::CHANNEL_MAX,
            frame_max: codec::frame::FRAME_MAX,
        }
    }
}

#[async_trait]
impl Adapter for Amqp {
    fn name(&self) -> &'static str {
        AmqpHandshake::NAME
    }

    fn dialect(&self) -> Option<&'static dyn Dialect> {
        Some(&dialect::AmqpDialect)
    }

    async fn serve(&self, connection: Connection, broker: Broker) {
        crossdock_core::drive(AmqpHandshake::new(self), connection, broker).await;
    }
}
