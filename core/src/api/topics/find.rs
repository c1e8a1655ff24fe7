//! Finding messages by id, key, offset or time.

use crate::api::topics::Topics;
use crate::broker::auth::Right;
use crate::broker::rpc::topic::find::{Find, Query};
use crate::types::error::{Error, Resource, Result};
use crate::types::topic::Stored;

impl Topics<'_> {
    /// Returns up to `limit` messages, but at most 1,000, and no more once they add up to 64 MiB. Delayed and half
    /// messages are found once they are released.
    pub async fn find(self, topic: &str, query: Query, limit: usize) -> Result<Vec<Stored>> {
        let addr = self.client.locate_topic(Right::Read, topic)?.addr;
        self.client.broker().0.call(addr, Find { query, limit }).await?.ok_or_else(|| Error::WrongState {
            resource: Resource::in_vhost("topic", topic, self.client.vhost()),
            state: "is still being indexed: try again in a moment",
        })
    }
}
