//! Wills: messages that a client leaves with the broker, to be published if it goes without disconnecting.

use std::time::Duration;

use super::Client;
use super::publish::readdress;
use crate::broker::mqtt::wills::{ResolveWill, StoredWill};
use crate::broker::mqtt::{ADDR, SHARD, WILLS, row_key};
use crate::types::budget::{Charge, MemoryUse};
use crate::types::error::{Error, Result};
use crate::types::message::Draft;
use crate::types::time::millis;

/// A smaller will is part of what any connection costs, and is never refused.
const COUNTED_FROM: usize = 1 << 10;

/// A stored message that is yet to be cancelled or published. If neither happens, it is published after the broker's
/// next start, or in a cluster once the client's node is lost.
#[derive(Debug)]
pub struct Will(Box<StoredWill>);

/// A client's wills, from [`Client::wills`].
pub struct Wills<'a> {
    pub(crate) client: &'a mut Client,
}

impl Client {
    pub fn wills(&mut self) -> Wills<'_> {
        Wills { client: self }
    }
}

impl Will {
    /// Keeps what [`Wills::reserve`] has given, until the will is cancelled or published.
    pub fn keep(&mut self, room: Charge) {
        self.0.message.tie(room);
    }
}

impl Wills<'_> {
    /// Reserves memory for a will of this size, unless it is small. It fails once wills have used up their share.
    pub fn reserve(&self, bytes: usize) -> Result<Option<Charge>> {
        if bytes < COUNTED_FROM {
            return Ok(None);
        }
        let budget = self.client.broker.memory_budget();
        let room = budget.try_reserve_share(MemoryUse::Wills, bytes, budget.limit() / 8);
        room.map(Some).ok_or(Error::ShortOfMemory("more large wills"))
    }

    /// Stages storing a message under `name`, which no other client of the vhost may be using. If the broker goes down
    /// first, the message is published `delay` after it starts again. With `retain` it is published as by
    /// [`RetainedMessages::publish`](super::retain::RetainedMessages::publish).
    pub fn set(&mut self, name: &str, draft: &Draft<'_>, retain: bool, delay: Duration) -> Result<Will> {
        let draft = &readdress(draft).unwrap_or(*draft);
        self.client.check_publish(draft)?;
        let stored_will = StoredWill {
            key: row_key(&self.client.vhost.name, &[name.as_bytes()]),
            message: draft.to_message()?,
            retain,
        };
        self.client.outbox.command(SHARD, WILLS, stored_will.row_with_delay(millis(delay), self.client.session_epoch)?);
        Ok(Will(Box::new(stored_will)))
    }

    /// Stages dropping the message.
    pub fn cancel(&mut self, will: Will) {
        self.client.outbox.command(SHARD, WILLS, will.0.removal());
    }

    /// Publishes the message after `delay`, whether or not this client is still there by then.
    pub fn publish(&mut self, will: Will, delay: Duration) -> Result<()> {
        self.client.require_session()?;
        let stored_will = *will.0;
        let draft = stored_will.message.parts().to_draft(None);
        let mut outcome = self.client.check_publish(&draft);
        if self.client.session.identity.outside.as_ref().is_some_and(|login| login.has_expired()) {
            let user = self.client.user().to_owned();
            outcome = Err(Error::LoginRefused { user, problem: "its credentials have expired" });
        }
        if outcome.is_ok() && delay.is_zero() {
            // The will's row goes with its message, so that it is not published again if this node is lost.
            self.client.outbox.tie_next_publish_to(SHARD, &self.client.broker.0.shards);
            outcome = match stored_will.retain {
                true => self.client.retained().publish(&draft, None).map(drop),
                false => self.client.publish(&draft, None).map(drop),
            };
        }
        if outcome.is_err() || delay.is_zero() {
            self.client.outbox.command(SHARD, WILLS, stored_will.removal());
        }
        self.client.flush();
        // A node without a lease publishes nothing, so even a will without a delay is followed up.
        outcome.map(|()| self.client.broker.0.leave_will(stored_will, millis(delay), self.client.session_epoch))
    }

    /// Ends the delay of the message that an earlier client left under `name`, if there is one. It is published now,
    /// or without `publish` dropped.
    pub fn resolve_pending(&mut self, name: &str, publish: bool) {
        let key = row_key(&self.client.vhost.name, &[name.as_bytes()]);
        if self.client.require_session().is_ok() {
            self.client.broker.0.cast(ADDR, ResolveWill { key, publish });
        }
    }
}
