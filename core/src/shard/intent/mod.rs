//! Intents: work that spans shards, and takes effect exactly once in each or not at all.
//!
//! One shard, the home, logs the parts for the others in the frame of its own part. Once that frame is committed, the
//! courier sends each part to its shard, again after any restart or change of leader, until it is answered. The other
//! shard drops repeats, as `senders.rs` describes. When all have answered, the home deletes the intent.

pub(super) mod senders;
pub(super) mod sources;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::senders::{Sender, Senders, Sequence};
use self::sources::Source;
use super::Command;
use super::batch::{BatchAck, BatchOutcome, ShardBatch};
use super::queues::INTENTS;
use super::views::IntentView;
use crate::types::codec;
use crate::types::mailbox::Mailbox;
use crate::types::shard_id::ShardId;

/// The forwarder waits while a shard's open intents are larger than this.
const BACKLOG_BYTES: usize = 16 << 20;

/// Clients' intents are rejected while they are larger than this, which takes a target that is down.
const MAX_BYTES: usize = 256 << 20;

/// An id is at least the shard's time, shifted by this much. So a shard that has lost its data repeats none.
const ID_SHIFT: u32 = 16;

/// The key of the row with the last id. Every other key is an id.
const LAST_ID: &[u8] = b"";

/// Stored by position: do not reorder the fields.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Intent {
    /// At most one for each shard.
    pub parts: Vec<(ShardId, ShardBatch)>,
    pub sources: Vec<Source>,
    /// How many statuses the publishes of all parts share.
    pub statuses: u32,
}

impl Intent {
    pub(super) fn size(&self) -> usize {
        self.parts.iter().map(|(_, part)| part.size()).sum::<usize>() + self.sources.len() * size_of::<Source>()
    }
}

/// An intent that some shards have not answered. Stored by position: do not reorder the fields.
#[derive(Serialize, Deserialize)]
struct OpenIntent {
    intent: Intent,
    refused: Vec<u32>,
    /// How the batch with this intent was numbered, if it came through a relay.
    sent_as: Option<Sequence>,
    /// The intents below this had ended when it was logged.
    ended_below: u64,
    #[serde(skip)]
    watchers: Vec<Arc<BatchAck>>,
    #[serde(skip)]
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct Intents {
    open: BTreeMap<u64, OpenIntent>,
    /// For each other shard, the intents whose part it has not answered, in order.
    unanswered: BTreeMap<ShardId, VecDeque<u64>>,
    last_id: u64,
    pub(super) committed_through: u64,
    bytes: usize,
    /// How many backups want nothing to pass between shards.
    pauses: usize,
}

/// A part that may be sent now.
pub(crate) struct Part {
    pub target: ShardId,
    pub batch: ShardBatch,
    pub statuses: u32,
}

impl Intents {
    fn insert(&mut self, id: u64, mut open: OpenIntent) {
        for (target, _) in &open.intent.parts {
            self.unanswered.entry(*target).or_default().push_back(id);
        }
        open.bytes = open.intent.size();
        self.bytes += open.bytes;
        self.open.insert(id, open);
    }
}

impl IntentView<'_> {
    /// Takes up the rows of [`INTENTS`] and of `SENDERS`, before the shard serves anyone.
    pub(crate) fn recover(&mut self, [intents, senders]: [BTreeMap<Vec<u8>, Vec<u8>>; 2]) -> io::Result<()> {
        self.shard.cx.senders = Senders::decode(senders)?;
        for (key, value) in intents {
            let Ok(id) = key.try_into().map(u64::from_be_bytes) else {
                self.shard.cx.intents.last_id = codec::decode(&value)?;
                continue;
            };
            let mut open: OpenIntent = codec::decode(&value)?;
            open.intent.sources.retain(|source| source.take_again(self.shard));
            self.shard.cx.intents.insert(id, open);
            self.shard.cx.intents.committed_through = id;
        }
        Ok(())
    }

    /// Logs an intent in the open frame. Returns what brings its outcome, unless it has no parts and so has ended.
    pub(super) fn record(
        &mut self,
        intent: Intent,
        refused: Vec<u32>,
        sent_as: Option<Sequence>,
        mailbox: &Arc<Mailbox>,
    ) -> Option<Arc<BatchAck>> {
        if intent.parts.is_empty() {
            intent.sources.into_iter().for_each(|source| source.finish(&refused, self.shard));
            return None;
        }
        let cx = &mut self.shard.cx;
        let id = (cx.intents.last_id + 1).max(cx.clock.now() << ID_SHIFT);
        cx.intents.last_id = id;
        let ended_below = cx.intents.open.keys().next().map_or(id, |&oldest| oldest);
        let ack = BatchAck::new(mailbox);
        let open = OpenIntent { intent, refused, sent_as, ended_below, watchers: vec![ack.clone()], bytes: 0 };
        if cx.journal.durable {
            cx.waiters.add_intent(id);
            self.set_row(&id.to_be_bytes(), Some(codec::encode(&open)));
            self.set_row(LAST_ID, Some(codec::encode(&id)));
        } else {
            cx.intents.committed_through = id;
            self.wake_courier();
        }
        self.shard.cx.intents.insert(id, open);
        Some(ack)
    }

    /// What brings the outcome of a batch that was sent again, if its intent is still open.
    pub(super) fn watch_sent_as(&mut self, sequence: &Sequence, mailbox: &Arc<Mailbox>) -> Option<Arc<BatchAck>> {
        let mut all = self.shard.cx.intents.open.values_mut();
        let open = all.find(|open| open.sent_as.is_some_and(|sent_as| sent_as.names_same_batch(sequence)))?;
        Some(open.watchers.push_mut(BatchAck::new(mailbox)).clone())
    }

    /// The committed parts that are due. `sent` tells how many of its unanswered parts a shard has been sent, or gives
    /// `None` to leave it out.
    pub(crate) fn next_parts(&self, sent: impl Fn(ShardId) -> Option<usize>) -> Vec<Part> {
        let intents = &self.shard.cx.intents;
        let sender = Sender::Shard(self.shard.id());
        let mut parts = Vec::new();
        for (&target, ids) in intents.unanswered.iter().filter(|_| intents.pauses == 0) {
            let first = sent(target).unwrap_or(ids.len()).min(ids.len());
            let mut after = first.checked_sub(1).map_or(0, |before| ids[before]);
            for &number in ids.range(first..).take_while(|&&id| id <= intents.committed_through) {
                let OpenIntent { intent, ended_below, .. } = &intents.open[&number];
                let sequence = Some(Sequence { sender, run: 0, number, after, answered_below: *ended_below });
                let for_target = intent.parts.iter().filter(|(shard, _)| *shard == target);
                parts.extend(for_target.map(|(_, batch)| Part {
                    target,
                    batch: ShardBatch { sequence, ..batch.clone() },
                    statuses: intent.statuses,
                }));
                after = number;
            }
        }
        parts
    }

    /// Takes a shard's answer to its oldest unanswered part. If that ends an intent, returns the outcome and those to
    /// tell once the lock is released.
    pub(crate) fn handle_answer(
        &mut self,
        target: ShardId,
        refused: Vec<u32>,
    ) -> Option<(BatchOutcome, Vec<Arc<BatchAck>>)> {
        let intents = &mut self.shard.cx.intents;
        let id = intents.unanswered.get_mut(&target)?.pop_front()?;
        let open = intents.open.get_mut(&id)?;
        open.refused.extend(refused);
        open.intent.parts.retain(|(shard, _)| *shard != target);
        if !open.intent.parts.is_empty() {
            return None;
        }
        let OpenIntent { intent, mut refused, sent_as, watchers, bytes, .. } = intents.open.remove(&id)?;
        intents.bytes -= bytes;
        refused.sort_unstable();
        refused.dedup();
        intent.sources.into_iter().for_each(|source| source.finish(&refused, self.shard));
        let outcome = BatchOutcome::Applied { refused, placed: Vec::new() };
        if let Some(sequence) = &sent_as {
            self.shard.amend_outcome(sequence, outcome.clone());
        }
        if self.shard.cx.journal.durable {
            self.set_row(&id.to_be_bytes(), None);
        }
        Some((outcome, watchers))
    }

    pub(crate) fn last_id(&self) -> u64 {
        self.shard.cx.intents.last_id
    }

    /// Whether a part of an intent up to `through` is still to be answered by `target`, or with `None` by any shard.
    pub(crate) fn awaits(&self, target: Option<ShardId>, through: u64) -> bool {
        let mut all = self.shard.cx.intents.unanswered.iter();
        all.any(|(&shard, ids)| target.is_none_or(|it| it == shard) && ids.front().is_some_and(|&id| id <= through))
    }

    pub(crate) fn has_backlog(&self) -> bool {
        self.shard.cx.intents.bytes > BACKLOG_BYTES
    }

    pub(super) fn is_full(&self) -> bool {
        self.shard.cx.intents.bytes > MAX_BYTES
    }

    /// Sends no more parts until [`Self::resume`].
    pub(crate) fn pause(&mut self) {
        self.shard.cx.intents.pauses += 1;
    }

    pub(crate) fn resume(&mut self) {
        self.shard.cx.intents.pauses -= 1;
        self.wake_courier();
    }

    /// The courier runs in the forwarder's task.
    pub(super) fn wake_courier(&mut self) {
        let waker = self.shard.forwarder_mailbox().notify();
        self.shard.cx.wakers.extend(waker);
    }

    fn set_row(&mut self, key: &[u8], value: Option<Vec<u8>>) {
        self.shard.log_and_apply(INTENTS, Command::Row { key: key.to_vec(), value });
    }
}
