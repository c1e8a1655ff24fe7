//! Small keys and values that an adapter keeps with a queue, such as the state of a session. They are as durable as
//! the queue, and go with it.

use std::collections::BTreeMap;

use super::Client;
use crate::broker::auth::Right;
use crate::broker::rpc::queue::ReadRows;
use crate::shard::Command;
use crate::types::error::Result;

impl Client {
    /// Like [`Client::sync`] without the wait: `token` comes back in [`Event::Confirmed`](super::Event::Confirmed).
    pub fn confirm_when_synced(&mut self, token: u64) {
        self.outbox.confirm_after_fsync(token);
    }
}

/// What adapters and links store in the broker, from [`Client::stored_state`].
pub struct StoredState<'a> {
    pub(crate) client: &'a mut Client,
}

impl Client {
    pub fn stored_state(&mut self) -> StoredState<'_> {
        StoredState { client: self }
    }
}

impl StoredState<'_> {
    /// Stages setting a row, or with `None` removing it. It survives a crash together with the message published just
    /// before it and the settlements staged since, if their queues share a shard.
    pub fn set_row(&mut self, queue: &str, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.client.access().require_queue(Right::Configure, queue)?;
        let addr = self.client.vhost.read().queue_for(queue, self.client.id)?.addr;
        self.client.outbox.command(
            addr.shard,
            addr.key.id,
            Command::Row { key: key.to_vec(), value: value.map(<[u8]>::to_vec) },
        );
        Ok(())
    }

    pub async fn rows(&mut self, queue: &str) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        self.client.flush();
        self.client.access().require_queue(Right::Configure, queue)?;
        let addr = self.client.vhost.read().queue_for(queue, self.client.id)?.addr;
        self.client.broker.0.call(addr, ReadRows).await
    }
}
