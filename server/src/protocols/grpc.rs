//! The `[grpc]` section.

use std::sync::Arc;

use anyhow::Result;
use crossdock_grpc::{Grpc, Settings};
use serde::Deserialize;

use super::Protocol;
use crate::config::{Addresses, InRange, TimeSpan};
use crate::transport::Layers;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    listen: Addresses,
    listen_tls: Addresses,
    keep_alive: Option<TimeSpan>,
}

impl Default for Section {
    fn default() -> Self {
        Self { listen: Addresses::port(8081), listen_tls: Addresses::default(), keep_alive: None }
    }
}

impl Section {
    pub(super) fn protocol(&self) -> Result<Protocol> {
        let mut settings = Settings::default();
        if let Some(TimeSpan(interval)) =
            self.keep_alive.within("grpc.keep_alive", TimeSpan::seconds(1)..=TimeSpan::seconds(3600))?
        {
            settings.keep_alive = interval;
        }
        let listeners = [(&self.listen, Layers::TCP.for_grpc()), (&self.listen_tls, Layers::TLS.for_grpc())];
        Ok(Protocol::new(Arc::new(Grpc::new(settings)), listeners))
    }
}
