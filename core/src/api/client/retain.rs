//! Retained messages: the last one for each routing key, for those who subscribe later.

use std::ops::Range;

use super::Client;
use super::publish::Routed;
use crate::broker::mqtt::retained::Retained;
use crate::broker::mqtt::{SHARD, retained};
use crate::types::error::Result;
use crate::types::message::Draft;

/// The retained messages of a client's vhost, from [`Client::retained`].
pub struct RetainedMessages<'a> {
    pub(crate) client: &'a mut Client,
}

impl Client {
    pub fn retained(&mut self) -> RetainedMessages<'_> {
        RetainedMessages { client: self }
    }
}

impl RetainedMessages<'_> {
    /// Like [`Client::publish`], and the message also replaces the one retained for its exchange and routing key. One
    /// without a body only removes that.
    ///
    /// `token` covers the queues. [`Client::confirm_when_synced`] covers the retained message.
    pub fn publish(&mut self, draft: &Draft<'_>, token: Option<u64>) -> Result<Routed> {
        self.client.check_publish(draft)?;
        let (owner, command) =
            retained::command(&self.client.vhost.name, draft, self.client.broker.0.environment.clock.now())?;
        // Stored before it is routed, so that a client that binds and then looks cannot miss it both ways.
        self.client.outbox.command(SHARD, owner, command);
        self.client.flush();
        self.client.publish(draft, token)
    }

    /// Returns the first retained messages whose routing keys are in `keys`, in order, and moves the start of `keys`
    /// past them. Call it until `keys` is empty: it may find none before that.
    ///
    /// It checks no permission. Show a client only the messages that one of its bindings matches.
    pub async fn next(&mut self, exchange: &str, keys: &mut Range<Vec<u8>>) -> Result<Vec<Retained>> {
        self.client.flush();
        retained::next(&self.client.broker.0, &self.client.vhost.name, exchange.as_bytes(), keys).await
    }
}
