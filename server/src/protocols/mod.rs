//! The adapters of this build, each made from its section of the configuration.

#[cfg(feature = "amqp")]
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

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use crossdock_core::Adapter;

use crate::config::{Addresses, Config};
use crate::transport::tls::Tls;
use crate::transport::{Layers, machine_name};

/// An adapter and the addresses on which it listens. There may be none.
pub(crate) struct Protocol {
    pub adapter: Arc<dyn Adapter>,
    pub endpoints: Vec<(SocketAddr, Layers)>,
}

impl Protocol {
    fn new<const N: usize>(adapter: Arc<dyn Adapter>, listeners: [(&Addresses, Layers); N]) -> Self {
        let mut endpoints = Vec::new();
        for (addresses, layers) in listeners {
            endpoints.extend(addresses.0.iter().map(|&address| (address, layers)));
        }
        Self { adapter, endpoints }
    }
}

/// Every adapter of this build.
pub(crate) struct Protocols {
    /// In the order in which they start to listen. Plain AMQP is last, so once its port is open, all ports are.
    pub all: Vec<Protocol>,
    #[cfg(feature = "http")]
    pub management: http::Management,
}

impl Protocols {
    pub(crate) fn configure(config: &Config, tls: Option<&Arc<Tls>>) -> Result<Self> {
        #[cfg(feature = "http")]
        let management = config.http.management(node_name(config), tls);
        Ok(Self {
            all: vec![
                #[cfg(feature = "http")]
                config.http.protocol(&management),
                #[cfg(feature = "grpc")]
                config.grpc.protocol()?,
                #[cfg(feature = "mqtt")]
                config.mqtt.protocol()?,
                #[cfg(feature = "rocketmq")]
                config.rocketmq.protocol()?,
                #[cfg(feature = "stomp")]
                config.stomp.protocol(),
                #[cfg(feature = "amqp")]
                config.amqp.protocol(node_name(config))?,
            ],
            #[cfg(feature = "http")]
            management,
        })
    }
}

/// The name under which AMQP clients and the HTTP API know this node.
fn node_name(config: &Config) -> String {
    #[cfg(feature = "cluster")]
    if let Some(id) = config.cluster.node_id() {
        return format!("crossdock@{id}");
    }
    format!("crossdock@{}", machine_name())
}
