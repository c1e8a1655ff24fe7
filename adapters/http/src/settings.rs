//! What the server passes to the adapter.

use std::sync::Arc;
use std::time::SystemTime;

use crate::links::LinkProvider;

/// How to serve HTTP.
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// This node's name in the API and in metrics, such as `crossdock@1`.
    pub node_name: String,
    /// This machine's host name. A request for this name is not suspected of DNS rebinding.
    pub machine_name: String,
    /// The path under which the API and the console are, such as `/broker`, with no slash at its end. It may be empty.
    pub path_prefix: String,
    pub metrics_login: MetricsLogin,
    /// The most series that `/metrics` has for single queues, consumer groups and delayed exchanges.
    pub metrics_max_series: usize,
    /// The server's TLS certificate, for the health check of its expiry.
    pub certificate: Option<Arc<dyn Certificate>>,
    /// Shovels and federation. Without a provider, their routes answer 404 and their parameters are refused.
    pub links: Option<Arc<dyn LinkProvider>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            node_name: "crossdock@localhost".into(),
            machine_name: "localhost".into(),
            path_prefix: String::new(),
            metrics_login: MetricsLogin::Remote,
            metrics_max_series: 200_000,
            certificate: None,
            links: None,
        }
    }
}

/// Which scrapes of `/metrics` must log in as a user with the tag `monitoring`.
#[derive(Clone, Copy)]
pub enum MetricsLogin {
    /// Those that come from another machine, or through a proxy.
    Remote,
    Always,
    Never,
}

/// The certificate that the server's TLS listeners present.
pub trait Certificate: Send + Sync {
    /// The earliest expiry in the certificate chain. The call may block while it reads a file.
    fn expiry(&self) -> anyhow::Result<Option<SystemTime>>;
}
