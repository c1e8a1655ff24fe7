//! A link's saved progress, for its next start or for the node that takes it over.
//!
//! It is stored as the retained message of an exchange that cannot exist, so it is replicated, and goes with its vhost.

use crate::api::client::rows::StoredState;
use crate::broker::mqtt::SHARD;
use crate::types::error::Result;
use crate::types::message::Draft;

const EXCHANGE: &str = "\0links";

impl StoredState<'_> {
    /// Stages replacing the state of this link, or with no bytes removing it. It checks no permission.
    pub fn save_link_state(&mut self, link: &str, state: &[u8]) -> Result<()> {
        let draft = Draft::new(EXCHANGE.as_bytes(), link.as_bytes(), state);
        let (owner, command) = crate::broker::mqtt::retained::command(&self.client.vhost.name, &draft, 0)?;
        self.client.outbox.command(SHARD, owner, command);
        Ok(())
    }

    pub async fn load_link_state(&mut self, link: &str) -> Result<Option<Vec<u8>>> {
        let mut keys = link.as_bytes().to_vec()..[link.as_bytes(), &[0]].concat();
        while !keys.is_empty() {
            if let Some(found) = self.client.retained().next(EXCHANGE, &mut keys).await?.pop() {
                return Ok(Some(found.message.parts().body.to_vec()));
            }
        }
        Ok(None)
    }
}
