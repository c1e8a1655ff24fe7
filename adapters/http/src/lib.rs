//! The HTTP adapter of crossdock: RabbitMQ's management API, Prometheus metrics and the web console.
//!
//! The adapter depends on the core alone. What it shows about the rest of the server is passed in: the TLS certificate
//! and the links through [`Settings`], and the listeners through [`Http::set_listeners`].
//!
//! A request goes from `connection.rs` through `routes.rs` to a handler under `api/` or `inspect/`. A handler starts by
//! extracting a `Caller`, which logs the user in.

mod api;
mod audit;
mod backup;
mod body;
mod caller;
mod condition;
mod connection;
mod console;
mod definitions;
mod error;
mod impact;
mod inspect;
mod job;
mod json;
pub mod links;
mod listing;
mod monitoring;
mod node;
mod origin;
mod routes;
mod settings;
mod sign_on;

use std::sync::Arc;

use async_trait::async_trait;
use axum::Router;
use crossdock_core::{Adapter, Broker, Connection};
use tokio_util::sync::CancellationToken;

pub use self::definitions::DefinitionsFile;
pub use self::node::Listener;
use self::node::Node;
pub use self::settings::{Certificate, MetricsLogin, Settings};

pub use self::sign_on::SignOn;

/// The HTTP adapter.
pub struct Http {
    name: &'static str,
    router: Router,
    path_prefix: String,
    node: Arc<Node>,
    closing: CancellationToken,
}

impl Http {
    pub fn new(settings: Settings) -> Self {
        let router = routes::router(&settings).merge(console::router()).merge(monitoring::router(&settings));
        let path_prefix = settings.path_prefix.clone();
        Self {
            name: "http",
            router,
            path_prefix,
            node: Arc::new(Node::new(settings)),
            closing: CancellationToken::new(),
        }
    }

    /// An adapter for a port that serves metrics alone, as RabbitMQ's does, and asks for no login. `path` starts with a
    /// slash, and has only letters, digits and `-._~/`. With `per_object`, it has a series for each queue.
    pub fn metrics_port(&self, path: &str, per_object: bool) -> Self {
        let router = monitoring::port::router(path, per_object);
        let node = self.node.clone();
        Self { name: node::METRICS, router, path_prefix: String::new(), node, closing: CancellationToken::new() }
    }

    /// Lets the console's users log in at an issuer. Only the first call counts.
    pub fn set_sign_on(&self, issuer: Arc<dyn SignOn>) {
        self.node.sign_on.get_or_init(|| issuer);
    }

    /// Tells the API where the server listens, for the overview, the health checks and the metrics.
    pub fn set_listeners(&self, listeners: Vec<Listener>) {
        *self.node.listeners.write() = listeners;
    }

    /// Serves a caller who owns the broker's files. A request without credentials is then an administrator's.
    pub async fn serve_owner(&self, connection: Connection, broker: Broker) {
        connection::serve(self, connection, broker, true).await;
    }

    /// Returns once the owner has asked the node to stop.
    pub async fn stop_requested(&self) {
        self.node.stop_requested.cancelled().await;
    }

    /// Imports a definitions file at startup. A queue or exchange that exists with other settings stays as it is.
    pub async fn import(&self, broker: &Broker, file: DefinitionsFile) -> anyhow::Result<()> {
        file.import(broker, &self.node).await
    }
}

#[async_trait]
impl Adapter for Http {
    fn name(&self) -> &'static str {
        self.name
    }

    async fn serve(&self, connection: Connection, broker: Broker) {
        connection::serve(self, connection, broker, false).await;
    }

    /// Ends each connection after the request that it is serving.
    fn close(&self) {
        self.closing.cancel();
    }
}
