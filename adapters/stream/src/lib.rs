//! RabbitMQ's stream protocol for crossdock.

mod chunk;
pub mod client;
mod close;
mod codec;
mod connection;
mod deliver;
mod dispatch;
mod fault;
mod handshake;
mod metadata;
mod publish;
mod single_active;
mod streams;
mod subscribe;

use std::net::SocketAddr;

use async_trait::async_trait;
use crossdock_amqp10_format::{Amqp10Dialect, STREAM_ENTRY};
use crossdock_core::streams::Endpoint;
use crossdock_core::{Adapter, Broker, Connection, Dialect, Handshake};

use self::handshake::StreamHandshake;

/// The adapter for RabbitMQ's stream protocol.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stream {
    /// The heartbeat interval in seconds that clients are offered. The client's answer is used, and zero is none.
    pub heartbeat: u16,
    pub node_name: String,
    /// What clients are told that the broker is.
    pub product: String,
    /// Where clients are told to find this node, without TLS and with it.
    pub advertise: Option<Endpoint>,
    pub advertise_tls: Option<Endpoint>,
}

impl Default for Stream {
    fn default() -> Self {
        Self {
            heartbeat: 60,
            node_name: "crossdock".into(),
            product: "crossdock".into(),
            advertise: None,
            advertise_tls: None,
        }
    }
}

impl Stream {
    fn advertised(&self, is_secure: bool) -> Option<Endpoint> {
        if is_secure { &self.advertise_tls } else { &self.advertise }.clone()
    }
}

#[async_trait]
impl Adapter for Stream {
    fn name(&self) -> &'static str {
        StreamHandshake::NAME
    }

    fn dialect(&self) -> Option<&'static dyn Dialect> {
        Some(&Amqp10Dialect(STREAM_ENTRY))
    }

    fn listening(&self, address: SocketAddr, is_secure: bool, broker: &Broker) {
        let host = if address.ip().is_unspecified() { String::new() } else { address.ip().to_string() };
        let endpoint = self.advertised(is_secure).unwrap_or(Endpoint { host, port: address.port() });
        broker.advertise(metadata::endpoint_name(is_secure), endpoint);
    }

    async fn serve(&self, connection: Connection, broker: Broker) {
        crossdock_core::drive(StreamHandshake::new(self), connection, broker).await;
    }
}
