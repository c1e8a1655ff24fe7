//! Recalling delayed messages, and ending transactions.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Stored;
use super::receipt::{read_ticket, write_ticket};
use super::receive::OpenPoll;
use super::repeats::repeats_of;
use super::send::hash_of_producer;
use crate::access::Right;
use crate::call::{Call, Venue};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::shard::{Consignment, DELAYED, Fate, HALF, Handout, Hold, Level, Seq, Wanted};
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
        let (seq, id) = read_ticket(place.key.id, DELAYED, handle).ok_or_else(unknown)?;
        match self.broker().0.ask(place, Withdraw(DELAYED, seq)).await? {
            Fate::Withdrawn => Ok(id.to_owned()),
            Fate::Released => Err(Error::invalid("handle", "the message is due, and can no longer be recalled")),
            Fate::Parked | Fate::Unknown => Err(unknown()),
        }
    }

    /// Commits a half message or rolls it back. Repeating that is no mistake, and contradicting it is.
    pub async fn end_transaction(&self, topic: &str, transaction_id: &str, commit: bool) -> Result<()> {
        let (found, shared) = (self.topic(Right::Write, topic)?, &self.broker().0);
        let refuse = |problem: &str| Err(Error::invalid("transaction", problem));
        let fate = match read_ticket(found.place.key.id, HALF, transaction_id) {
            Some((seq, _)) if commit => {
                shared.ask(found.place, Commit { seq, dedup: found.settings.dedup_window.is_some() }).await?
            }
            Some((seq, _)) => shared.ask(found.place, Withdraw(HALF, seq)).await?,
            None => Fate::Unknown,
        };
        match (fate, commit) {
            (Fate::Released, true) | (Fate::Withdrawn, false) => Ok(()),
            (Fate::Released, false) => refuse("it has been committed"),
            (Fate::Withdrawn, true) => refuse("it has been rolled back"),
            (Fate::Parked | Fate::Unknown, _) => refuse(&format!("topic '{topic}' knows none by this id")),
        }
    }

    /// Waits until the broker has questions for a producer of the topic, or for `wait`. Call it in a loop.
    ///
    /// A transaction is put to the producer that began it, or if that one is not asking to any other.
    pub async fn await_checks(&self, topic: &str, producer: &str, wait: Duration) -> Result<Vec<Check>> {
        let place = self.topic(Right::Write, topic)?.place;
        let handouts = self.broker().0.ask(place, AwaitChecks { producer: hash_of_producer(producer), wait }).await?;
        // The permission may have gone meanwhile.
        self.require_queue(Right::Write, topic)?;
        let check = |handout: Handout| Check {
            transaction_id: write_ticket(place.key.id, HALF, handout.receipt.offset, "tx"),
            message: handout.into_stored(place.key.id),
        };
        Ok(handouts.into_iter().map(check).collect())
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Withdraw(Level, Seq);

impl Call for Withdraw {
    type Answer = Fate;

    async fn run(self, at: Venue) -> Result<Fate> {
        let (Self(level, seq), dialects) = (self, at.shared.environment.dialects.clone());
        let repeats = match level {
            DELAYED => at.read(move |engine, topic| Ok(repeats_of(engine, topic, seq, &dialects))).await?,
            _ => Vec::new(),
        };
        let fate = at.engine.with(|shard| {
            for repeat in repeats {
                shard.withdraw(at.queue, level, repeat);
            }
            shard.withdraw(at.queue, level, seq)
        });
        at.sync().await.map(|()| fate)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Commit {
    seq: Seq,
    dedup: bool,
}

impl Call for Commit {
    type Answer = Fate;

    async fn run(self, at: Venue) -> Result<Fate> {
        let Self { seq, dedup } = self;
        let mut fate = at.engine.with(|shard| shard.fate(at.queue, HALF, seq));
        if fate == Fate::Parked {
            let mut copy = Consignment::default();
            // It is missing only if it was decided just now, and then no copy is needed.
            for stored in at.read(move |engine, topic| engine.stored(topic, HALF, seq..seq + 1)).await? {
                let parts = stored.message.parts();
                let properties = at.shared.environment.dialects.get(parts.dialect).decode(parts.properties);
                copy.push(&parts.to_draft(None), &properties, Hold::by_header(&properties), dedup)?;
            }
            at.await_room().await;
            fate = at.engine.with(|shard| match copy.parcels.is_empty() {
                true => shard.fate(at.queue, HALF, seq),
                false => shard.release_half(at.queue, seq, copy),
            });
        }
        at.sync().await.map(|()| fate)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct AwaitChecks {
    producer: u32,
    wait: Duration,
}

impl Call for AwaitChecks {
    type Answer = Vec<Handout>;

    async fn run(self, at: Venue) -> Result<Vec<Handout>> {
        let (reply, answer) = tokio::sync::oneshot::channel();
        let hide_for = millis(at.shared.options.topics.check_interval);
        let wanted = Wanted { most: CHECKS_AT_ONCE, hide_for, is_patient: true, caller: self.producer, reply };
        at.engine.with(|shard| shard.await_checks(at.queue, wanted));
        OpenPoll::new(&at, None, answer).finish(self.wait, false).await
    }
}
