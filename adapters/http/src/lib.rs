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

use std::sync::Arc;

use async_trait::async_trait;
use axum::Router;
use crossdock_core::{Adapter, Broker, Connection};
use tokio_util::sync::CancellationToken;

pub use self::definitions::DefinitionsFile;
pub use self::node::Listener;
use self::node::Node;
pub use self::settings::{Certificate, MetricsLogin, Settings};

/// The HTTP adapter.
pub struct Http {
    router: Router,
    node: Arc<Node>,
    closing: CancellationToken,
}

impl Http {
    pub fn new(settings: Settings) -> Self {
        let router = routes::router(&settings).merge(console::router()).merge(monitoring::router(&settings));
        Self { router, node: Arc::new(Node::new(settings)), closing: CancellationToken::new() }
    }

    /// Tells the API where the server listens, for the overview, the health checks and the metrics.
    pub fn set_listeners(&self, listeners: Vec<Listener>) {
        *self.node.listeners.write() = listeners;
    }

    /// Imports a definitions file at startup. A queue or exchange that exists with other settings stays as it is.
    pub async fn import(&self, broker: &Broker, file: DefinitionsFile) -> anyhow::Result<()> {
        file.import(broker, &self.node).await
    }
}

#[async_trait]
impl Adapter for Http {
    fn name(&self) -> &'static str {
        "http"
    }

    async fn serve(&self, connection: Connection, broker: Broker) {
        connection::serve(self, connection, broker).await;
    }

    /// Ends each connection after the request that it is serving.
    fn close(&self) {
        self.closing.cancel();
    }
}
