//! Messages that a client leaves with the broker, to be published if it goes without a goodbye.

use std::time::Duration;

use super::Client;
use super::publish::readdress;
use crate::error::Result;
use crate::kept::{BEQUESTS, ConcludeBequest, Estate, PLACE, SHARD, ScheduleBequest, row_key};
use crate::message::Draft;
use crate::time::millis;

/// A stored message that is yet to be revoked or executed. If neither happens, it is published after the broker's
/// next start, or in a cluster once the client's node is lost.
#[derive(Debug)]
pub struct Bequest(Box<Estate>);

impl Client {
    /// Stages storing a message under `name`, which no other client of the vhost may be using. If the broker goes down
    /// first, the message is published `delay` after it starts again. With `retain` it is published as by
    /// [`Self::publish_retained`].
    pub fn bequeath(&mut self, name: &str, draft: &Draft<'_>, retain: bool, delay: Duration) -> Result<Bequest> {
        let draft = &readdress(draft).unwrap_or(*draft);
        self.check_publish(draft)?;
        let estate =
            Estate { key: row_key(&self.vhost.name, &[name.as_bytes()]), message: draft.to_message()?, retain };
        self.outbox.command(SHARD, BEQUESTS, estate.row_with_delay(millis(delay), self.tenure)?);
        Ok(Bequest(Box::new(estate)))
    }

    /// Stages dropping the message.
    pub fn revoke_bequest(&mut self, bequest: Bequest) {
        self.outbox.command(SHARD, BEQUESTS, bequest.0.removal());
    }

    /// Publishes the message after `delay`, whether or not this client is still there by then.
    pub fn execute_bequest(&mut self, bequest: Bequest, delay: Duration) -> Result<()> {
        let estate = &bequest.0;
        let draft = estate.message.parts().to_draft(None);
        let outcome = match self.check_publish(&draft) {
            Ok(()) if !delay.is_zero() => {
                self.flush();
                self.broker.0.tell(PLACE, ScheduleBequest { estate: *bequest.0, delay: millis(delay) });
                return Ok(());
            }
            Ok(()) if estate.retain => self.publish_retained(&draft, None),
            Ok(()) => self.publish(&draft, None),
            Err(error) => Err(error),
        };
        self.revoke_bequest(bequest);
        self.flush();
        outcome.map(drop)
    }

    /// Ends the delay of the message that an earlier client left under `name`, if there is one. It is published now,
    /// or without `publish` dropped.
    pub fn conclude_bequest(&mut self, name: &str, publish: bool) {
        let key = row_key(&self.vhost.name, &[name.as_bytes()]);
        self.broker.0.tell(PLACE, ConcludeBequest { key, publish });
    }
}
