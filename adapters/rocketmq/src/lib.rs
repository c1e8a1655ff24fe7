//! RocketMQ's remoting protocol for crossdock. One port is both name server and broker.
//!
//! RocketMQ's queues are the core's partitions. `docs/rocketmq.md` says what is served.

mod admin;
mod auth;
mod codec;
mod connection;
mod consume;
mod dialect;
mod dispatch;
mod fault;
mod handshake;
mod heartbeat;
mod look_up;
mod names;
mod notices;
mod outbound;
mod produce;
mod refused;
mod route;
mod session;

use std::net::SocketAddrV4;
use std::sync::Arc;

use async_trait::async_trait;
use crossdock_core::{Adapter, Broker, Connection, Dialect, Handshake};

use self::admin::broker::Figures;
use self::handshake::RemotingHandshake;
pub use self::names::is_valid_name;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The user that a client without credentials becomes, from any machine. Without one, such a client is `guest`.
    pub anonymous_user: Option<String>,
    /// The `HOST:PORT` that routes name, if not the address that the client has reached.
    pub advertise: Option<String>,
    /// The same for messages' ids, which have room only for an IPv4 address.
    pub advertise_in_ids: Option<SocketAddrV4>,
    /// Both must pass [`is_valid_name`].
    pub broker_name: String,
    pub cluster_name: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            anonymous_user: None,
            advertise: None,
            advertise_in_ids: None,
            broker_name: "crossdock".into(),
            cluster_name: "DefaultCluster".into(),
        }
    }
}

/// The adapter.
pub struct RocketMq(Arc<Listener>);

/// What all connections share.
struct Listener {
    settings: Settings,
    /// The properties that the broker adds to every message that it gives out.
    added_properties: Vec<u8>,
    figures: Figures,
}

impl RocketMq {
    pub fn new(settings: Settings) -> Self {
        let added_properties = outbound::added_properties(&settings);
        Self(Arc::new(Listener { settings, added_properties, figures: Figures::default() }))
    }
}

#[async_trait]
impl Adapter for RocketMq {
    fn name(&self) -> &'static str {
        RemotingHandshake::NAME
    }

    fn dialect(&self) -> Option<&'static dyn Dialect> {
        Some(&dialect::RemotingDialect)
    }

    async fn serve(&self, connection: Connection, broker: Broker) {
        crossdock_core::drive(RemotingHandshake::new(self.0.clone()), connection, broker).await;
    }
}
