//! The parts of a shard, as its callers see them.
//!
//! A part that needs only its own state is handed out as it is. Operations that span parts are grouped in views, which
//! borrow the shard for one call: `shard.topics().open_group(..)`.

use super::Shard;
use super::inspect::trace::Tracer;
use super::log::journal::Journal;
use super::log::replication::Replication;
use super::log::rows::Rows;

/// Consumers joining and leaving.
pub(crate) struct ConsumerView<'a> {
    pub(super) shard: &'a mut Shard,
}

/// Topics: their groups, polls, receipts and held messages.
pub(crate) struct TopicView<'a> {
    pub(super) shard: &'a mut Shard,
}

/// Topics' partitions: pulls, commits, locks and retries.
pub(crate) struct PartitionView<'a> {
    pub(super) shard: &'a mut Shard,
}

/// Statistics, browsing, and taking chosen messages out.
pub(crate) struct InspectView<'a> {
    pub(super) shard: &'a mut Shard,
}

/// Work that spans shards.
pub(crate) struct IntentView<'a> {
    pub(super) shard: &'a mut Shard,
}

/// Frames on their way to the disk, and records on their way back.
pub(crate) struct LogView<'a> {
    pub(super) shard: &'a mut Shard,
}

/// Saving the shard to its index, and restoring it.
pub(crate) struct CheckpointView<'a> {
    pub(super) shard: &'a mut Shard,
}

/// Following a leader, and becoming one.
pub(crate) struct ReplicaView<'a> {
    pub(super) shard: &'a mut Shard,
}

/// Replaying a damaged log.
pub(crate) struct RepairView<'a> {
    pub(super) shard: &'a mut Shard,
}

impl Shard {
    pub(crate) fn replication(&mut self) -> &mut Replication {
        self.cx.journal.replication.get_or_insert_default()
    }

    pub(crate) fn journal(&mut self) -> &mut Journal {
        &mut self.cx.journal
    }

    pub(crate) fn tracer(&mut self) -> &mut Tracer {
        &mut self.cx.tracer
    }

    pub(crate) fn rows(&self) -> &Rows {
        &self.cx.rows
    }

    pub(crate) fn consumers(&mut self) -> ConsumerView<'_> {
        ConsumerView { shard: self }
    }

    pub(crate) fn topics(&mut self) -> TopicView<'_> {
        TopicView { shard: self }
    }

    pub(crate) fn partitions(&mut self) -> PartitionView<'_> {
        PartitionView { shard: self }
    }

    pub(crate) fn inspect(&mut self) -> InspectView<'_> {
        InspectView { shard: self }
    }

    pub(crate) fn intents(&mut self) -> IntentView<'_> {
        IntentView { shard: self }
    }

    pub(crate) fn log(&mut self) -> LogView<'_> {
        LogView { shard: self }
    }

    pub(crate) fn checkpoints(&mut self) -> CheckpointView<'_> {
        CheckpointView { shard: self }
    }

    pub(crate) fn replica(&mut self) -> ReplicaView<'_> {
        ReplicaView { shard: self }
    }

    pub(crate) fn repair(&mut self) -> RepairView<'_> {
        RepairView { shard: self }
    }
}
