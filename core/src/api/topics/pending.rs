//! Recalling delayed messages, and ending transactions.

use std::time::Duration;

use super::send::hash_of_producer;
use crate::api::topics::Topics;
use crate::broker::auth::Right;
use crate::broker::members::hash_of_producer_group;
use crate::broker::rpc::topic::pending::TakeChecks;
use crate::broker::rpc::topic::pending::{Commit, PollChecks, Withdraw};
use crate::broker::topics::LocatedTopic;
use crate::shard::{DELAYED, HALF, PendingState};
use crate::types::error::{Error, Result};
use crate::types::ids::Seq;
use crate::types::topic::MessageNumber;
use crate::types::topic::{Stored, read_handle, write_handle};

/// The broker asks what became of a transaction. The answer is [`Topics::end_transaction`], or silence.
#[derive(Debug)]
#[non_exhaustive]
pub struct Check {
    pub transaction_id: String,
    /// The same for [`Topics::end_numbered_transaction`].
    pub number: MessageNumber,
    /// The half message. It has no offset yet, so its `offset` field means nothing.
    pub message: Stored,
}

impl Check {
    fn of(message: Stored) -> Self {
        Self {
            transaction_id: write_handle(message.topic, HALF, message.offset, "tx"),
            number: MessageNumber::new(message.topic, HALF, message.offset),
            message,
        }
    }
}

impl Topics<'_> {
    /// Cancels a delayed message that is not yet due, with any repeats of it, and returns its id. It is idempotent.
    pub async fn recall(self, topic: &str, handle: &str) -> Result<String> {
        let addr = self.client.authorize(|_| self.client.locate_topic(Right::Write, topic)).await?.addr;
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
        let found = self.client.authorize(|_| self.client.locate_topic(Right::Write, topic)).await?;
        self.end_half(&found, read_handle(found.addr.key.id, HALF, transaction_id).map(|(seq, _)| seq), commit).await
    }

    /// Like [`Self::end_transaction`], by the half message's number.
    pub async fn end_numbered_transaction(self, number: MessageNumber, commit: bool) -> Result<()> {
        self.end_half(&self.locate_number(Right::Write, number, Some(HALF))?, Some(number.seq()), commit).await
    }

    async fn end_half(self, found: &LocatedTopic, seq: Option<Seq>, commit: bool) -> Result<()> {
        let (shared, topic) = (&self.client.broker().0, &found.config.name);
        let refuse = |problem: &str| Err(Error::invalid("transaction", problem));
        let state = match seq {
            Some(seq) if commit => shared.call(found.addr, Commit { seq, shard: found.addr.shard }).await?,
            Some(seq) => shared.call(found.addr, Withdraw(HALF, seq)).await?,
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
        let addr = self.client.authorize(|_| self.client.locate_topic(Right::Write, topic)).await?.addr;
        let all_polled =
            self.client.broker().0.call(addr, PollChecks { producer: hash_of_producer(producer), wait }).await?;
        // The permission may have gone meanwhile.
        self.client.authorize(|it| it.require_queue(Right::Write, topic)).await?;
        Ok(all_polled.into_iter().map(|polled| Check::of(polled.into_stored(addr.key.id))).collect())
    }

    /// Takes the questions that only a producer of this group is asked. [`Notice::ChecksDue`](super::Notice::ChecksDue)
    /// says when there are some.
    pub async fn take_checks(self, topic: &str, producer_group: &str) -> Result<Vec<Check>> {
        let addr = self.client.authorize(|_| self.client.locate_topic(Right::Write, topic)).await?.addr;
        let due = self.client.broker().0.call(addr, TakeChecks(hash_of_producer_group(producer_group))).await?;
        Ok(due.into_iter().map(Check::of).collect())
    }
}
