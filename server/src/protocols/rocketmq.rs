//! The `[rocketmq]` section.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use anyhow::{Result, ensure};
use crossdock_rocketmq::{RocketMq, Settings, is_valid_name};
use serde::Deserialize;

use super::{Protocol, host_and_port};
use crate::config::Addresses;
use crate::transport::Layers;

/// Where it listens if the settings name no listener at all.
pub(crate) const DEFAULT_ADDRESS: &str = "0.0.0.0:9876";

/// Both names are in messages' properties, where the broker has little room.
const MAX_NAME_LEN: usize = 64;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    listen: Addresses,
    listen_tls: Addresses,
    anonymous_user: Option<String>,
    advertise: Option<String>,
    broker_name: Option<String>,
    cluster_name: Option<String>,
}

impl Section {
    pub(crate) fn is_listening(&self) -> bool {
        !self.listen.0.is_empty()
    }

    pub(super) fn protocol(&self) -> Result<Protocol> {
        let mut settings = Settings::default();
        settings.anonymous_user.clone_from(&self.anonymous_user);
        ensure!(
            self.anonymous_user.as_deref().is_none_or(|user| !matches!(user, "" | "guest")),
            "`rocketmq.anonymous_user` must name a user other than guest, who may only connect from this machine"
        );
        let names = [
            ("broker_name", &self.broker_name, &mut settings.broker_name),
            ("cluster_name", &self.cluster_name, &mut settings.cluster_name),
        ];
        for (key, given, name) in names {
            given.iter().for_each(|given| name.clone_from(given));
            ensure!(
                is_valid_name(name) && name.len() <= MAX_NAME_LEN,
                "`rocketmq.{key}` must have 1 to {MAX_NAME_LEN} letters, digits or signs from %|_-"
            );
        }
        if let Some(address) = self.advertise.as_deref().map(str::trim) {
            host_and_port(address, "rocketmq.advertise")?;
            // The name may be known only to the clients' machines.
            let mut resolved = address.to_socket_addrs().into_iter().flatten();
            settings.advertise_in_ids =
                resolved.find_map(|it| if let SocketAddr::V4(v4) = it { Some(v4) } else { None });
            settings.advertise = Some(address.into());
        }
        let listeners = [(&self.listen, Layers::TCP.with_optional_tls()), (&self.listen_tls, Layers::TLS)];
        Ok(Protocol::new(Arc::new(RocketMq::new(settings)), listeners))
    }
}
