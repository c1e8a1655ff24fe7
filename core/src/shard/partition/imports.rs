//! Taking in another broker's messages, and its groups' positions. A source's ledger is written in the frame of its
//! messages, so after any crash a message is in both or in neither.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::commits::{self, Status};
use super::{Attempt, Loaded, retries};
use crate::shard::context::Context;
use crate::shard::log::command::Command;
use crate::shard::log::entry::ReaderId;
use crate::shard::queue::Queue;
use crate::shard::queue::publish::{Publishes, Report};
use crate::shard::topic::hold::Placed;
use crate::shard::topic::{self, GroupConfig, TopicCommand, visibility};
use crate::shard::views::PartitionView;
use crate::types::codec;
use crate::types::error::{Error, Result};
use crate::types::ids::{PartitionId, QueueKey, Seq};
use crate::types::topic::Ledger;
use crate::types::topic::options::MOST_ATTEMPTS;

/// How many messages one hold of the lock looks at one by one.
const SLICE: u64 = 4096;

/// Messages of one source, in its order.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ImportBatch {
    pub source: String,
    pub partition: PartitionId,
    pub retries_of: Option<String>,
    /// One for each of `publishes`.
    pub places: Vec<SourcePlace>,
    pub publishes: Publishes,
}

/// What a source says of a message.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SourcePlace {
    pub offset: u64,
    /// Any number that another message at this offset would not have.
    pub mark: u64,
    /// For a retry, how often its group has failed at it.
    pub failures: u32,
}

impl PartitionView<'_> {
    /// Changes with every import, and so shows whether a ledger that was read outside the lock is still current.
    pub(crate) fn import_version(&mut self, key: QueueKey) -> Result<u64> {
        Ok(self.topic(key)?.0.topic.as_ref().map_or(0, |topic| topic.import_version))
    }

    /// Appends the messages that the source's current `ledger` lacks, and returns how many those are.
    pub(crate) fn import(
        &mut self,
        key: QueueKey,
        mut ledger: Ledger,
        ImportBatch { source, partition, retries_of, places, mut publishes }: ImportBatch,
        config: impl Fn() -> GroupConfig,
    ) -> Result<usize> {
        let (queue, cx) = self.topic(key)?;
        let (known, new) = places.split_at(places.partition_point(|place| place.offset < ledger.next()));
        if (ledger.partition, &ledger.retries_of) != (partition, &retries_of) {
            return Err(Error::invalid("source", format!("'{source}' has gone to another partition or group before")));
        }
        if known.last().is_some_and(|last| last.offset + 1 == ledger.next() && last.mark != ledger.last_mark) {
            let problem = format!("'{source}' has other messages than the queue of that name that was imported before");
            return Err(Error::invalid("source", problem));
        }
        let Some(last) = new.last() else { return Ok(0) };
        if partition >= queue.config.partition_count() {
            return Err(Error::no_partition(queue.config.partition_count()));
        }
        let reader = retries_of.map(|group| commits::open(queue, &group, &config, cx)).transpose()?;

        publishes.list.drain(..known.len().min(publishes.list.len()));
        publishes.list.iter_mut().for_each(|publish| publish.partition = partition);
        let placed = self.shard.admit(Publishes { report: Report::TopicSend, ..publishes }, &mut []).placed;

        let (queue, cx) = self.topic(key)?;
        for (place, placed) in new.iter().zip(placed) {
            let Placed::InPartition(seq, _, offset) = placed else { continue };
            ledger.push(place.offset, offset);
            reader.inspect(|&reader| make_retry(queue, reader, seq, place.failures, cx));
        }
        ledger.last_mark = last.mark;
        queue.log_and_apply(Command::Row { key: Ledger::row_key(&source), value: Some(codec::encode(&ledger)) }, cx);
        queue.topic.get_or_insert_default().import_version += 1;
        Ok(new.len())
    }

    /// Makes a group done with imported messages at these offsets, and with no others. Returns how far it has come.
    ///
    /// Unless they `are_retries`, one that the group has failed at here stays, as it does under any commit.
    pub(crate) fn settle_imported(
        &mut self,
        key: QueueKey,
        (group, config): (&str, impl Fn() -> GroupConfig),
        (partition, offsets): (PartitionId, Range<u64>),
        are_retries: bool,
        loaded: &Loaded,
    ) -> Attempt<u64> {
        let (queue, cx) = self.topic(key)?;
        queue.started()?.get(partition)?;
        let reader = commits::open(queue, group, config, cx)?;
        let mut from = offsets.start;
        if !are_retries {
            let committed = commits::next_offset(queue, reader, partition, loaded)?;
            let is_adjacent = are_done(queue, reader, (partition, committed..offsets.start), loaded)?;
            let to = if is_adjacent { committed.max(offsets.end) } else { committed };
            if to > committed || commits::position(queue, reader, partition).status == Status::Unplaced {
                commits::commit(queue, reader, (partition, to), false, loaded, cx)?;
            }
            from = from.max(to);
        }
        // A commit would also pass the messages before these, which producers have sent here.
        let end = offsets.end.min(from + SLICE);
        let seqs = (from..end).map(|offset| queue.started()?.seq_at(partition, offset, loaded));
        for seq in seqs.collect::<Attempt<Vec<_>>>()?.into_iter().flatten() {
            let has_failed = queue.delivery_state(reader, 0).acks.attempts.get(seq) > 0;
            if (are_retries || !has_failed) && visibility::is_hidden_or_ready(queue, reader, 0, seq) {
                visibility::settle_hidden_or_ready(queue, reader, retries::message_at(seq), cx);
            }
        }
        commits::forget_settled(queue, reader, cx);
        Ok(end)
    }
}

/// Whether a commit past these few offsets would lose the group nothing.
fn are_done(
    queue: &Queue,
    reader: ReaderId,
    (partition, offsets): (PartitionId, Range<u64>),
    loaded: &Loaded,
) -> Attempt<bool> {
    if offsets.end.saturating_sub(offsets.start) > SLICE {
        return Ok(false);
    }
    let acks = &queue.delivery_state(reader, 0).acks;
    for offset in offsets {
        let seq = queue.started()?.seq_at(partition, offset, loaded)?;
        if seq.is_some_and(|seq| !acks.is_settled(seq) && acks.attempts.get(seq) == 0) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Keeps a new message from all other groups, and makes it a retry that is due.
fn make_retry(queue: &mut Queue, reader: ReaderId, seq: Seq, failures: u32, cx: &mut Context) {
    let count = failures.clamp(1, MOST_ATTEMPTS - 1);
    // Its consumer has allowed this attempt, and will say its limit again with the next failure.
    let config = queue.readers[reader].group.as_ref().map(|group| &group.config);
    if let Some(mut config) = config.filter(|it| !it.is_own && it.policy.max_attempts <= count).cloned() {
        config.policy.max_attempts = count + 1;
        topic::log_and_apply(queue, TopicCommand::ConfigureGroup { reader, config, epoch: 0 }, cx);
    }
    topic::log_and_apply(queue, TopicCommand::Resend { reader, seq }, cx);
    topic::log_and_apply(queue, TopicCommand::SetFailures { reader, seq, count }, cx);
    retries::note_ready(queue, reader, seq);
}
