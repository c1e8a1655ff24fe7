//! Keeping order across a change of the count.
//!
//! A producer picks a partition by its key's hash modulo the count, and never sends the key. If one count is a multiple
//! of the other, each key that moves has a known old and new partition. A group that holds locks gets nothing new from
//! the new one until it has committed the old one.

use serde::{Deserialize, Serialize};

use super::{PartitionCommand, Partitions, log_and_apply};
use crate::shard::context::Context;
use crate::shard::log::entry::ReaderId;
use crate::shard::queue::Queue;
use crate::shard::reader::ReaderRole;
use crate::shard::views::PartitionView;
use crate::types::error::{Error, Result};
use crate::types::ids::{PartitionId, QueueKey, Seq};
use crate::types::time::{Millis, Timestamp};

/// For how long producers may go on with the old count. RocketMQ's ask for it every 30 seconds.
const OLD_COUNT_LASTS: Millis = 60_000;

const MAX_FENCES: usize = 16;

/// One change of the count. Stored by position: do not reorder the fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Fence {
    old: PartitionId,
    new: PartitionId,
    changed_at: Timestamp,
    /// The first stream offset under the new count.
    from: Seq,
    /// No key goes to its old partition from here on. `None` until that is known.
    until: Option<Seq>,
}

impl Fence {
    /// The other partitions from which keys have moved to this one.
    fn sources(&self, partition: PartitionId) -> Vec<PartitionId> {
        if self.new > self.old {
            Vec::from_iter((self.old..self.new).contains(&partition).then_some(partition % self.old))
        } else {
            (self.new..self.old).filter(|source| source % self.new == partition).collect()
        }
    }
}

fn are_multiples(a: PartitionId, b: PartitionId) -> bool {
    a.max(b).is_multiple_of(a.min(b))
}

impl Partitions {
    pub(super) fn add_fence(&mut self, new: PartitionId, end: Seq, changed_at: Timestamp) {
        let old = self.count;
        if old > 0 && end > 0 && are_multiples(old, new) {
            // An open fence that outlasted a lower count would wait for partitions that wait for its own. So it ends
            // here, and goes on as a new one for the producers whose count is lower still.
            let mut renewed = Vec::new();
            for open in self.fences.iter_mut().filter(|fence| new < old && fence.until.is_none()) {
                if open.old < new && are_multiples(open.old, new) {
                    renewed.push(Fence { new, from: end, ..*open });
                }
                open.until = Some(end);
            }
            // With a lower count, the broker itself sends a key to its new partition.
            self.fences.push(Fence { old, new, changed_at, from: end, until: (new < old).then_some(end) });
            self.fences.append(&mut renewed);
            self.fences.drain(..self.fences.len().saturating_sub(MAX_FENCES));
        }
    }

    pub(super) fn close_fences(&mut self, end: Seq) {
        self.fences.iter_mut().for_each(|fence| _ = fence.until.get_or_insert(end));
    }

    fn fences_close_at(&self) -> Option<Timestamp> {
        self.fences.iter().rfind(|fence| fence.until.is_none()).map(|fence| fence.changed_at + OLD_COUNT_LASTS)
    }
}

pub(super) fn close_if_due(queue: &mut Queue, cx: &mut Context) {
    match queue.partitions().and_then(Partitions::fences_close_at) {
        Some(at) if at <= cx.clock.now() => log_and_apply(queue, PartitionCommand::CloseFence, cx),
        Some(at) => queue.wake_at(at, cx),
        None => {}
    }
}

/// The stream offset from which a group that keeps order must not read this partition yet.
pub(super) fn limit(queue: &Queue, reader: ReaderId, partition: PartitionId) -> Seq {
    let Some(partitions) = queue.partitions() else { return Seq::MAX };
    let is_closed = |fence: &&Fence| {
        let is_behind = |&source: &PartitionId| {
            let uncommitted = super::commits::first_uncommitted(queue, reader, source);
            fence.until.is_none_or(|until| uncommitted.is_some_and(|seq| seq < until))
        };
        fence.sources(partition).iter().any(is_behind)
    };
    partitions.fences.iter().find(is_closed).map_or(Seq::MAX, |fence| fence.from)
}

impl PartitionView<'_> {
    /// Fails if the new count would break the order in which a group consumes.
    pub(crate) fn check_count(&mut self, key: QueueKey, new: PartitionId) -> Result<()> {
        let now = self.shard.cx.clock.now();
        let queue = self.shard.queues.get_mut(key).ok_or_else(Error::topic_gone)?;
        let old = queue.config.partition_count();
        if are_multiples(old, new) {
            return Ok(());
        }
        for reader in queue.readers.iter_mut() {
            if let (ReaderRole::Group(name), Some(group)) = (&reader.role, &mut reader.group)
                && group.pulling.as_mut().is_some_and(|pulling| pulling.holds_locks(now))
            {
                let problem = format!(
                    "group '{name}' consumes in order, which only a multiple or a divisor of {old} would keep: \
                     choose one, or stop the producers and then that group"
                );
                return Err(Error::invalid("partitions", problem));
            }
        }
        Ok(())
    }
}
