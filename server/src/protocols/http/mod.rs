//! The `[http]` section, and what the HTTP adapter is told about the rest of the server.

#[cfg(feature = "link")]
mod links;
pub(crate) mod metrics;
mod sign_on;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use crossdock_core::Broker;
use crossdock_http::{Certificate, DefinitionsFile, Http, Listener, MetricsLogin, Settings};
use serde::Deserialize;

use super::Protocol;
use crate::config::{Addresses, Choice, Count, NamedValues};
use crate::listen::Port;
use crate::transport::tls::Tls;
use crate::transport::{Layers, machine_name};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    listen: Addresses,
    listen_tls: Addresses,
    path_prefix: String,
    definitions: Option<PathBuf>,
    pub definitions_replace_vhost: bool,
    metrics_login: Choice<MetricsLogin>,
    metrics_max_series: Count,
}

impl Default for Section {
    fn default() -> Self {
        let settings = Settings::default();
        Self {
            listen: Addresses::port(15672),
            listen_tls: Addresses::default(),
            path_prefix: String::new(),
            definitions: None,
            definitions_replace_vhost: false,
            metrics_login: Choice(settings.metrics_login),
            metrics_max_series: Count(settings.metrics_max_series as u64),
        }
    }
}

impl NamedValues for MetricsLogin {
    const NAMES: &[(&str, Self)] = &[("remote", Self::Remote), ("always", Self::Always), ("never", Self::Never)];
}

impl Section {
    pub(super) fn management(&self, node_name: String, tls: Option<&Arc<Tls>>) -> Result<Management> {
        let mut settings = Settings::default();
        settings.node_name = node_name;
        settings.machine_name = machine_name();
        settings.path_prefix = url_path(&self.path_prefix, "http.path_prefix")?;
        settings.metrics_login = self.metrics_login.0;
        settings.metrics_max_series = self.metrics_max_series.0 as usize;
        settings.certificate = tls.map(|tls| tls.clone() as _);
        #[cfg(feature = "link")]
        settings.links.replace(Arc::new(links::LinkBridge));
        Ok(Management { adapter: Arc::new(Http::new(settings)) })
    }

    pub(super) fn protocol(&self, management: &Management) -> Protocol {
        Protocol::new(management.adapter.clone(), [(&self.listen, Layers::TCP), (&self.listen_tls, Layers::TLS)])
    }

    /// Reads the file or the folder that `http.definitions` names, if it is set.
    pub(crate) fn read_definitions(&self) -> Result<Option<DefinitionsFile>> {
        self.definitions.as_deref().map(DefinitionsFile::read).transpose()
    }
}

/// Reads a path of a URL. The result has a slash before each segment and none at its end, so it may be empty.
fn url_path(text: &str, key: &str) -> Result<String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~/".contains(&byte));
    let segments = text.split('/').filter(|segment| !segment.is_empty());
    let has_dots = segments.clone().any(|segment| matches!(segment, "." | ".."));
    ensure!(is_plain && !has_dots, "`{key}` must be a path of letters, digits and `-._~`, not {text:?}");
    Ok(segments.flat_map(|segment| ["/", segment]).collect())
}

/// The HTTP adapter, kept under its own type for the steps that it has at startup.
pub(crate) struct Management {
    pub adapter: Arc<Http>,
}

impl Management {
    /// Tells the adapter about the listeners, and imports the definitions. Call this before any port listens.
    pub(crate) async fn start(&self, broker: &Broker, ports: &[Port], file: Option<DefinitionsFile>) -> Result<()> {
        self.adapter.set_listeners(ports.iter().map(to_listener).collect());
        if let Some(file) = file {
            self.adapter.import(broker, file).await?;
        }
        Ok(())
    }
}

fn to_listener(Port { adapter, address, layers, .. }: &Port) -> Listener {
    Listener { adapter: adapter.name(), address: *address, tls: layers.tls, websocket: layers.websocket.is_some() }
}

impl Certificate for Tls {
    fn expiry(&self) -> Result<Option<SystemTime>> {
        self.read_expiry()
    }
}
