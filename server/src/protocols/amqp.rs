//! The `[amqp]` section, for both versions of AMQP.

#[cfg(feature = "amqp10")]
mod versions;

use std::sync::Arc;

use anyhow::{Result, ensure};
use crossdock_core::Adapter;
use serde::Deserialize;

use super::{DEFAULT_PRODUCT, Protocol};
use crate::config::{Addresses, Count, InRange, Size, TimeSpan, whole_seconds};
use crate::transport::Layers;
use crate::transport::websocket::{Framing, Profile};

/// In seconds.
pub(crate) const DEFAULT_HEARTBEAT: u16 = 60;

const WEBSOCKET: &Profile =
    &Profile { subprotocols: &["amqp", "AMQPWSB10"], needs_subprotocol: false, framing: Framing::Binary };

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    listen: Addresses,
    listen_tls: Addresses,
    listen_ws: Addresses,
    listen_wss: Addresses,
    heartbeat: Option<TimeSpan>,
    channel_max: Option<Count>,
    frame_max: Option<Size>,
    pub product: String,
}

impl Default for Section {
    fn default() -> Self {
        Self {
            listen: Addresses::port(5672),
            listen_tls: Addresses::default(),
            listen_ws: Addresses::default(),
            listen_wss: Addresses::default(),
            heartbeat: None,
            channel_max: None,
            frame_max: None,
            product: DEFAULT_PRODUCT.into(),
        }
    }
}

impl Section {
    pub(super) fn protocol(&self, node_name: &str) -> Result<Protocol> {
        ensure!((1..=64).contains(&self.product.len()), "`amqp.product` must have 1 to 64 bytes");
        let heartbeat = whole_seconds(self.heartbeat, "amqp.heartbeat", 0..=u16::MAX)?.unwrap_or(DEFAULT_HEARTBEAT);
        self.channel_max.within("amqp.channel_max", Count(0)..=Count(u16::MAX.into()))?;
        self.frame_max.filter(|size| size.0 != 0).within("amqp.frame_max", Size(4096)..=Size(u32::MAX.into()))?;
        let mut versions: Vec<Arc<dyn Adapter>> = Vec::new();
        #[cfg(feature = "amqp")]
        {
            let mut adapter = crossdock_amqp::Amqp::default();
            (adapter.heartbeat, adapter.node_name, adapter.product) =
                (heartbeat, node_name.into(), self.product.clone());
            adapter.channel_max = self.channel_max.map_or(adapter.channel_max, |Count(count)| count as u16);
            adapter.frame_max = self.frame_max.map_or(adapter.frame_max, |Size(bytes)| bytes as u32);
            versions.push(Arc::new(adapter));
        }
        #[cfg(feature = "amqp10")]
        {
            let mut adapter = crossdock_amqp10::Amqp10::default();
            (adapter.heartbeat, adapter.node_name, adapter.product) =
                (heartbeat, node_name.into(), self.product.clone());
            versions.push(Arc::new(adapter));
        }
        let adapter = versions[0].clone();
        #[cfg(feature = "amqp10")]
        let adapter = Arc::new(versions::SharedPort { amqp10: versions[versions.len() - 1].clone(), others: adapter });
        // RabbitMQ's Java client with `useNio()` mistakes a session ticket for a broken frame. RabbitMQ sends none.
        let listeners = [
            (&self.listen_ws, Layers::TCP.with_websocket(WEBSOCKET)),
            (&self.listen_wss, Layers::TLS.with_websocket(WEBSOCKET)),
            (&self.listen_tls, Layers::TLS.without_session_tickets()),
            (&self.listen, Layers::TCP),
        ];
        let dialects = versions.iter().filter_map(|version| version.dialect()).collect();
        Ok(Protocol { dialects, ..Protocol::new(adapter, listeners) })
    }
}
