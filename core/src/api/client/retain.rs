//! Retained messages: the last one for each routing key, for those who subscribe later.

use std::ops::Range;

use super::Client;
use super::publish::Routed;
use crate::broker::mqtt::retained::Retained;
use crate::broker::mqtt::{SHARD, retained};
use crate::types::error::Result;
use crate::types::message::Draft;

impl Client {
    /// Like [`Self::publish`], and the message also replaces the one retained for its exchange and routing key. One
    /// without a body only removes that.
    ///
    /// `token` covers the queues. [`Self::confirm_when_synced`] covers the retained message.
    pub fn publish_retained(&mut self, draft: &Draft<'_>, token: Option<u64>) -> Result<Routed> {
        self.check_publish(draft)?;
        let (owner, command) = retained::command(&self.vhost.name, draft, self.broker.0.environment.clock.now())?;
        // Stored before it is routed, so that a client that binds and then looks cannot miss it both ways.
        self.outbox.command(SHARD, owner, command);
        self.flush();
        self.publish(draft, token)
    }

    /// Returns the first retained messages whose routing keys are in `keys`, in order, and moves the start of `keys`
    /// past them. Call it until `keys` is empty: it may find none before that.
    ///
    /// It checks no permission. Show a client only the messages that one of its bindings matches.
    pub async fn next_retained(&mut self, exchange: &str, keys: &mut Range<Vec<u8>>) -> Result<Vec<Retained>> {
        self.flush();
        retained::next(&self.broker.0, &self.vhost.name, exchange.as_bytes(), keys).await
    }
}
