//! The `[rocketmq]` section.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use crossdock_core::topics::MAX_PARTITIONS;
use crossdock_rocketmq::{Access, Acl, RocketMq, Settings};
use serde::Deserialize;

use super::{Protocol, host_and_port};
use crate::config::{Addresses, Count, InRange, Size};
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
    admit_anyone: bool,
    acl_dir: Option<PathBuf>,
    advertise: Option<String>,
    broker_name: Option<String>,
    cluster_name: Option<String>,
    auto_create_groups: Option<bool>,
    max_auto_partitions: Option<Count>,
    max_body_size: Option<Size>,
    sql_filters: Option<bool>,
}

/// Checks the name of a broker or a cluster.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let is_valid = !name.contains(char::is_control) && (1..=MAX_NAME_LEN).contains(&name.len());
    is_valid.then_some(()).ok_or_else(|| format!("it must have 1 to {MAX_NAME_LEN} bytes, and no control characters"))
}

impl Section {
    pub(crate) fn is_listening(&self) -> bool {
        !self.listen.0.is_empty()
    }

    pub(super) fn protocol(&self) -> Result<Protocol> {
        let mut settings = Settings::default();
        settings.access = self.access()?;
        settings.anonymous_user.clone_from(&self.anonymous_user);
        let names = [
            ("broker_name", &self.broker_name, &mut settings.broker_name),
            ("cluster_name", &self.cluster_name, &mut settings.cluster_name),
        ];
        for (key, given, name) in names {
            given.iter().for_each(|given| name.clone_from(given));
            check_name(name).map_err(anyhow::Error::msg).with_context(|| format!("`rocketmq.{key}`"))?;
        }
        if let Some(address) = self.advertise.as_deref().map(str::trim) {
            advertise(address, &mut settings)?;
        }
        let counts = Count(1)..=Count(MAX_PARTITIONS.into());
        if let Some(Count(count)) = self.max_auto_partitions.within("rocketmq.max_auto_partitions", counts)? {
            settings.max_auto_partitions = count as u16;
        }
        if let Some(Size(bytes)) = self.max_body_size.within("rocketmq.max_body_size", Size(1)..=Size(2 << 30))? {
            settings.max_body_size = bytes as usize;
        }
        settings.auto_create_groups = self.auto_create_groups.unwrap_or(settings.auto_create_groups);
        settings.sql_filters = self.sql_filters.unwrap_or(settings.sql_filters);
        let listeners = [(&self.listen, Layers::TCP.with_optional_tls()), (&self.listen_tls, Layers::TLS)];
        Ok(Protocol::new(Arc::new(RocketMq::new(settings)), listeners))
    }

    fn access(&self) -> Result<Access> {
        ensure!(
            self.anonymous_user.as_deref().is_none_or(|user| !matches!(user, "" | "guest")),
            "`rocketmq.anonymous_user` must name a user other than guest, who may only connect from this machine"
        );
        Ok(match (&self.acl_dir, self.admit_anyone, &self.anonymous_user) {
            (None, false, _) => Access::Users,
            (None, true, None) => {
                tracing::warn!(
                    "RocketMQ's ports admit any client, since `rocketmq.admit_anyone` is set or aclEnable is not"
                );
                Access::Anyone
            }
            (Some(folder), false, None) => Access::Acl(Acl::watch(folder).context("RocketMQ's ACL files")?),
            _ => bail!("set only one of `rocketmq.acl_dir`, `rocketmq.admit_anyone` and `rocketmq.anonymous_user`"),
        })
    }
}

/// Without a host, routes name the one that the client has reached.
fn advertise(address: &str, settings: &mut Settings) -> Result<()> {
    settings.advertised_port = address.strip_prefix(':').and_then(|port| port.parse().ok());
    if settings.advertised_port.is_none() {
        settings.advertised_port = Some(host_and_port(address, "rocketmq.advertise")?.1);
        // The name may be known only to the clients' machines.
        let mut resolved = address.to_socket_addrs().into_iter().flatten();
        settings.advertise_in_ids = resolved.find_map(|it| if let SocketAddr::V4(v4) = it { Some(v4) } else { None });
        settings.advertise = Some(address.into());
    }
    Ok(())
}
