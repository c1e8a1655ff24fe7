//! What a checkpoint takes from a shard, and how a shard is rebuilt from one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::command::Command;
use super::entry::{Entry, MAIN, Position, ReaderId};
use super::replication::ReplicationCursor;
use super::rows::RowChanges;
use crate::shard::context::Context;
use crate::shard::flow::labels::Block;
use crate::shard::flow::{self, FlowState};
use crate::shard::partition::{self, PartitionRun, Partitions};
use crate::shard::queue::Queue;
use crate::shard::queue::dedup::Dedup;
use crate::shard::queue::expiry;
use crate::shard::queue::lane::{Lane, LaneState};
use crate::shard::queue::lane_map::LaneMap;
use crate::shard::queue::publishers::Publishers;
use crate::shard::reader::ack_state::AckState;
use crate::shard::reader::delivery_state::DeliveryState;
use crate::shard::reader::reservation::Reservation;
use crate::shard::reader::{Reader, ReaderRole};
use crate::shard::time::clock::Anchor;
use crate::shard::time::timers::SavedTimers;
use crate::shard::topic;
use crate::shard::topic::{TopicState, TopicStateOfFormat1};
use crate::shard::views::CheckpointView;
use crate::types::codec;
use crate::types::ids::PartitionId;
use crate::types::ids::{LaneId, QueueId, QueueKey, Seq};
use crate::types::message::Amendment;
use crate::types::time::{NEVER, Timestamp};

const FEW_ENTRIES: usize = 16;

/// A queue as the index stores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct QueueState {
    /// Each lane's state, with the main reader's acks.
    pub lanes: LaneMap<(LaneState, AckState)>,
    groups: Vec<(ReaderId, String, AckState)>,
    topic: Option<TopicState>,
    amendments: Vec<(ReaderId, LaneId, Seq, Arc<Vec<Amendment>>)>,
    publishers: Vec<(u128, u64)>,
    pub flow: FlowState,
}

impl QueueState {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut encoded = codec::encode(self);
        codec::seal(&mut encoded);
        encoded
    }

    pub(crate) fn decode(encoded: &[u8]) -> std::io::Result<Self> {
        codec::decode(codec::unseal(encoded, "the state of a queue")?)
    }

    pub(crate) fn from_format_1(encoded: &[u8]) -> std::io::Result<Self> {
        let (lanes, groups, topic): (Vec<_>, _, Option<TopicStateOfFormat1>) =
            codec::decode(codec::unseal(encoded, "the state of a queue")?)?;
        Ok(Self {
            lanes: (0..=LaneId::MAX).zip(lanes).collect(),
            groups,
            topic: topic.map(TopicState::from),
            amendments: Vec::new(),
            publishers: Vec::new(),
            flow: FlowState::default(),
        })
    }

    /// How many partitions its index has.
    pub(crate) fn partitions(&self) -> PartitionId {
        self.topic.as_ref().and_then(|topic| topic.partitions.as_ref()).map_or(0, |partitions| partitions.len())
    }

    pub(crate) fn is_topic(&self) -> bool {
        self.topic.is_some()
    }
}

/// What the index stores about the shard as a whole.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CheckpointMeta {
    /// The index reflects the log up to here.
    pub position: Position,
    pub highest_queue: QueueId,
    /// Taken at a stop, so it knows exactly what was delivered.
    pub is_final: bool,
}

pub(crate) struct SavedQueue {
    pub key: QueueKey,
    pub state: QueueState,
    /// By lane: the number of the first new entry, and the new entries.
    pub tails: Vec<(Seq, Vec<Entry>)>,
    pub partition_runs: Vec<PartitionRun>,
    /// The new labels of a fair queue.
    pub labels: Vec<(LaneId, Arc<Block>)>,
    pub new_ids: Vec<(Timestamp, u128)>,
    pub ids_needed_from: Timestamp,
}

/// All changes since the last checkpoint.
pub(crate) struct Snapshot {
    pub mark: CheckpointMeta,
    pub queues: Vec<SavedQueue>,
    pub dropped: Vec<QueueId>,
    pub clock: Option<Anchor>,
    pub timers: [SavedTimers; 2],
    pub rows: Arc<RowChanges>,
    /// Once the log is written up to the mark, no live record below this is only in memory.
    pub stored_below: Position,
    /// The replication cursor, if the shard is a replica.
    pub cursor: Option<ReplicationCursor>,
}

impl CheckpointView<'_> {
    /// Whether enough has piled up that a checkpoint should not wait for its time.
    pub(crate) fn is_due_for_checkpoint(&self) -> bool {
        let cx = &self.shard.cx;
        let bytes = if cx.journal.durable { cx.unsaved.log_bytes(cx.journal.total_bytes) } else { 0 };
        bytes >= cx.limits.checkpoint_bytes
            || cx.has_unsaved_for(1)
            || cx.timers.need_saving(cx.current_times())
            || cx.journal.replication.as_ref().is_some_and(|it| it.awaits_checkpoint())
            // A replica cannot be sent to another node before its first checkpoint.
            || cx.journal.replication.as_ref().is_some_and(|it| it.saved_applied_state.is_empty() && !it.cursor.applied_state.is_empty())
    }

    /// Whether a publisher of a few messages may go on while others wait for a checkpoint, which it has not caused.
    pub(crate) fn has_room_for(&self, entries: usize) -> bool {
        let cx = &self.shard.cx;
        entries <= FEW_ENTRIES && !cx.is_log_behind() && !cx.has_unsaved_for(3) && !cx.memory.has_added_excess_ids
    }

    pub(crate) fn changed_queues(&self) -> usize {
        self.shard.cx.unsaved.queues()
    }

    pub(crate) fn has_unsaved_changes(&self) -> bool {
        let cx = &self.shard.cx;
        cx.unsaved.has_queues() || cx.unsaved_items() > 0 || cx.unsaved.log_bytes(cx.journal.total_bytes) > 0
    }

    /// The open frame must be empty. One snapshot is saved at a time.
    pub(crate) fn snapshot(&mut self, is_final: bool) -> Snapshot {
        let cursor = self.shard.cx.journal.replication.as_mut().map(|replication| {
            replication.wants_flush = true;
            replication.cursor.clone()
        });
        if cursor.is_some() {
            self.shard.log().flush_write_cache();
        }
        let cx = &mut self.shard.cx;
        if is_final {
            for queue in self.shard.queues.iter_mut() {
                queue.mark_unsaved(cx);
            }
        }
        let (changed, dropped) = cx.unsaved.begin_checkpoint(cx.journal.total_bytes);
        let queues =
            changed.into_iter().filter_map(|key| Some(save(self.shard.queues.get_mut(key)?, is_final))).collect();
        let timers = cx.timers.save(cx.current_times(), |timer| {
            self.shard.queues.by_id(timer.queue).is_some_and(|queue| expiry::needs_timer(queue, timer))
        });
        let journal = &mut cx.journal;
        let stored_below = match (journal.durable, journal.unwritten_bytes) {
            (true, _) => journal.request_fsync(),
            (false, 0) => cx.write_cache.start().unwrap_or(journal.head),
            (false, _) => journal.written,
        };
        Snapshot {
            mark: CheckpointMeta { position: journal.end, highest_queue: self.shard.highest_queue, is_final },
            queues,
            dropped,
            clock: cx.clock.is_anchored.then(|| cx.clock.anchor()),
            timers,
            rows: cx.rows.save(),
            stored_below,
            cursor,
        }
    }

    /// Frees the entries that the index now has, for some of a saved snapshot's queues.
    pub(crate) fn trim_saved(&mut self, queues: &[SavedQueue]) {
        let cx = &mut self.shard.cx;
        for saved in queues {
            let Some(queue) = self.shard.queues.get_mut(saved.key) else { continue };
            for (lane_id, (first, entries)) in
                saved.state.lanes.iter().zip(&saved.tails).map(|((lane_id, _), tail)| (lane_id, tail))
            {
                let lane = &mut queue.lanes[lane_id];
                lane.trim(first + entries.len() as u64);
                lane.release_memory();
            }
            if let Some(partitions) = queue.partitions_mut() {
                partitions.trim_saved(&saved.partition_runs);
            }
            flow::trim_saved(queue, &saved.state.flow);
            queue.count_resident(cx);
        }
    }

    /// Ends a checkpoint, once all its queues are trimmed.
    pub(crate) fn handle_saved(&mut self, snapshot: &Snapshot) {
        let cx = &mut self.shard.cx;
        if let (Some(replication), Some(cursor)) = (&mut cx.journal.replication, &snapshot.cursor) {
            replication.saved_applied_state.clone_from(&cursor.applied_state);
            replication.wanted_in_checkpoint.take_if(|wanted| *wanted <= snapshot.mark.position);
        }
        cx.rows.handle_saved();
        cx.unsaved.end_checkpoint();
        cx.timers.handle_saved();
    }

    pub(crate) fn restore(&mut self, id: QueueId, state: QueueState, ids: Vec<(Timestamp, u128)>) {
        let queue = self.shard.queues.insert(id);
        let (lanes, delivery_states): (Vec<_>, Vec<_>) = state
            .lanes
            .into_pairs()
            .map(|(id, (lane, acks))| ((id, Lane::restore(lane)), (id, DeliveryState::new(acks))))
            .unzip();
        queue.lanes = lanes.into_iter().collect();
        queue.readers[MAIN].delivery_states = delivery_states.into_iter().collect();
        for (reader, name, acks) in state.groups {
            queue.readers.place(reader, Reader::new(ReaderRole::Group(name), acks));
        }
        if let Some(topic) = state.topic {
            topic::restore(queue, topic);
        }
        for (reader, lane_id, seq, amendments) in state.amendments {
            queue.delivery_state_mut(reader, lane_id).acks.amendments.merge(seq, Arc::unwrap_or_clone(amendments));
        }
        queue.publishers = (!state.publishers.is_empty()).then(|| Box::new(Publishers::restore(&state.publishers)));
        flow::restore(queue, state.flow);
        queue.dedup = (!ids.is_empty()).then(|| Box::new(Dedup::restore(ids)));
    }

    /// Ends recovery.
    pub(crate) fn handle_replayed(&mut self, clean: bool) {
        // Format 1 logged neither its clock nor any bound on its deliveries.
        let lacks_bounds = !clean && !self.shard.cx.clock.is_anchored;
        for queue in self.shard.queues.iter_mut() {
            if lacks_bounds {
                reserve_everything(queue, &mut self.shard.cx);
            }
            restart(queue, &mut self.shard.cx);
        }
        self.shard.cx.log_clock();
        // Its presence tells the next recovery that the final checkpoint is no longer the last word.
        self.shard.cx.journal.force_frame();
    }
}

/// Assumes that every message may have been delivered.
pub(crate) fn reserve_everything(queue: &mut Queue, cx: &mut Context) {
    for reader in queue.readers.ids() {
        for lane_id in queue.readers[reader].lane_ids() {
            queue.log_and_apply(Command::Reserve { reader, lane_id, bound: queue.lane(lane_id).end() }, cx);
        }
    }
}

fn save(queue: &mut Queue, is_final: bool) -> SavedQueue {
    queue.is_unsaved = false;
    let acks_of = |delivery_state: &mut DeliveryState| {
        delivery_state.acks.compress();
        let mut saved = delivery_state.acks.clone();
        saved.delivered_below =
            if is_final { delivery_state.delivered_below() } else { delivery_state.reservation.logged };
        saved
    };
    let mut lanes = Vec::new();
    let mut tails = Vec::new();
    for ((lane_id, lane), delivery_state) in
        queue.lanes.iter_mut().zip(queue.readers[MAIN].delivery_states.values_mut())
    {
        let (state, entries) = lane.save(delivery_state.acks.ack_floor);
        lanes.push((lane_id, (state, acks_of(delivery_state))));
        tails.push((lane.tail_start(), entries));
    }
    let mut amendments = Vec::new();
    for (reader, id) in queue.readers.iter().zip(0..) {
        for (lane_id, state) in reader.delivery_states.iter() {
            amendments.extend(state.acks.amendments.iter().map(|(seq, all)| (id, lane_id, seq, all.clone())));
        }
    }
    let publishers = queue.publishers.as_ref().map(|publishers| publishers.save()).unwrap_or_default();
    let (flow, labels) = flow::save(queue);
    let groups = queue.readers.iter_mut().zip(0..).filter_map(|(reader, id)| match &reader.role {
        ReaderRole::Group(name) => Some((id, name.clone(), acks_of(&mut reader.delivery_states[0]))),
        ReaderRole::Vacant | ReaderRole::Main | ReaderRole::Private => None,
    });
    SavedQueue {
        key: queue.key,
        state: QueueState {
            lanes: lanes.into_iter().collect(),
            groups: groups.collect(),
            topic: topic::save(queue),
            amendments,
            publishers,
            flow,
        },
        labels,
        tails,
        partition_runs: queue.partitions().map(Partitions::unsaved).unwrap_or_default(),
        new_ids: queue.dedup.as_mut().map(|dedup| dedup.take_unsaved()).unwrap_or_default(),
        ids_needed_from: queue.dedup.as_ref().and_then(|dedup| dedup.oldest()).unwrap_or(NEVER),
    }
}

fn restart(queue: &mut Queue, cx: &mut Context) {
    let has_delivered = |(lane_id, lane): (LaneId, &Lane)| {
        let state = queue.delivery_state(MAIN, lane_id);
        state.reservation.logged > 0 || state.reached() > 0 || state.acks.unsettled(lane.end()) < lane.end()
    };
    if queue.lanes.iter().any(has_delivered) {
        queue.taken_over_at = cx.clock.now();
    }
    if queue.lanes.values().any(Lane::has_transient) {
        queue.log_and_apply(Command::DropTransient, cx);
    }
    for (lane_id, lane) in queue.lanes.iter_mut() {
        lane.synced_end = lane.end();
        for delivery_state in queue.readers.iter_mut().filter_map(|reader| reader.delivery_states.get_mut(lane_id)) {
            delivery_state.reservation = Reservation::restored(delivery_state.reservation.logged);
            delivery_state.acks.delivered_below = delivery_state.reservation.logged.min(lane.end());
        }
    }
    partition::restart(queue);
    // A commit that goes back lowers its group's floor, and so does a message that is revived.
    for delivery_state in queue.readers.iter_mut().flat_map(|reader| reader.delivery_states.values_mut()) {
        delivery_state.cursor = delivery_state.cursor.min(delivery_state.acks.ack_floor);
    }
    queue.count_resident(cx);
}
