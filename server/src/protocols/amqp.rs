//! The `[amqp]` section.

use std::sync::Arc;

use anyhow::Result;
use crossdock_amqp::Amqp;
use serde::Deserialize;

use super::Protocol;
use crate::config::{Addresses, TimeSpan, whole_seconds};
use crate::transport::Layers;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    listen: Addresses,
    listen_tls: Addresses,
    heartbeat: Option<TimeSpan>,
}

impl Default for Section {
    fn default() -> Self {
        Self { listen: Addresses::port(5672), listen_tls: Addresses::default(), heartbeat: None }
    }
}

impl Section {
    pub(super) fn protocol(&self, node_name: String) -> Result<Protocol> {
        let mut adapter = Amqp::default();
        adapter.node_name = node_name;
        if let Some(seconds) = whole_seconds(self.heartbeat, "amqp.heartbeat", 0..=u16::MAX)? {
            adapter.heartbeat = seconds;
        }
        // RabbitMQ's Java client with `useNio()` mistakes a session ticket for a broken frame. RabbitMQ sends none.
        let tls = Layers::TLS.without_session_tickets();
        Ok(Protocol::new(Arc::new(adapter), [(&self.listen_tls, tls), (&self.listen, Layers::TCP)]))
    }
}
