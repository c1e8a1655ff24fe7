//! RocketMQ's remoting protocol for crossdock. One port is both name server and broker.
//!
//! RocketMQ's queues are the core's partitions. `docs/rocketmq.md` says what is served.

mod acl;
mod admin;
mod auth;
mod codec;
mod connection;
mod consume;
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
use crossdock_rocketmq_format::dialect;

pub use self::acl::Acl;
use self::admin::broker::Figures;
use self::handshake::RemotingHandshake;

/// Which clients are admitted.
#[derive(Clone, Debug)]
pub enum Access {
    /// The broker's users, with their permissions.
    Users,
    /// Every client, with any access key or none. It may do anything with the topics of the default vhost.
    Anyone,
    /// The accounts and addresses of RocketMQ's own files, in the default vhost.
    Acl(Arc<Acl>),
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    pub access: Access,
    /// The user that a client without credentials becomes, from any machine. Without one, such a client is `guest`.
    pub anonymous_user: Option<String>,
    /// The `HOST:PORT` that routes name, if not the address that the client has reached.
    pub advertise: Option<String>,
    /// The same for messages' ids, which have room only for an IPv4 address.
    pub advertise_in_ids: Option<SocketAddrV4>,
    /// The port that routes and ids name, if not the one that the client has reached.
    pub advertised_port: Option<u16>,
    /// Neither name may have control characters.
    pub broker_name: String,
    pub cluster_name: String,
    /// The most partitions that a producer can give a topic by sending to it.
    pub max_auto_partitions: u16,
    /// Whether a group may consume that nobody has declared.
    pub auto_create_groups: bool,
    /// The limit on a body or a batch, as it is sent.
    pub max_body_size: usize,
    pub sql_filters: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            access: Access::Users,
            anonymous_user: None,
            advertise: None,
            advertise_in_ids: None,
            advertised_port: None,
            broker_name: "crossdock".into(),
            cluster_name: "DefaultCluster".into(),
            max_auto_partitions: 8,
            auto_create_groups: true,
            max_body_size: 4 << 20,
            sql_filters: true,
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
