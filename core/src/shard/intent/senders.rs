//! Applying each numbered batch once, however often it is sent and whichever leader gets it.
//!
//! A sender is a node's relay, or another shard with its intents. The shard logs the sender's last number in the frame
//! of the batch, and with it any outcome that is not a plain success, until the sender has heard it.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use crate::shard::batch::BatchOutcome;
use crate::shard::queues::SENDERS;
use crate::shard::{Command, Shard};
use crate::types::codec;
use crate::types::shard_id::ShardId;

/// Stored by position: add variants at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Sender {
    Node(u8),
    Shard(ShardId),
}

/// The place of a batch among those of its sender.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Sequence {
    pub sender: Sender,
    /// Tells apart a node's runs, each of which counts from one.
    pub run: u64,
    pub number: u64,
    /// The batch may be applied only after the one with this number.
    pub after: u64,
    /// The sender will not ask again for the outcomes of batches below this.
    pub answered_below: u64,
}

impl Sequence {
    pub(crate) fn is_of_intent(&self) -> bool {
        matches!(self.sender, Sender::Shard(_))
    }

    pub(super) fn names_same_batch(&self, other: &Self) -> bool {
        (self.sender, self.run, self.number) == (other.sender, other.run, other.number)
    }
}

#[derive(Default)]
pub(crate) struct Senders(BTreeMap<Sender, Progress>);

#[derive(Default)]
struct Progress {
    run: u64,
    last: u64,
    outcomes: BTreeMap<u64, BatchOutcome>,
}

/// The number in the key of the row that holds a sender's run and last number. No batch has it.
const PROGRESS: u64 = 0;

impl Senders {
    pub(super) fn decode(rows: BTreeMap<Vec<u8>, Vec<u8>>) -> io::Result<Self> {
        let mut senders = Self::default();
        for (key, value) in rows {
            let (sender, number) = codec::decode(&key)?;
            let progress = senders.0.entry(sender).or_default();
            match number {
                PROGRESS => (progress.run, progress.last) = codec::decode(&value)?,
                number => drop(progress.outcomes.insert(number, codec::decode(&value)?)),
            }
        }
        Ok(senders)
    }

    /// Everything that the sender has numbered up to this has been applied.
    pub(crate) fn last_of(&self, sender: Sender, run: u64) -> u64 {
        self.0.get(&sender).filter(|progress| progress.run == run).map_or(0, |progress| progress.last)
    }

    /// `None` for a batch that is new.
    pub(crate) fn outcome_of(&self, sequence: &Sequence) -> Option<BatchOutcome> {
        let progress =
            self.0.get(&sequence.sender).filter(|it| it.run == sequence.run && sequence.number <= it.last)?;
        Some(progress.outcomes.get(&sequence.number).cloned().unwrap_or(BatchOutcome::ACCEPTED))
    }

    pub(crate) fn is_next(&self, sequence: &Sequence) -> bool {
        sequence.after <= self.last_of(sequence.sender, sequence.run)
    }
}

impl Shard {
    pub(crate) fn senders(&self) -> &Senders {
        &self.cx.senders
    }

    /// Logs that a numbered request has been dealt with, unless that is known.
    pub(crate) fn record_outcome(&mut self, sequence: Option<&Sequence>, outcome: BatchOutcome) {
        let Some(sequence @ &Sequence { sender, run, number, .. }) = sequence else { return };
        let progress = self.cx.senders.0.entry(sender).or_default();
        let is_new_run = progress.run != run;
        if !is_new_run && number <= progress.last {
            return;
        }
        (progress.run, progress.last) = (run, number);
        let heard_below = if is_new_run { u64::MAX } else { sequence.answered_below };
        let heard: Vec<_> = progress.outcomes.extract_if(..heard_below, |_, _| true).map(|(heard, _)| heard).collect();
        for number in heard {
            self.set_sender_row(sender, number, None);
        }
        self.set_sender_row(sender, PROGRESS, Some(codec::encode(&(run, number))));
        self.amend_outcome(sequence, outcome);
    }

    /// Replaces the outcome of a batch that has been recorded.
    pub(super) fn amend_outcome(&mut self, sequence: &Sequence, outcome: BatchOutcome) {
        let is_plain =
            matches!(&outcome, BatchOutcome::Applied { refused, placed } if refused.is_empty() && placed.is_empty());
        if let Some(progress) =
            self.cx.senders.0.get_mut(&sequence.sender).filter(|it| it.run == sequence.run && !is_plain)
        {
            let value = codec::encode(&outcome);
            progress.outcomes.insert(sequence.number, outcome);
            self.set_sender_row(sequence.sender, sequence.number, Some(value));
        }
    }

    fn set_sender_row(&mut self, sender: Sender, number: u64, value: Option<Vec<u8>>) {
        // A scratch shard is never recovered.
        if self.cx.journal.durable {
            self.log_and_apply(SENDERS, Command::Row { key: codec::encode(&(sender, number)), value });
        }
    }
}
