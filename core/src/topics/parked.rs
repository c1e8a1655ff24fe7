//! Recalling delayed messages, and ending transactions.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Stored;
use super::receipt::{read_handle, write_handle};
use super::receive::OpenPoll;
use super::repeats::repeats_of;
use super::send::hash_of_producer;
use crate::access::Right;
use crate::call::{RpcContext, ShardRpc};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::shard::{DELAYED, HALF, Hold, LaneId, PendingState, PollRequest, PolledMessage, Seq, TopicBatch};
use crate::time::millis;

const CHECKS_AT_ONCE: usize = 32;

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
            Some((seq, _)) if commit => {
                shared.call(found.place, Commit { seq, dedup: found.settings.dedup_window.is_some() }).await?
            }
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

#[derive(Serialize, Deserialize)]
pub(crate) struct Withdraw(LaneId, Seq);

impl ShardRpc for Withdraw {
    type Response = PendingState;

    async fn run(self, at: RpcContext) -> Result<PendingState> {
        let (Self(lane_id, seq), dialects) = (self, at.shared.environment.dialects.clone());
        let repeats = match lane_id {
            DELAYED => at.run_blocking(move |engine, topic| Ok(repeats_of(engine, topic, seq, &dialects))).await?,
            _ => Vec::new(),
        };
        let fate = at.engine.with(|shard| {
            for repeat in repeats {
                shard.withdraw(at.queue, lane_id, repeat);
            }
            shard.withdraw(at.queue, lane_id, seq)
        });
        at.fsync().await.map(|()| fate)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Commit {
    seq: Seq,
    dedup: bool,
}

impl ShardRpc for Commit {
    type Response = PendingState;

    async fn run(self, at: RpcContext) -> Result<PendingState> {
        let Self { seq, dedup } = self;
        let mut fate = at.engine.with(|shard| shard.pending_state(at.queue, HALF, seq));
        if fate == PendingState::Pending {
            let mut copy = TopicBatch::default();
            // It is missing only if it was decided just now, and then no copy is needed.
            for stored in at.run_blocking(move |engine, topic| engine.stored(topic, HALF, seq..seq + 1)).await? {
                let parts = stored.message.parts();
                let properties = at.shared.environment.dialects.get(parts.dialect).decode(parts.properties);
                copy.push(&parts.to_draft(None), &properties, Hold::by_header(&properties), dedup)?;
            }
            at.await_room().await;
            fate = at.engine.with(|shard| match copy.items.is_empty() {
                true => shard.pending_state(at.queue, HALF, seq),
                false => shard.release_half(at.queue, seq, copy),
            });
        }
        at.fsync().await.map(|()| fate)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PollChecks {
    producer: u32,
    wait: Duration,
}

impl ShardRpc for PollChecks {
    type Response = Vec<PolledMessage>;

    async fn run(self, at: RpcContext) -> Result<Vec<PolledMessage>> {
        let (reply, answer) = tokio::sync::oneshot::channel();
        let hide_for = millis(at.shared.options.topics.check_interval);
        let wanted = PollRequest { most: CHECKS_AT_ONCE, hide_for, is_patient: true, caller: self.producer, reply };
        at.engine.with(|shard| shard.await_checks(at.queue, wanted));
        OpenPoll::new(&at, None, answer).finish(self.wait, false).await
    }
}
