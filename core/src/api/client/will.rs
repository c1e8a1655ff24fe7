//! Messages that a client leaves with the broker, to be published if it goes without a goodbye.

use std::time::Duration;

use super::Client;
use super::publish::readdress;
use crate::broker::mqtt::wills::{ResolveWill, ScheduleWill, StoredWill};
use crate::broker::mqtt::{ADDR, SHARD, WILLS, row_key};
use crate::types::error::Result;
use crate::types::message::Draft;
use crate::types::time::millis;

/// A stored message that is yet to be revoked or executed. If neither happens, it is published after the broker's
/// next start, or in a cluster once the client's node is lost.
#[derive(Debug)]
pub struct Will(Box<StoredWill>);

impl Client {
    /// Stages storing a message under `name`, which no other client of the vhost may be using. If the broker goes down
    /// first, the message is published `delay` after it starts again. With `retain` it is published as by
    /// [`Self::publish_retained`].
    pub fn set_will(&mut self, name: &str, draft: &Draft<'_>, retain: bool, delay: Duration) -> Result<Will> {
        let draft = &readdress(draft).unwrap_or(*draft);
        self.check_publish(draft)?;
        let stored_will =
            StoredWill { key: row_key(&self.vhost.name, &[name.as_bytes()]), message: draft.to_message()?, retain };
        self.outbox.command(SHARD, WILLS, stored_will.row_with_delay(millis(delay), self.session_epoch)?);
        Ok(Will(Box::new(stored_will)))
    }

    /// Stages dropping the message.
    pub fn cancel_will(&mut self, will: Will) {
        self.outbox.command(SHARD, WILLS, will.0.removal());
    }

    /// Publishes the message after `delay`, whether or not this client is still there by then.
    pub fn publish_will(&mut self, will: Will, delay: Duration) -> Result<()> {
        let stored_will = &will.0;
        let draft = stored_will.message.parts().to_draft(None);
        let outcome = match self.check_publish(&draft) {
            Ok(()) if !delay.is_zero() => {
                self.flush();
                self.broker.0.cast(ADDR, ScheduleWill { stored_will: *will.0, delay: millis(delay) });
                return Ok(());
            }
            Ok(()) if stored_will.retain => self.publish_retained(&draft, None),
            Ok(()) => self.publish(&draft, None),
            Err(error) => Err(error),
        };
        self.cancel_will(will);
        self.flush();
        outcome.map(drop)
    }

    /// Ends the delay of the message that an earlier client left under `name`, if there is one. It is published now,
    /// or without `publish` dropped.
    pub fn resolve_pending_will(&mut self, name: &str, publish: bool) {
        let key = row_key(&self.vhost.name, &[name.as_bytes()]);
        self.broker.0.cast(ADDR, ResolveWill { key, publish });
    }
}
