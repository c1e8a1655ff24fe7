//! Small keys and values that an adapter keeps with a queue, such as the state of a session. They are as durable as
//! the queue, and go with it.

use std::collections::BTreeMap;

use super::Client;
use crate::broker::auth::Right;
use crate::broker::rpc::queue::ReadRows;
use crate::shard::Command;
use crate::types::error::Result;

impl Client {
    /// Stages setting a row, or with `None` removing it. It survives a crash together with the message published just
    /// before it and the settlements staged since, if their queues share a shard.
    pub fn set_row(&mut self, queue: &str, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.require_queue(Right::Configure, queue)?;
        let place = self.vhost.read().queue_for(queue, self.id)?.place;
        self.outbox.command(
            place.shard,
            place.key.id,
            Command::Row { key: key.to_vec(), value: value.map(<[u8]>::to_vec) },
        );
        Ok(())
    }

    pub async fn rows(&mut self, queue: &str) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        self.flush();
        self.require_queue(Right::Configure, queue)?;
        let place = self.vhost.read().queue_for(queue, self.id)?.place;
        self.broker.0.call(place, ReadRows).await
    }

    /// Like [`Self::sync`] without the wait: `token` comes back in [`Event::Confirmed`](super::Event::Confirmed).
    pub fn confirm_when_synced(&mut self, token: u64) {
        self.outbox.confirm_after_fsync(token);
    }
}
