//! Finding messages by id, key, offset or time.

use crate::api::topics::Topics;
use crate::broker::auth::Right;
use crate::broker::rpc::topic::find::{Find, MAX_BYTES, Query};
use crate::types::error::{Error, Resource, Result};
use crate::types::topic::Stored;

impl Topics<'_> {
    /// Returns up to `limit` messages, but at most 1,000, and no more once they add up to 8 MiB. Delayed and half
    /// messages are found once they are released.
    pub async fn find(self, topic: &str, query: Query, limit: usize) -> Result<Vec<Stored>> {
        self.find_up_to(topic, query, limit, MAX_BYTES).await
    }

    /// Like [`Self::find`], for an answer that carries less: it reads no more once the messages add up to `max_bytes`.
    pub async fn find_up_to(self, topic: &str, query: Query, limit: usize, max_bytes: usize) -> Result<Vec<Stored>> {
        let addr = self.client.authorize(|_| self.client.locate_topic(Right::Read, topic)).await?.addr;
        self.client.broker().0.call(addr, Find { query, limit, max_bytes }).await?.ok_or_else(|| Error::WrongState {
            resource: Resource::in_vhost("topic", topic, self.client.vhost()),
            state: "is still being indexed: try again in a moment",
        })
    }
}
