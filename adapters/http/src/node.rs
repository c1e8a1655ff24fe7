//! What the handlers know about the server around the broker. All connections share one [`Node`].

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::links::LinkProvider;
use crate::settings::{Certificate, Settings};

/// How many listings, exports and imports may run at once. Further ones wait.
const MAX_HEAVY_JOBS: usize = 4;

/// The name of the adapter that serves the port for Prometheus.
pub(crate) const METRICS: &str = "metrics";

pub(crate) struct Node {
    pub name: String,
    pub machine_name: String,
    pub path_prefix: String,
    pub metrics_max_series: usize,
    pub listeners: RwLock<Vec<Listener>>,
    pub certificate: Option<Arc<dyn Certificate>>,
    pub links: Option<Arc<dyn LinkProvider>>,
    pub sign_on: std::sync::OnceLock<Arc<dyn crate::SignOn>>,
    pub heavy_jobs: Arc<Semaphore>,
    pub stop_requested: CancellationToken,
}

impl Node {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            name: settings.node_name,
            machine_name: settings.machine_name,
            path_prefix: settings.path_prefix,
            metrics_max_series: settings.metrics_max_series,
            listeners: RwLock::default(),
            certificate: settings.certificate,
            links: settings.links,
            sign_on: Default::default(),
            heavy_jobs: Arc::new(Semaphore::new(MAX_HEAVY_JOBS)),
            stop_requested: CancellationToken::new(),
        }
    }
}

/// One address on which the server accepts clients.
#[derive(Clone, Debug)]
pub struct Listener {
    /// The [name](crossdock_core::Adapter::name) of the adapter that serves the listener.
    pub adapter: &'static str,
    pub address: SocketAddr,
    pub tls: bool,
    pub websocket: bool,
}

impl Listener {
    /// RabbitMQ's name for the listener's protocol, such as `mqtt/ssl` or `http/web-stomp`.
    pub(crate) fn protocol(&self) -> String {
        match (self.adapter, self.tls, self.websocket) {
            (METRICS, false, _) => "http/prometheus".to_owned(),
            (METRICS, true, _) => "https/prometheus".to_owned(),
            (name, false, false) => name.to_owned(),
            ("http", true, _) => "https".to_owned(),
            (name, true, false) => format!("{name}/ssl"),
            (name, false, true) => format!("http/web-{name}"),
            (name, true, true) => format!("https/web-{name}"),
        }
    }
}
