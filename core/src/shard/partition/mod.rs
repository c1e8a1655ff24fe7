//! A topic's partitions, for consumers that pull by offset and commit how far they have come.
//!
//! A partition is an index over the topic's one stream: it lists the stream offsets of its messages, and numbers them
//! from 0. Here a `Seq` is always a stream offset, and an `offset` always a partition's.

pub(super) mod commits;
mod fences;
pub(super) mod imports;
mod index;
mod locks;
pub(super) mod pulls;
pub(super) mod retries;

use serde::{Deserialize, Serialize};

pub(crate) use self::commits::{Commits, PullGroup, Puller};
use self::fences::Fence;
use self::index::Partition;
pub(crate) use self::index::{Attempt, Loaded, Need, PartitionRun, Stop};
use super::context::Context;
use super::log::entry::{MAIN, Position, ReaderId};
use super::queue::Queue;
use super::queue::publish::Publish;
use super::topic::{self, TopicCommand};
use super::views::PartitionView;
use crate::types::error::{Error, Result};
use crate::types::ids::{PartitionId, QueueKey, Seq, key_bucket};
use crate::types::recent::RecentCount;
use crate::types::time::Timestamp;

/// What a publish has in the place of a partition if its sender has not chosen one.
pub(crate) const ANY_PARTITION: PartitionId = PartitionId::MAX;

/// The part of a topic that it gets with a count of partitions, or when one is first asked for.
#[derive(Default)]
pub(crate) struct Partitions {
    /// The messages below this came before the index. They are partition 0, under their stream offsets.
    start: Seq,
    /// How many partitions take new messages. Those that a lower count has removed stay in the list.
    count: PartitionId,
    list: Vec<Partition>,
    fences: Vec<Fence>,
    /// The partition for the messages of the current frame that name none.
    turn: PartitionId,
    sent: RecentCount,
    /// The end of the stream when `sent` was last brought up to date.
    counted_below: Seq,
}

/// What a checkpoint stores of [`Partitions`], beside the runs of the index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PartitionsState {
    start: Seq,
    count: PartitionId,
    /// For each partition, the next offset and the stream offset after its last message.
    ends: Vec<(u64, Seq)>,
    fences: Vec<Fence>,
}

impl PartitionsState {
    /// The number of partitions that have ever taken messages.
    pub(crate) fn len(&self) -> PartitionId {
        self.ends.len() as PartitionId
    }
}

/// Stored by position: add variants at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum PartitionCommand {
    /// Starts the index, or changes the count.
    SetCount { count: PartitionId, at: Timestamp },
    /// Every producer knows the latest count by now.
    CloseFence,
    /// A group begins to commit. It is new to its first `unplaced` partitions.
    OpenCommits { reader: ReaderId, unplaced: PartitionId },
    /// `seq` parts the partition's messages below `offset` from the others.
    Commit { reader: ReaderId, partition: PartitionId, offset: u64, seq: Seq, is_reset: bool },
    /// An `owner` of zero frees the lock.
    Lock { reader: ReaderId, partition: PartitionId, owner: u64 },
}

impl Partitions {
    pub(crate) fn restore(PartitionsState { start, count, ends, fences }: PartitionsState) -> Self {
        let list = ends.into_iter().map(Partition::ending_at).collect();
        Self { start, count, list, fences, ..Self::default() }
    }

    pub(crate) fn state(&self) -> PartitionsState {
        let ends = self.list.iter().map(|partition| (partition.end, partition.end_seq)).collect();
        PartitionsState { start: self.start, count: self.count, ends, fences: self.fences.clone() }
    }

    fn set_count(&mut self, count: PartitionId) {
        self.count = count;
        if self.list.len() < count.into() {
            self.list.resize_with(count.into(), Partition::default);
        }
    }

    /// The partition of the entry at `seq`, which has this one in it.
    fn partition_of(&self, seq: Seq, in_entry: PartitionId) -> PartitionId {
        if seq < self.start { 0 } else { in_entry }
    }

    /// The offset of the last message of a partition.
    pub(crate) fn last_offset(&self, partition: PartitionId) -> u64 {
        self.list[usize::from(partition)].end - 1
    }
}

impl Queue {
    #[inline]
    pub(super) fn partitions(&self) -> Option<&Partitions> {
        self.topic.as_ref()?.partitions.as_deref()
    }

    #[inline]
    pub(super) fn partitions_mut(&mut self) -> Option<&mut Partitions> {
        self.topic.as_mut()?.partitions.as_deref_mut()
    }

    /// The oldest stream offset that retention has left.
    fn retained_from(&self) -> Seq {
        self.delivery_state(MAIN, 0).acks.ack_floor
    }
}

fn log_and_apply(queue: &mut Queue, command: PartitionCommand, cx: &mut Context) {
    topic::log_and_apply(queue, TopicCommand::Partition(command), cx);
}

pub(crate) fn apply(queue: &mut Queue, command: PartitionCommand) {
    let end = queue.lane(0).end();
    match command {
        PartitionCommand::SetCount { count, at } => {
            let partitions = queue.topic.get_or_insert_default().partitions.get_or_insert_with(|| {
                let list = vec![Partition::ending_at((end, end))];
                Box::new(Partitions { start: end, list, counted_below: end, ..Partitions::default() })
            });
            partitions.add_fence(count, end, at);
            partitions.set_count(count);
        }
        PartitionCommand::CloseFence => queue.partitions_mut().into_iter().for_each(|it| it.close_fences(end)),
        PartitionCommand::OpenCommits { reader, unplaced } => commits::apply_open(queue, reader, unplaced),
        PartitionCommand::Commit { reader, partition, offset, seq, is_reset } => {
            commits::apply_commit(queue, reader, partition, (offset, seq), is_reset);
        }
        PartitionCommand::Lock { reader, partition, owner } => locks::apply(queue, reader, partition, owner),
    }
}

/// Starts the index unless it runs, and gives it the count that the topic is declared with.
fn open(queue: &mut Queue, cx: &mut Context) {
    let count = queue.config.partition_count();
    if queue.partitions().is_none_or(|partitions| partitions.count != count) {
        topic::open(queue, cx);
        log_and_apply(queue, PartitionCommand::SetCount { count, at: cx.clock.now() }, cx);
        queue.mark_reader_dirty(MAIN, cx);
    }
}

/// Whether the topic has, or has had, the partition that a sender has chosen.
pub(crate) fn exists(queue: &mut Queue, chosen: PartitionId, cx: &mut Context) -> bool {
    open(queue, cx);
    queue.partitions().is_some_and(|partitions| usize::from(chosen) < partitions.list.len())
}

/// The partition for a message that enters a stream, in the frame that starts at `base`.
#[inline]
pub(crate) fn choose(queue: &mut Queue, publish: &Publish, base: Position, cx: &mut Context) -> PartitionId {
    if publish.partition == ANY_PARTITION && queue.config.partitions.is_none() && queue.partitions().is_none() {
        return 0;
    }
    open(queue, cx);
    let is_new_frame = queue.lane(0).last_frame != base;
    let Some(Partitions { count, turn, .. }) = queue.partitions_mut() else { return 0 };
    match (publish.partition, publish.key) {
        (ANY_PARTITION, 0) => {
            *turn = (*turn + PartitionId::from(is_new_frame)) % *count;
            *turn
        }
        (ANY_PARTITION, key) => (key_bucket(key) % u32::from(*count)) as PartitionId,
        // A sender with an outdated count means the partition that has taken over from this one.
        (chosen, _) => chosen % *count,
    }
}

/// Does all that is due in a topic's partitions.
pub(crate) fn run(queue: &mut Queue, cx: &mut Context) {
    let (end, synced_end) = (queue.lane(0).end(), queue.lane(0).synced_end);
    let Some(partitions) = queue.partitions_mut() else { return };
    let counted_below = std::mem::replace(&mut partitions.counted_below, end);
    partitions.sent.add(end - counted_below, cx.clock.now());
    for partition in &mut partitions.list {
        partition.wake_if_grown(synced_end);
    }
    fences::close_if_due(queue, cx);
}

/// Counts only what arrives from now on as recently sent.
pub(crate) fn restart(queue: &mut Queue) {
    let end = queue.lane(0).end();
    queue.partitions_mut().into_iter().for_each(|partitions| partitions.counted_below = end);
}

impl PartitionView<'_> {
    /// The topic, with its index started.
    fn topic(&mut self, key: QueueKey) -> Result<(&mut Queue, &mut Context)> {
        let queue = self.shard.queues.get_mut(key).ok_or_else(Error::topic_gone)?;
        open(queue, &mut self.shard.cx);
        Ok((queue, &mut self.shard.cx))
    }

    /// The number of partitions that may have messages to read. It does not start the index.
    pub(crate) fn readable(&self, key: QueueKey) -> Result<PartitionId> {
        let queue = self.shard.queues.get(key).ok_or_else(Error::topic_gone)?;
        let has_messages = |partition: &Partition| partition.end_seq > queue.retained_from();
        let last = queue.partitions().and_then(|partitions| partitions.list.iter().rposition(has_messages));
        Ok(queue.config.partition_count().max(last.map_or(0, |last| last as PartitionId + 1)))
    }
}
