//! Recalling delayed messages, and ending transactions.

use std::time::Duration;

use super::send::hash_of_producer;
use crate::api::topics::Topics;
use crate::broker::auth::Right;
use crate::broker::rpc::topic::pending::{Commit, PollChecks, Withdraw};
use crate::shard::{DELAYED, HALF, PendingState, PolledMessage};
use crate::types::error::{Error, Result};
use crate::types::topic::{Stored, read_handle, write_handle};

/// The broker asks what became of a transaction. The answer is [`Topics::end_transaction`], or silence.
#[derive(Debug)]
#[non_exhaustive]
pub struct Check {
    pub transaction_id: String,
    /// The half message. It has no offset yet, so its `offset` field means nothing.
    pub message: Stored,
}

impl Topics<'_> {
    /// Cancels a delayed message that is not yet due, with any repeats of it, and returns its id. It is idempotent.
    pub async fn recall(self, topic: &str, handle: &str) -> Result<String> {
        let addr = self.client.locate_topic(Right::Write, topic)?.addr;
        let unknown = || Error::invalid("handle", format!("topic '{topic}' knows no delayed message by it"));
        let (seq, id) = read_handle(addr.key.id, DELAYED, handle).ok_or_else(unknown)?;
        match self.client.broker().0.call(addr, Withdraw(DELAYED, seq)).await? {
            PendingState::Withdrawn => Ok(id.to_owned()),
            PendingState::Released => {
                Err(Error::invalid("handle", "the message is due, and can no longer be recalled"))
            }
            PendingState::Pending | PendingState::Unknown => Err(unknown()),
        }
    }

    /// Commits a half message or rolls it back. Both are idempotent. Committing after a rollback, or the reverse, fails.
    pub async fn end_transaction(self, topic: &str, transaction_id: &str, commit: bool) -> Result<()> {
        let found = self.client.locate_topic(Right::Write, topic)?;
        let shared = &self.client.broker().0;
        let refuse = |problem: &str| Err(Error::invalid("transaction", problem));
        let state = match read_handle(found.addr.key.id, HALF, transaction_id) {
            Some((seq, _)) if commit => shared.call(found.addr, Commit { seq, shard: found.addr.shard }).await?,
            Some((seq, _)) => shared.call(found.addr, Withdraw(HALF, seq)).await?,
            None => PendingState::Unknown,
        };
        match (state, commit) {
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
    pub async fn await_checks(self, topic: &str, producer: &str, wait: Duration) -> Result<Vec<Check>> {
        let addr = self.client.locate_topic(Right::Write, topic)?.addr;
        let all_polled =
            self.client.broker().0.call(addr, PollChecks { producer: hash_of_producer(producer), wait }).await?;
        // The permission may have gone meanwhile.
        self.client.access().require_queue(Right::Write, topic)?;
        let check = |polled: PolledMessage| Check {
            transaction_id: write_handle(addr.key.id, HALF, polled.receipt.offset, "tx"),
            message: polled.into_stored(addr.key.id),
        };
        Ok(all_polled.into_iter().map(check).collect())
    }
}
