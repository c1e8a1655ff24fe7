//! The locks by which a group consumes each partition in order, one member at a time.
//!
//! A change of owner is logged, and a renewal is not. A lock outlasts its connection, and starts afresh after a restart or
//! under a new leader, because its owner trusts it for a while without asking.

use super::commits::{self, Position, PullGroup, Puller};
use super::{PartitionCommand, log_and_apply};
use crate::shard::log::entry::ReaderId;
use crate::shard::queue::Queue;
use crate::shard::topic::GroupConfig;
use crate::shard::views::PartitionView;
use crate::types::error::Result;
use crate::types::ids::{PartitionId, QueueKey};
use crate::types::time::{Millis, Timestamp};

const LOCK_LASTS: Millis = 60_000;

impl Position {
    /// Zero if the lock is free.
    fn current_owner(&mut self, now: Timestamp) -> u64 {
        if self.owner != 0 && *self.locked_until.get_or_insert(now + LOCK_LASTS) > now { self.owner } else { 0 }
    }
}

impl PullGroup {
    pub(super) fn holds_locks(&mut self, now: Timestamp) -> bool {
        // Each is looked at, so that all locks from before a restart end together.
        self.commits.positions.iter_mut().filter_map(|it| (it.current_owner(now) != 0).then_some(())).count() > 0
    }
}

/// Zero if the lock is free.
pub(super) fn owner(queue: &mut Queue, reader: ReaderId, partition: PartitionId, now: Timestamp) -> u64 {
    let pulling = queue.readers[reader].pulling_mut();
    let position = pulling.and_then(|pulling| pulling.commits.positions.get_mut(usize::from(partition)));
    position.map_or(0, |position| position.current_owner(now))
}

pub(super) fn apply(queue: &mut Queue, reader: ReaderId, partition: PartitionId, owner: u64) {
    if let Some(pulling) = queue.readers[reader].pulling_mut() {
        let position = pulling.commits.get_mut(partition);
        (position.owner, position.locked_until) = (owner, None);
    }
}

impl PartitionView<'_> {
    /// Takes or renews the locks that no other member holds, and returns their partitions.
    pub(crate) fn lock(
        &mut self,
        key: QueueKey,
        (puller, config): (&Puller, impl Fn() -> GroupConfig),
        mut partitions: Vec<PartitionId>,
    ) -> Result<Vec<PartitionId>> {
        let (queue, cx) = self.topic(key)?;
        let reader = commits::join(queue, puller, config, cx)?;
        let (count, now) = (queue.started()?.list.len(), cx.clock.now());
        partitions.retain(|&it| usize::from(it) < count && [0, puller.owner].contains(&owner(queue, reader, it, now)));
        for &partition in &partitions {
            if commits::position(queue, reader, partition).owner != puller.owner {
                log_and_apply(queue, PartitionCommand::Lock { reader, partition, owner: puller.owner }, cx);
            }
            if let Some(pulling) = queue.readers[reader].pulling_mut() {
                pulling.commits.get_mut(partition).locked_until = Some(now + LOCK_LASTS);
            }
        }
        Ok(partitions)
    }

    /// Frees those of the locks that the member holds.
    pub(crate) fn unlock(&mut self, key: QueueKey, puller: &Puller, partitions: &[PartitionId]) -> Result<()> {
        let (queue, cx) = self.topic(key)?;
        let Some(reader) = queue.readers.group_named(&puller.group) else { return Ok(()) };
        for &partition in partitions {
            if commits::position(queue, reader, partition).owner == puller.owner {
                log_and_apply(queue, PartitionCommand::Lock { reader, partition, owner: 0 }, cx);
            }
        }
        Ok(())
    }
}
