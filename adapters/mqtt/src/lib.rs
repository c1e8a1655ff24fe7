//! MQTT 3.1, 3.1.1 and 5 for crossdock.
//!
//! A topic is a routing key of the exchange `amq.topic`. A session is a queue, with a binding for each subscription
//! and rows for the rest of its state.

mod codec;
mod dialect;
mod dialogue;
mod fault;
mod link;
mod seats;
mod session;
mod settings;
mod topic;

use std::sync::Arc;

use async_trait::async_trait;
use crossdock_core::{Adapter, Broker, Connection, Dialect};
use tokio::sync::{Mutex, Semaphore};

use self::seats::Seats;
pub use self::settings::Settings;

/// Sessions that are read from the disk at a time. Without a limit, a crowd of clients would get a thread each.
const SESSION_READS: usize = 4;

/// The MQTT adapter. It knows which client ids are in use, so all listeners of a broker must share one.
pub struct Mqtt(Arc<Shared>);

struct Shared {
    settings: Settings,
    seats: Seats,
    session_reads: Semaphore,
    /// Held while the members of a shared subscription change.
    groups: Mutex<()>,
}

impl Mqtt {
    pub fn new(settings: Settings) -> Self {
        let session_reads = Semaphore::new(SESSION_READS);
        Self(Arc::new(Shared { settings, seats: Seats::default(), session_reads, groups: Mutex::new(()) }))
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
        "mqtt"
    }

    fn dialect(&self) -> Option<&'static dyn Dialect> {
        Some(&dialect::MqttDialect)
    }

    async fn serve(&self, connection: Connection, broker: Broker) {
        // The start and the end are boxed, so that an idle connection does not hold room for them.
        let Some(mut link) = Box::pin(link::accept(self.0.clone(), connection, broker)).await else { return };
        let end = link.run().await;
        Box::pin(link.close(end)).await;
    }
}
