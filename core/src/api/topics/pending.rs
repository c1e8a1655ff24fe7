//! Recalling delayed messages, and ending transactions.

use std::time::Duration;

use super::send::hash_of_producer;
use crate::api::client::Client;
use crate::broker::auth::Right;
use crate::broker::rpc::topic::pending::{Commit, PollChecks, Withdraw};
use crate::shard::{DELAYED, HALF, PendingState, PolledMessage};
use crate::types::error::{Error, Result};
use crate::types::topic::{Stored, read_handle, write_handle};

/// The broker asks what became of a transaction. The answer is [`Client::end_transaction`], or silence.
#[derive(Debug)]
#[non_exhaustive]
pub struct Check {
    pub transaction_id: String,
    /// It has no offset yet, so the one in here means nothing.
    pub message: Stored,
}

impl Client {
    /// Cancels a delayed message that is not yet due, with any repeats of it, and returns its id. It is idempotent.
    pub async fn recall(&self, topic: &str, handle: &str) -> Result<String> {
        let place = self.topic(Right::Write, topic)?.place;
        let unknown = || Error::invalid("handle", format!("topic '{topic}' knows no delayed message by it"));
        let (seq, id) = read_handle(place.key.id, DELAYED, handle).ok_or_else(unknown)?;
        match self.broker().0.call(place, Withdraw(DELAYED, seq)).await? {
            PendingState::Withdrawn => Ok(id.to_owned()),
            PendingState::Released => {
                Err(Error::invalid("handle", "the message is due, and can no longer be recalled"))
            }
            PendingState::Pending | PendingState::Unknown => Err(unknown()),
        }
    }

    /// Commits a half message or rolls it back. Repeating that is no mistake, and contradicting it is.
    pub async fn end_transaction(&self, topic: &str, transaction_id: &str, commit: bool) -> Result<()> {
        let (found, shared) = (self.topic(Right::Write, topic)?, &self.broker().0);
        let refuse = |problem: &str| Err(Error::invalid("transaction", problem));
        let fate = match read_handle(found.place.key.id, HALF, transaction_id) {
            Some((seq, _)) if commit => shared.call(found.place, Commit { seq, shard: found.place.shard }).await?,
            Some((seq, _)) => shared.call(found.place, Withdraw(HALF, seq)).await?,
            None => PendingState::Unknown,
        };
        match (fate, commit) {
            (PendingState::Released, true) | (PendingState::Withdrawn, false) => Ok(()),
            (PendingState::Released, false) => refuse("it has been committed"),
            (PendingState::Withdrawn, true) => refuse("it has been rolled back"),
            (PendingState::Pending | PendingState::Unknown, _) => {
                refuse(&format!("topic '{topic}' knows none by this id"))
            }
        }
    }

    /// Waits until the broker has questions for a producer of the topic, or for `wait`. Call it in a loop.
    ///
    /// A transaction is put to the producer that began it, or if that one is not asking to any other.
    pub async fn await_checks(&self, topic: &str, producer: &str, wait: Duration) -> Result<Vec<Check>> {
        let place = self.topic(Right::Write, topic)?.place;
        let all_polled = self.broker().0.call(place, PollChecks { producer: hash_of_producer(producer), wait }).await?;
        // The permission may have gone meanwhile.
        self.require_queue(Right::Write, topic)?;
        let check = |polled: PolledMessage| Check {
            transaction_id: write_handle(place.key.id, HALF, polled.receipt.offset, "tx"),
            message: polled.into_stored(place.key.id),
        };
        Ok(all_polled.into_iter().map(check).collect())
    }
}
