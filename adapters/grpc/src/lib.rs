//! crossdock's gRPC port. Its services share the connections, the limits on requests, health checks and reflection.

mod auth;
mod batches;
mod codec;
mod connection;
mod http2;
mod memory;
mod native;
mod rocketmq;
mod services;

use std::time::Duration;

use async_trait::async_trait;
use crossdock_core::{Adapter, Broker, Connection, connection_span};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use crate::connection::ConnectionState;

/// The native API, as generated from `proto/crossdock/v1/broker.proto`.
#[allow(clippy::large_enum_variant, reason = "generated code")]
pub mod v1 {
    tonic::include_proto!("crossdock.v1");
}

/// The part of RocketMQ's schema that is served. It is public for the tests and benchmarks alone.
#[doc(hidden)]
#[allow(clippy::large_enum_variant, reason = "generated code")]
pub mod rocketmq_v2 {
    tonic::include_proto!("apache.rocketmq.v2");
}

/// How the gRPC port is set up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// A client that is silent for this long is pinged, and has as long again to answer.
    pub keep_alive: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { keep_alive: Duration::from_secs(30) }
    }
}

/// The gRPC adapter. It serves one broker.
pub struct Grpc {
    settings: Settings,
    routes: OnceCell<Routes>,
    closing: CancellationToken,
}

impl Grpc {
    pub fn new(settings: Settings) -> Self {
        Self { settings, routes: OnceCell::new(), closing: CancellationToken::new() }
    }
}

#[async_trait]
impl Adapter for Grpc {
    fn name(&self) -> &'static str {
        "grpc"
    }

    async fn serve(&self, connection: Connection, broker: Broker) {
        let routes = self.routes.get_or_init(|| services::routes(&broker, &self.closing)).await;
        let span = connection_span(self.name(), &connection.peer);
        let state =
            ConnectionState::new(broker, span, connection.peer, self.settings.keep_alive, self.closing.child_token());
        http2::serve(connection.transport, state, routes.clone()).await;
    }

    fn close(&self) {
        self.closing.cancel();
    }
}
