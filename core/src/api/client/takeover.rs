//! Session takeover: a client id can be in use once in a cluster.

use super::Client;

impl Client {
    /// Sends [`Event::Replaced`](crate::Event::Replaced) to the clients on other nodes that have the same client id,
    /// and waits until they have disconnected. Fails if that cannot be known.
    pub async fn take_over_client_id(&mut self) -> crate::types::error::Result<()> {
        let Some(client_id) = &self.session.info.client_id else { return Ok(()) };
        self.broker.0.take_over_on_other_nodes(&self.vhost.name, client_id).await
    }
}
