//! MQTT 3.1, 3.1.1 and 5 for crossdock.
//!
//! A topic is a routing key of the exchange `amq.topic`. A session is a queue, with a binding for each subscription
//! and rows for the rest of its state.

mod ack;
mod aliases;
pub mod client;
mod client_ids;
mod close;
mod codec;
mod connection;
mod deliver;
mod dialect;
mod events;
mod fault;
mod handshake;
mod publish;
mod replies;
mod send;
mod session;
mod settings;
mod statistics;
mod subscribe;
mod topic;
mod will;

use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use crossdock_core::{Adapter, Broker, Connection, Dialect, Handshake};
use tokio::sync::{Mutex, Semaphore};

use self::client_ids::ClientIdRegistry;
use self::handshake::MqttHandshake;
pub use self::settings::Settings;
use self::statistics::Meter;
pub use self::statistics::{Figure, Figures, Statistics};

/// Sessions that are read from the disk at a time. Without a limit, a crowd of clients would get a thread each.
const SESSION_READS: usize = 4;

/// The MQTT adapter. It knows which client ids are in use, so all listeners of a broker must share one.
pub struct Mqtt(Arc<AdapterState>);

/// What all connections share.
struct AdapterState {
    settings: Settings,
    /// `None` while the `$SYS` topics are off.
    statistics: Option<Statistics>,
    client_ids: ClientIdRegistry,
    session_reads: Semaphore,
    /// Held while the members of a shared subscription change.
    shared_subscriptions: Mutex<()>,
}

impl Mqtt {
    pub fn new(settings: Settings) -> Self {
        Self(Arc::new(AdapterState {
            statistics: (!settings.sys_interval.is_zero()).then(Statistics::default),
            settings,
            client_ids: ClientIdRegistry::default(),
            session_reads: Semaphore::new(SESSION_READS),
            shared_subscriptions: Mutex::new(()),
        }))
    }

    /// What the adapter publishes under `$SYS`, if anything.
    pub fn statistics(&self) -> Option<Statistics> {
        self.0.statistics.clone()
    }
}

impl Default for Mqtt {
    fn default() -> Self {
        Self::new(Settings::default())
    }
}

#[async_trait]
impl Adapter for Mqtt {
    fn name(&self) -> &'static str {
        MqttHandshake::NAME
    }

    fn dialect(&self) -> Option<&'static dyn Dialect> {
        Some(&dialect::MqttDialect)
    }

    fn listening(&self, _: SocketAddr, _: bool, broker: &Broker) {
        if let Some(statistics) = &self.0.statistics {
            statistics.start(broker, self.0.settings.sys_interval);
        }
    }

    fn close(&self) {
        if let Some(statistics) = &self.0.statistics {
            statistics.stop();
        }
    }

    async fn serve(&self, connection: Connection, broker: Broker) {
        if let Some(statistics) = &self.0.statistics {
            statistics.meters().add(Meter::Sockets, 1);
        }
        crossdock_core::drive(MqttHandshake::new(&self.0), connection, broker).await;
    }
}
