//! The `[mqtt]` section.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use crossdock_mqtt::{Mqtt, Settings};
use serde::Deserialize;

use super::Protocol;
use crate::config::{Addresses, Config, Count, InRange, Size, TimeSpan, whole_seconds};
use crate::transport::Layers;
use crate::transport::websocket::{Framing, Profile};

const WEBSOCKET: &Profile =
    &Profile { subprotocols: &["mqtt", "mqttv3.1"], needs_subprotocol: true, framing: Framing::Binary };

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    listen: Option<Addresses>,
    listen_tls: Addresses,
    listen_ws: Addresses,
    listen_wss: Addresses,
    vhost: Option<String>,
    vhost_in_user_name: Option<bool>,
    max_keep_alive: Option<TimeSpan>,
    max_session_expiry: Option<TimeSpan>,
    max_in_flight: Option<Count>,
    max_packet_size: Option<Size>,
    sys_interval: Option<TimeSpan>,
}

impl Section {
    pub(crate) fn vhost<'a>(&'a self, config: &'a Config) -> &'a str {
        self.vhost.as_deref().unwrap_or(config.default_vhost())
    }

    pub(super) fn adapter(&self, config: &Config) -> Result<Arc<Mqtt>> {
        let mut settings = Settings::default();
        settings.vhost = self.vhost(config).to_owned();
        settings.vhost_in_user_name = self.vhost_in_user_name.unwrap_or(settings.vhost_in_user_name);
        settings.max_keep_alive =
            whole_seconds(self.max_keep_alive, "mqtt.max_keep_alive", 1..=u16::MAX)?.and_then(NonZeroU16::new);
        settings.max_session_expiry = whole_seconds(self.max_session_expiry, "mqtt.max_session_expiry", 0..=u32::MAX)?;
        if let Some(Count(count)) = self.max_in_flight.within("mqtt.max_in_flight", Count(1)..=Count(32_767))? {
            settings.max_in_flight = u16::try_from(count)?.try_into()?;
        }
        let intervals = TimeSpan(Duration::from_millis(100))..=TimeSpan::seconds(86_400);
        let interval = self.sys_interval.filter(|span| !span.0.is_zero()).within("mqtt.sys_interval", intervals)?;
        settings.sys_interval = interval.map_or(Duration::ZERO, |span| span.0);
        let size = self.max_packet_size.within("mqtt.max_packet_size", Size(20)..=Size(4 << 30))?;
        settings.max_packet_size = size.map(|Size(bytes)| bytes.try_into().unwrap_or(usize::MAX));
        Ok(Arc::new(Mqtt::new(settings)))
    }

    pub(super) fn protocol(&self, adapter: Arc<Mqtt>) -> Protocol {
        let default = Addresses::port(1883);
        let listeners = [
            (self.listen.as_ref().unwrap_or(&default), Layers::TCP),
            (&self.listen_tls, Layers::TLS),
            (&self.listen_ws, Layers::TCP.with_websocket(WEBSOCKET)),
            (&self.listen_wss, Layers::TLS.with_websocket(WEBSOCKET)),
        ];
        Protocol::new(adapter, listeners)
    }
}
