//! The `[metrics]` section: a port for Prometheus alone.

use std::sync::Arc;

use anyhow::Result;
use serde::Deserialize;

use super::{Management, url_path};
use crate::config::Addresses;
use crate::protocols::Protocol;
use crate::transport::Layers;

pub(crate) const DEFAULT_PATH: &str = "/metrics";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    listen: Addresses,
    listen_tls: Addresses,
    path: Option<String>,
    per_object: bool,
}

impl Section {
    pub(in crate::protocols) fn protocol(&self, management: &Management) -> Result<Protocol> {
        let path = url_path(self.path.as_deref().unwrap_or(DEFAULT_PATH), "metrics.path")?;
        let adapter = management.adapter.metrics_port(if path.is_empty() { "/" } else { &path }, self.per_object);
        Ok(Protocol::new(Arc::new(adapter), [(&self.listen, Layers::TCP), (&self.listen_tls, Layers::TLS)]))
    }
}
