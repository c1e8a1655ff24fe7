//! The adapters of this build, each made from its section of the configuration.

#[cfg(any(feature = "amqp", feature = "amqp10"))]
pub(crate) mod amqp;
#[cfg(feature = "grpc")]
pub(crate) mod grpc;
#[cfg(feature = "http")]
pub(crate) mod http;
#[cfg(feature = "mqtt")]
pub(crate) mod mqtt;
#[cfg(feature = "rocketmq")]
pub(crate) mod rocketmq;
#[cfg(feature = "stomp")]
pub(crate) mod stomp;
#[cfg(feature = "stream")]
pub(crate) mod stream;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use crossdock_core::{Adapter, Dialect};

use crate::config::{Addresses, Config};
use crate::transport::tls::Tls;
use crate::transport::{Layers, machine_name};

/// What AMQP and stream clients are told that the broker is.
pub(crate) const DEFAULT_PRODUCT: &str = "crossdock";

/// An adapter and the addresses on which it listens. There may be none.
pub(crate) struct Protocol {
    pub adapter: Arc<dyn Adapter>,
    pub dialects: Vec<&'static dyn Dialect>,
    pub endpoints: Vec<(SocketAddr, Layers)>,
    /// The kinds of listener that it can have.
    pub kinds: Vec<Layers>,
}

impl Protocol {
    fn new<const N: usize>(adapter: Arc<dyn Adapter>, listeners: [(&Addresses, Layers); N]) -> Self {
        let kinds = listeners.iter().map(|&(_, layers)| layers).collect();
        let mut endpoints = Vec::new();
        for (addresses, layers) in listeners {
            endpoints.extend(addresses.0.iter().map(|&address| (address, layers)));
        }
        Self { dialects: Vec::from_iter(adapter.dialect()), adapter, endpoints, kinds }
    }
}

/// Every adapter of this build.
pub(crate) struct Protocols {
    /// In the order in which they start to listen. Plain AMQP is last, so once its port is open, all ports are.
    pub all: Vec<Protocol>,
    #[cfg(feature = "http")]
    pub management: http::Management,
    #[cfg(feature = "link")]
    pub bridges: Vec<crossdock_link::bridge::Bridge>,
}

impl Protocols {
    pub(crate) fn configure(config: &Config, tls: Option<&Arc<Tls>>) -> Result<Self> {
        #[cfg(feature = "http")]
        let management = config.http.management(node_name(config), tls)?;
        #[cfg(feature = "mqtt")]
        let mqtt = config.mqtt.adapter(config)?;
        Ok(Self {
            #[cfg(feature = "link")]
            bridges: config.bridges(mqtt.statistics().as_ref())?,
            all: vec![
                #[cfg(feature = "http")]
                config.http.protocol(&management),
                #[cfg(feature = "http")]
                config.metrics.protocol(&management)?,
                #[cfg(feature = "grpc")]
                config.grpc.protocol()?,
                #[cfg(feature = "mqtt")]
                config.mqtt.protocol(mqtt),
                #[cfg(feature = "rocketmq")]
                config.rocketmq.protocol()?,
                #[cfg(feature = "stomp")]
                config.stomp.protocol(config.default_vhost()),
                #[cfg(feature = "stream")]
                config.stream.protocol(node_name(config), product(config))?,
                #[cfg(any(feature = "amqp", feature = "amqp10"))]
                config.amqp.protocol(&node_name(config))?,
            ],
            #[cfg(feature = "http")]
            management,
        })
    }
}

/// The vhost of MQTT clients that name none.
pub(crate) fn mqtt_vhost(config: &Config) -> String {
    #[cfg(feature = "mqtt")]
    return config.mqtt.vhost(config).to_owned();
    #[cfg(not(feature = "mqtt"))]
    String::new()
}

fn product(config: &Config) -> &str {
    #[cfg(any(feature = "amqp", feature = "amqp10"))]
    return &config.amqp.product;
    #[cfg(not(any(feature = "amqp", feature = "amqp10")))]
    DEFAULT_PRODUCT
}

/// Reads an address that clients are told. Its host may be a name that only they can resolve.
fn host_and_port<'a>(address: &'a str, key: &str) -> Result<(&'a str, u16)> {
    let is_host =
        |host: &str| !host.is_empty() && host.bytes().all(|it| it.is_ascii_alphanumeric() || b".-_:[]".contains(&it));
    let parts = address
        .rsplit_once(':')
        .filter(|(host, _)| is_host(host))
        .and_then(|(host, port)| Some((host, port.parse().ok()?)));
    parts.with_context(|| format!("`{key}` must be HOST:PORT, not {address:?}"))
}

/// The name under which AMQP clients and the HTTP API know this node.
pub(crate) fn node_name(config: &Config) -> String {
    #[cfg(feature = "cluster")]
    if let Some(id) = config.cluster.node_id() {
        return format!("crossdock@{id}");
    }
    format!("crossdock@{}", machine_name())
}
