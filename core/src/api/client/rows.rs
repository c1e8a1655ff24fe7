//! Small keys and values that an adapter keeps with a queue, such as the state of a session. They are as durable as
//! the queue, and go with it.

use std::collections::BTreeMap;

use super::Client;
use crate::broker::auth::Right;
use crate::broker::rpc::queue::ReadRows;
use crate::broker::topology::QueueAddr;
use crate::shard::Command;
use crate::types::error::Result;

impl Client {
    /// Like [`Client::sync`] without the wait: `token` comes back in [`Event::Confirmed`](super::Event::Confirmed).
    pub fn confirm_when_synced(&mut self, token: u64) {
        self.outbox.confirm_after_fsync(token);
    }

    pub(crate) fn stage_row(&mut self, addr: QueueAddr, key: Vec<u8>, value: Option<Vec<u8>>) {
        self.outbox.command(addr.shard, addr.key.id, Command::Row { key, value });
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
    /// Makes the next message that is published survive a crash together with the rows of `queue` that are set right
    /// after it. Such messages keep their order among themselves, but not with the client's others.
    pub fn tie_next_publish(&mut self, queue: &str) -> Result<()> {
        let shard = self.client.vhost.read().queue_for(queue, self.client.id)?.addr.shard;
        self.client.outbox.tie_next_publish_to(shard, &self.client.broker.0.shards);
        Ok(())
    }

    /// Stages setting a row, or with `None` removing it. It survives a crash together with the settlements of the same
    /// flush.
    pub fn set_row(&mut self, queue: &str, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.client.access().require_queue(Right::Configure, queue)?;
        let addr = self.client.vhost.read().queue_for(queue, self.client.id)?.addr;
        self.client.outbox.tie_settlements_to(addr.shard, &self.client.broker.0.shards);
        self.client.stage_row(addr, key.to_vec(), value.map(<[u8]>::to_vec));
        Ok(())
    }

    pub async fn rows(&mut self, queue: &str) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        self.client.flush();
        self.client.authorize(|it| it.require_queue(Right::Configure, queue)).await?;
        let addr = self.client.vhost.read().queue_for(queue, self.client.id)?.addr;
        self.client.broker.0.call(addr, ReadRows).await
    }
}
