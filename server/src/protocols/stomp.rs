//! The `[stomp]` section.

use std::sync::Arc;

use crossdock_stomp::Stomp;
use serde::Deserialize;

use super::Protocol;
use crate::config::Addresses;
use crate::transport::websocket::{Framing, Profile};
use crate::transport::{Layers, machine_name};

const WEBSOCKET: &Profile = &Profile {
    subprotocols: &["v12.stomp", "v11.stomp", "v10.stomp"],
    needs_subprotocol: false,
    framing: Framing::Frames(crossdock_stomp::frame_len),
};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    listen: Addresses,
    listen_tls: Addresses,
    listen_ws: Addresses,
    listen_wss: Addresses,
    vhost: Option<String>,
}

impl Default for Section {
    fn default() -> Self {
        Self {
            listen: Addresses::port(61613),
            listen_tls: Addresses::default(),
            listen_ws: Addresses::default(),
            listen_wss: Addresses::default(),
            vhost: None,
        }
    }
}

impl Section {
    pub(super) fn protocol(&self, default_vhost: &str) -> Protocol {
        let mut adapter = Stomp::default();
        adapter.vhost = self.vhost.as_deref().unwrap_or(default_vhost).to_owned();
        adapter.machine_name = machine_name();
        let listeners = [
            (&self.listen, Layers::TCP),
            (&self.listen_tls, Layers::TLS),
            (&self.listen_ws, Layers::TCP.with_websocket(WEBSOCKET)),
            (&self.listen_wss, Layers::TLS.with_websocket(WEBSOCKET)),
        ];
        Protocol::new(Arc::new(adapter), listeners)
    }
}
