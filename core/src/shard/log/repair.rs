//! Replaying a log that has gaps, and taking out what cannot be read.
//!
//! Entries are numbered by counting appends, so after a gap a command may name another message than it meant. Such a
//! command is left out: a message that comes twice is better than one that is lost.

use std::collections::BTreeMap;

use super::command::Command;
use super::entry::{Entry, MAIN, ReaderId};
use crate::shard::flow::FlowCommand;
use crate::shard::log::checkpoint;
use crate::shard::partition::PartitionCommand;
use crate::shard::topic::TopicCommand;
use crate::shard::views::RepairView;
use crate::types::ids::{ByteCounts, LaneId, MessageRef, QueueId, QueueKey, Seq};

/// What is unsure about the queues that have been through a gap.
#[derive(Default)]
pub(crate) struct GapState {
    pub has_gap: bool,
    /// For each queue and lane, the end of the entries whose sequence numbers are certain.
    sure_below: BTreeMap<QueueId, Vec<Seq>>,
    /// How many settlements of each queue were left out.
    pub unmatched: BTreeMap<QueueId, u64>,
}

impl RepairView<'_> {
    pub(crate) fn note_gap(&mut self, gaps: &mut GapState) {
        gaps.has_gap = true;
        for queue in self.shard.queues.iter_mut() {
            gaps.sure_below.entry(queue.key.id).or_insert_with(|| queue.lanes.to_dense(|_, lane| lane.end()));
        }
    }

    /// Like `Shard::apply`, as far as the gaps so far allow.
    pub(crate) fn apply_after_gap(&mut self, id: QueueId, mut command: Command, gaps: &mut GapState) {
        if gaps.has_gap && matches!(command, Command::Append { .. }) && self.shard.queues.by_id(id).is_none() {
            self.shard.apply(id, Command::Create);
            gaps.sure_below.insert(id, Vec::new());
        }
        let (Some(sure_below), Some(queue)) = (gaps.sure_below.get(&id), self.shard.queues.by_id(id)) else {
            return self.shard.apply(id, command);
        };
        let sure_end = |lane_id: LaneId| sure_below.get(usize::from(lane_id)).copied().unwrap_or(0);
        // A group's number may have gone to another group in the gap.
        let is_sure = |reader: ReaderId, lane_id: LaneId, end: Seq| reader == MAIN && end <= sure_end(lane_id);
        let is_safe = match &mut command {
            Command::Settle { reader, lane_id, first, count, .. } => {
                let is_sure = is_sure(*reader, *lane_id, first.saturating_add(*count));
                *gaps.unmatched.entry(id).or_default() += if is_sure { 0 } else { *count };
                is_sure
            }
            Command::OpenGroup { reader, start, .. } => {
                *start = sure_end(0).min(*start).max(queue.delivery_state(MAIN, 0).acks.ack_floor);
                *reader = queue.readers.ids().end;
                true
            }
            Command::Topic(command) => {
                matches!(**command, TopicCommand::Open | TopicCommand::Partition(PartitionCommand::SetCount { .. }))
            }
            Command::Flow(command) => matches!(**command, FlowCommand::Pause { reader: MAIN, .. }),
            Command::Append { .. }
            | Command::DropTransient
            | Command::Remember { .. }
            | Command::Row { .. }
            | Command::Drop => true,
            _ => false,
        };
        if is_safe {
            self.shard.apply(id, command);
        }
    }

    /// Does what a start would do with transient messages. Retries whose end may have been in a gap are due at once.
    pub(crate) fn end_repair_replay(&mut self, gaps: &GapState) {
        for queue in self.shard.queues.iter_mut() {
            // What says how far deliveries had come may be lost.
            checkpoint::reserve_everything(queue, &mut self.shard.cx);
            if gaps.sure_below.contains_key(&queue.key.id) {
                for delivery_state in queue.readers.iter_mut().flat_map(|reader| reader.delivery_states.values_mut()) {
                    delivery_state.acks.undefer_all();
                }
                queue.mark_unsaved(&mut self.shard.cx);
            }
            if queue.lanes.values().any(|lane| lane.has_transient()) {
                queue.apply(Command::DropTransient, &mut self.shard.cx);
            }
        }
    }

    /// Whether the queue has anything that only a stream can have.
    pub(crate) fn looks_like_stream(&self, key: QueueKey) -> bool {
        self.shard.queues.get(key).is_some_and(|queue| queue.topic.is_some() || queue.readers.ids().len() > 1)
    }

    /// A stream with several lanes is a topic, even if the command that made it one is lost.
    pub(crate) fn repair_stream(&mut self, id: QueueId) {
        if self.shard.queues.by_id(id).is_some_and(|queue| queue.lanes.len() > 1) {
            self.shard.apply(id, Command::Topic(Box::new(TopicCommand::Open)));
        }
    }

    /// For each lane, hidden ones too: its end, how many entries it holds, and the size of their bodies.
    pub(crate) fn lane_contents(&self, key: QueueKey) -> Vec<(Seq, u64, u64)> {
        let Some(queue) = self.shard.queues.get(key) else { return Vec::new() };
        queue.lanes.to_dense(|lane_id, lane| {
            let acks = &queue.delivery_state(MAIN, lane_id).acks;
            (lane.end(), acks.unsettled(lane.end()), acks.bytes_held.bytes)
        })
    }

    /// Settles an entry without logging it. `bytes` stands in for the size of its body if that is unknown.
    pub(crate) fn drop_unreadable(
        &mut self,
        key: QueueKey,
        lane_id: LaneId,
        seq: Seq,
        entry: Option<Entry>,
        bytes: u64,
    ) {
        let unknown = MessageRef { lane_id, seq, body_len: 0, key: 0, transient: false };
        let message_ref = entry.map_or(unknown, |entry| entry.message_ref(lane_id, seq));
        let bytes_held =
            if entry.is_some() { message_ref.byte_counts() } else { ByteCounts { bytes, transient_bytes: 0 } };
        self.shard.apply(key.id, Command::Resume { reader: MAIN, message_ref });
        self.shard.apply(key.id, Command::Settle { reader: MAIN, lane_id, first: seq, count: 1, bytes_held });
    }
}
