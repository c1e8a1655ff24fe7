//! The `[stream]` section.

use std::sync::Arc;

use anyhow::Result;
use crossdock_core::streams::Endpoint;
use crossdock_stream::Stream;
use serde::Deserialize;

use super::{Protocol, host_and_port};
use crate::config::{Addresses, TimeSpan, whole_seconds};
use crate::transport::Layers;

/// Where it listens if the settings name no listener at all.
pub(crate) const DEFAULT_ADDRESS: &str = "0.0.0.0:5552";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    listen: Addresses,
    listen_tls: Addresses,
    advertise: Option<String>,
    advertise_tls: Option<String>,
    heartbeat: Option<TimeSpan>,
}

impl Section {
    pub(crate) fn is_listening(&self) -> bool {
        !self.listen.0.is_empty()
    }

    pub(super) fn protocol(&self, node_name: String, product: &str) -> Result<Protocol> {
        let endpoint = |given: &Option<String>, key| {
            let endpoint = |(host, port): (&str, u16)| Endpoint { host: host.trim_matches(['[', ']']).into(), port };
            given.as_deref().map(|address| host_and_port(address.trim(), key).map(endpoint)).transpose()
        };
        let mut adapter = Stream::default();
        (adapter.node_name, adapter.product) = (node_name, product.into());
        adapter.advertise = endpoint(&self.advertise, "stream.advertise")?;
        adapter.advertise_tls = endpoint(&self.advertise_tls, "stream.advertise_tls")?;
        if let Some(seconds) = whole_seconds(self.heartbeat, "stream.heartbeat", 0..=u16::MAX)? {
            adapter.heartbeat = seconds;
        }
        Ok(Protocol::new(Arc::new(adapter), [(&self.listen, Layers::TCP), (&self.listen_tls, Layers::TLS)]))
    }
}
