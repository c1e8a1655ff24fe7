//! The adapters of this build, each made from its section of the configuration.

#[cfg(feature = "amqp")]
pub(crate) mod amqp;
#[cfg(feature = "grpc")]
pub(crate) mod grpc;
#[cfg(feature = "http")]
pub(crate) mod http;
#[cfg(feature = "mqtt")]
pub(crate) mod mqtt;
#[cfg(feature = "stomp")]
pub(crate) mod stomp;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use crossdock_core::Adapter;

use crate::config::{Addresses, Config};
use crate::transport::Layers;

/// An adapter and where it listens, which may be nowhere.
pub(crate) struct Protocol {
    pub adapter: Arc<dyn Adapter>,
    pub endpoints: Vec<(SocketAddr, Layers)>,
}

impl Protocol {
    fn new<const N: usize>(adapter: Arc<dyn Adapter>, listeners: [(&Addresses, Layers); N]) -> Self {
        let each =
            |(addresses, layers): (&Addresses, Layers)| addresses.0.clone().into_iter().map(move |at| (at, layers));
        Self { adapter, endpoints: listeners.into_iter().flat_map(each).collect() }
    }
}

/// As the HTTP API has it.
#[cfg(feature = "amqp")]
fn node_name(#[cfg_attr(not(feature = "cluster"), expect(unused_variables))] config: &Config) -> String {
    #[cfg(feature = "cluster")]
    if let Some(id) = config.cluster.node_id() {
        return format!("crossdock@{id}");
    }
    format!("crossdock@{}", crate::transport::machine_name())
}

/// In the order of listening. Plain AMQP comes last, so that its port being open means that all are.
pub(crate) fn configure(config: &Config) -> Result<Vec<Protocol>> {
    Ok(vec![
        #[cfg(feature = "http")]
        config.http.protocol(),
        #[cfg(feature = "grpc")]
        config.grpc.protocol()?,
        #[cfg(feature = "mqtt")]
        config.mqtt.protocol()?,
        #[cfg(feature = "stomp")]
        config.stomp.protocol(),
        #[cfg(feature = "amqp")]
        config.amqp.protocol(node_name(config))?,
    ])
}
