//! Between a partition's offsets and the stream's.
//!
//! Only the offsets since the last checkpoint are in memory. An operation that needs an older one stops with a [`Need`].
//! Its caller reads that run from the index, outside the shard's lock, and tries again.

use std::collections::VecDeque;

use futures_channel::oneshot;

use super::Partitions;
use crate::shard::queue::Queue;
use crate::shard::views::PartitionView;
use crate::types::error::{Error, Result};
use crate::types::ids::{PartitionId, QueueKey, Seq};

#[derive(Default)]
pub(super) struct Partition {
    /// The offset that the next message gets.
    pub end: u64,
    /// The stream offset after the last message.
    pub end_seq: Seq,
    /// The stream offsets of the messages just below `end`.
    tail: VecDeque<Seq>,
    /// The stream offset after the last message that has left the tail.
    saved_end_seq: Seq,
    /// The oldest retained offset when that was last looked up.
    pub known_first: u64,
    /// Pulls that wait for a message at `awaited`.
    waiters: Vec<oneshot::Sender<()>>,
    awaited: u64,
}

/// Consecutive messages of one partition.
pub(crate) struct PartitionRun {
    pub partition: PartitionId,
    pub first: u64,
    pub seqs: Vec<Seq>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Need {
    /// The run that has this offset, or else the next one.
    Offset(PartitionId, u64),
    /// The first run that reaches this stream offset.
    Seq(PartitionId, Seq),
}

/// The runs that one operation has had read, each with what it was read for.
#[derive(Default)]
pub(crate) struct Loaded(pub Vec<(Need, PartitionRun)>);

pub(crate) enum Stop {
    Need(Need),
    Failed(Error),
}

pub(crate) type Attempt<T> = Result<T, Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Adds a waiter, and forgets those that have given up before the list grows.
pub(super) fn add_waiter(waiters: &mut Vec<oneshot::Sender<()>>) -> oneshot::Receiver<()> {
    if waiters.len() == waiters.capacity() {
        waiters.retain(|waiter| !waiter.is_canceled());
        waiters.reserve_exact(waiters.len().max(1));
    }
    let (sender, receiver) = oneshot::channel();
    waiters.push(sender);
    receiver
}

impl Partition {
    pub(super) fn ending_at((end, end_seq): (u64, Seq)) -> Self {
        Self { end, end_seq, saved_end_seq: end_seq, ..Self::default() }
    }

    fn tail_start(&self) -> u64 {
        self.end - self.tail.len() as u64
    }

    /// The first offset in the tail whose message is at `seq` or later.
    fn search_tail(&self, seq: Seq) -> u64 {
        if seq >= self.end_seq {
            self.end
        } else {
            self.tail_start() + self.tail.partition_point(|&it| it < seq) as u64
        }
    }

    /// The end of what pulls may see. All that is not synced is still in the tail.
    pub(super) fn visible_end(&self, synced_end: Seq) -> u64 {
        self.search_tail(synced_end)
    }

    /// The receiver ends once the partition has a message at `visible_end`, or something else has changed.
    pub(super) fn wait(&mut self, visible_end: u64) -> oneshot::Receiver<()> {
        self.awaited = if self.waiters.is_empty() { visible_end } else { self.awaited.min(visible_end) };
        add_waiter(&mut self.waiters)
    }

    #[inline]
    pub(super) fn wake_if_grown(&mut self, synced_end: Seq) {
        if !self.waiters.is_empty() && self.visible_end(synced_end) > self.awaited {
            self.wake();
        }
    }

    pub(super) fn wake(&mut self) {
        self.waiters.clear();
    }
}

impl Partitions {
    #[inline]
    pub(crate) fn push(&mut self, partition: PartitionId, seq: Seq) {
        // A repair may have lost the command that raised the count.
        if usize::from(partition) >= self.list.len() {
            self.list.resize_with(usize::from(partition) + 1, Partition::default);
        }
        let partition = &mut self.list[usize::from(partition)];
        partition.tail.push_back(seq);
        partition.end += 1;
        partition.end_seq = seq + 1;
    }

    /// What a checkpoint adds to the index.
    pub(crate) fn unsaved(&self) -> Vec<PartitionRun> {
        let with_tails = (0..).zip(&self.list).filter(|(_, it)| !it.tail.is_empty());
        let run = |(partition, it): (_, &Partition)| PartitionRun {
            partition,
            first: it.tail_start(),
            seqs: it.tail.iter().copied().collect(),
        };
        with_tails.map(run).collect()
    }

    pub(crate) fn trim_saved(&mut self, saved: &[PartitionRun]) {
        for PartitionRun { partition, first, seqs } in saved {
            let partition = &mut self.list[usize::from(*partition)];
            let count = (first + seqs.len() as u64).saturating_sub(partition.tail_start());
            if let Some(last) = partition.tail.drain(..count as usize).next_back() {
                partition.saved_end_seq = last + 1;
            }
            partition.tail.shrink_to(2 * partition.tail.len());
        }
    }

    pub(super) fn get(&self, partition: PartitionId) -> Result<&Partition> {
        self.list.get(usize::from(partition)).ok_or_else(|| Error::no_partition(self.count))
    }

    /// The stream offset of a message below the partition's end. `None` if the index no longer has it.
    #[inline]
    pub(super) fn seq_at(&self, partition: PartitionId, offset: u64, loaded: &Loaded) -> Attempt<Option<Seq>> {
        let found = self.get(partition)?;
        if partition == 0 && offset < self.start {
            return Ok(Some(offset));
        }
        if let Some(index) = offset.checked_sub(found.tail_start()) {
            return Ok(found.tail.get(index as usize).copied());
        }
        let need = Need::Offset(partition, offset);
        let mut runs = loaded.0.iter().filter(|(_, run)| run.partition == partition);
        match runs.find_map(|(_, run)| run.seqs.get(offset.checked_sub(run.first)? as usize)) {
            Some(&seq) => Ok(Some(seq)),
            None if loaded.0.iter().any(|(asked, _)| *asked == need) => Ok(None),
            None => Err(Stop::Need(need)),
        }
    }

    /// The offset of the partition's first message that is at `seq` or later, or else its end.
    pub(super) fn offset_from(&self, partition: PartitionId, seq: Seq, loaded: &Loaded) -> Attempt<u64> {
        let found = self.get(partition)?;
        if seq <= self.start {
            return Ok(if partition == 0 { seq } else { 0 });
        }
        if seq >= found.saved_end_seq {
            return Ok(found.search_tail(seq));
        }
        let need = Need::Seq(partition, seq);
        for (asked, run) in loaded.0.iter().filter(|(_, run)| run.partition == partition) {
            let index = run.seqs.partition_point(|&it| it < seq);
            let has_all_before = index > 0 || matches!(*asked, Need::Seq(_, asked) if asked <= seq);
            if index < run.seqs.len() && has_all_before {
                return Ok(run.first + index as u64);
            }
            if *asked == need {
                return Ok(found.tail_start());
            }
        }
        Err(Stop::Need(need))
    }
}

impl Queue {
    /// The partitions of a topic whose index has been started.
    pub(super) fn started(&self) -> Result<&Partitions> {
        self.partitions().ok_or_else(Error::topic_gone)
    }

    /// Like [`Partitions::offset_from`], within what is retained and visible.
    pub(super) fn offset_from(&mut self, partition: PartitionId, seq: Seq, loaded: &Loaded) -> Attempt<u64> {
        let retained_from = self.retained_from();
        let seq = seq.min(self.lane(0).synced_end).max(retained_from);
        let offset = self.started()?.offset_from(partition, seq, loaded)?;
        if let Some(partitions) = self.partitions_mut().filter(|_| seq == retained_from) {
            partitions.list[usize::from(partition)].known_first = offset;
        }
        Ok(offset)
    }
}

impl PartitionView<'_> {
    /// The offset of the partition's first retained message that is at `seq` or later, or else its visible end.
    pub(crate) fn offset_from(
        &mut self,
        key: QueueKey,
        partition: PartitionId,
        seq: Seq,
        loaded: &Loaded,
    ) -> Attempt<u64> {
        self.topic(key)?.0.offset_from(partition, seq, loaded)
    }

    /// The stream offset of a message that is still retained.
    pub(crate) fn seq_at(
        &mut self,
        key: QueueKey,
        (partition, offset): (PartitionId, u64),
        loaded: &Loaded,
    ) -> Attempt<Option<Seq>> {
        let (queue, _) = self.topic(key)?;
        Ok(queue.started()?.seq_at(partition, offset, loaded)?.filter(|&seq| seq >= queue.retained_from()))
    }

    /// The partition and the offset of the message at `seq`, whose entry names the partition `in_entry`.
    pub(crate) fn place_of(
        &mut self,
        key: QueueKey,
        (seq, in_entry): (Seq, PartitionId),
        loaded: &Loaded,
    ) -> Attempt<(PartitionId, u64)> {
        let partitions = self.topic(key)?.0.started()?;
        let partition = partitions.partition_of(seq, in_entry);
        Ok((partition, partitions.offset_from(partition, seq, loaded)?))
    }
}
