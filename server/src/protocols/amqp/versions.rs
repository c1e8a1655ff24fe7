//! Telling the versions of AMQP apart on their one port.

use std::sync::Arc;

use async_trait::async_trait;
use crossdock_amqp10::Amqp10;
use crossdock_core::{Adapter, Broker, Connection, HANDSHAKE_TIMEOUT};

pub(super) struct SharedPort {
    pub amqp10: Arc<dyn Adapter>,
    /// Serves, or turns away, every client that does not ask for AMQP 1.0.
    pub others: Arc<dyn Adapter>,
}

#[async_trait]
impl Adapter for SharedPort {
    fn name(&self) -> &'static str {
        "amqp"
    }

    async fn serve(&self, mut connection: Connection, broker: Broker) {
        let header = connection.peek(|first| Amqp10::is_asked_for(first).is_some());
        // Boxed, so that its timer takes no room for the rest of the connection's life.
        let adapter = match Box::pin(tokio::time::timeout(HANDSHAKE_TIMEOUT, header)).await {
            Ok(Ok(first)) if Amqp10::is_asked_for(first) == Some(true) => &self.amqp10,
            Ok(Ok(_)) => &self.others,
            Ok(Err(_)) => return,
            Err(_) => {
                return broker.log_peer_error(
                    &connection.peer,
                    "dropping an AMQP connection",
                    "the handshake took too long",
                );
            }
        };
        adapter.serve(connection, broker).await;
    }
}
