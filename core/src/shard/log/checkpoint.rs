//! What a checkpoint takes from a shard, and how a shard is rebuilt from one.

use std::mem;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::command::Command;
use super::entry::{Entry, MAIN, Position, ReaderId};
use super::replication::ReplicationCursor;
use super::rows::RowChanges;
use crate::shard::Shard;
use crate::shard::context::Context;
use crate::shard::queue::Queue;
use crate::shard::queue::dedup::Dedup;
use crate::shard::queue::lane::{Lane, LaneState};
use crate::shard::reader::ack_state::AckState;
use crate::shard::reader::delivery_state::DeliveryState;
use crate::shard::reader::reservation::Reservation;
use crate::shard::reader::{Reader, ReaderRole};
use crate::shard::time::clock::Anchor;
use crate::shard::time::timers::SavedTimers;
use crate::shard::topic::{TopicState, TopicStateOfFormat1};
use crate::types::codec;
use crate::types::ids::{LaneId, QueueId, QueueKey, Seq};
use crate::types::time::{NEVER, Timestamp};

/// A queue as the index stores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct QueueState {
    /// By level, each with the main reader's progress.
    pub lanes: Vec<(LaneState, AckState)>,
    groups: Vec<(ReaderId, String, AckState)>,
    topic: Option<TopicState>,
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
        let (lanes, groups, topic): (_, _, Option<TopicStateOfFormat1>) =
            codec::decode(codec::unseal(encoded, "the state of a queue")?)?;
        Ok(Self { lanes, groups, topic: topic.map(TopicState::from) })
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
    /// By level: the number of the first new entry, and the new entries.
    pub tails: Vec<(Seq, Vec<Entry>)>,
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
    /// Of a replica.
    pub cursor: Option<ReplicationCursor>,
}

impl Shard {
    /// Whether enough has piled up that a checkpoint should not wait for its time.
    pub(crate) fn is_due_for_checkpoint(&self) -> bool {
        let cx = &self.cx;
        let bytes = if cx.journal.durable { cx.journal.total_bytes - cx.saved_bytes } else { 0 };
        bytes >= cx.limits.checkpoint_bytes
            || cx.unsaved_items() >= cx.limits.checkpoint_items
            || cx.timers.need_saving(cx.current_times())
            // A replica cannot be sent to another node before its first checkpoint.
            || cx.journal.replication.as_ref().is_some_and(|it| it.saved_applied_state.is_empty() && !it.cursor.tag.is_empty())
    }

    pub(crate) fn has_unsaved_changes(&self) -> bool {
        let cx = &self.cx;
        !cx.changed.is_empty()
            || !cx.dropped.is_empty()
            || cx.unsaved_items() > 0
            || cx.journal.total_bytes > cx.saved_bytes
    }

    /// The open frame must be empty. One snapshot is saved at a time.
    pub(crate) fn snapshot(&mut self, is_final: bool) -> Snapshot {
        let cursor = self.cx.journal.replication.as_mut().map(|replication| {
            replication.wants_flush = true;
            replication.cursor.clone()
        });
        if cursor.is_some() {
            self.flush_write_cache();
        }
        let cx = &mut self.cx;
        if is_final {
            self.queues.iter_mut().for_each(|queue| queue.mark_unsaved(cx));
        }
        let changed = mem::take(&mut cx.changed);
        let queues = changed.into_iter().filter_map(|key| Some(self.queues.get_mut(key)?.save(is_final))).collect();
        let timers = cx
            .timers
            .save(cx.current_times(), |timer| self.queues.by_id(timer.queue).is_some_and(|queue| queue.needs(timer)));
        let journal = &mut cx.journal;
        cx.saved_bytes = journal.total_bytes;
        let stored_below = match (journal.durable, journal.unwritten_bytes) {
            (true, _) => journal.request_fsync(),
            (false, 0) => cx.write_cache.start().unwrap_or(journal.head),
            (false, _) => journal.written,
        };
        Snapshot {
            mark: CheckpointMeta { position: journal.end, highest_queue: self.highest_queue, is_final },
            queues,
            dropped: mem::take(&mut cx.dropped),
            clock: cx.clock.is_anchored.then(|| cx.clock.anchor()),
            timers,
            rows: cx.rows.save(),
            stored_below,
            cursor,
        }
    }

    /// Frees what the index now has.
    pub(crate) fn handle_saved(&mut self, snapshot: &Snapshot) {
        let cx = &mut self.cx;
        for saved in &snapshot.queues {
            let Some(queue) = self.queues.get_mut(saved.key) else { continue };
            for (lane, (first, entries)) in queue.lanes.iter_mut().zip(&saved.tails) {
                lane.trim(first + entries.len() as u64);
                lane.release_memory();
            }
            queue.count_resident(cx);
        }
        if let (Some(replication), Some(cursor)) = (&mut cx.journal.replication, &snapshot.cursor) {
            replication.saved_applied_state.clone_from(&cursor.tag);
        }
        cx.rows.handle_saved();
        cx.checkpoint_called = false;
        cx.timers.handle_saved();
    }

    pub(crate) fn restore(&mut self, id: QueueId, state: QueueState, ids: Vec<(Timestamp, u128)>) {
        let queue = self.queues.insert(id);
        let (lanes, delivery_states): (Vec<_>, Vec<_>) = state.lanes.into_iter().unzip();
        queue.lanes = lanes.into_iter().map(Lane::restore).collect();
        queue.place_reader(MAIN, Reader::new(ReaderRole::Main, delivery_states));
        for (reader, name, acks) in state.groups {
            queue.place_reader(reader, Reader::new(ReaderRole::Group(name), [acks]));
        }
        state.topic.into_iter().for_each(|topic| queue.restore_topic(topic));
        queue.dedup = (!ids.is_empty()).then(|| Box::new(Dedup::restore(ids)));
    }

    /// Ends recovery.
    pub(crate) fn handle_replayed(&mut self, clean: bool) {
        // Format 1 logged neither its clock nor any bound on its deliveries.
        let lacks_bounds = !clean && !self.cx.clock.is_anchored;
        for queue in self.queues.iter_mut() {
            if lacks_bounds {
                queue.reserve_everything(&mut self.cx);
            }
            queue.restart(&mut self.cx);
        }
        self.log_clock();
        // Its presence tells the next recovery that the final checkpoint is no longer the last word.
        self.cx.journal.force_frame();
    }
}

impl Queue {
    /// Takes it that every message may have been delivered.
    pub(super) fn reserve_everything(&mut self, cx: &mut Context) {
        for reader in 0..self.readers.len() as ReaderId {
            for lane_id in (0..=LaneId::MAX).take(self.reader(reader).delivery_states.len()) {
                self.log_and_apply(Command::Reserve { reader, lane_id, bound: self.lane(lane_id).end() }, cx);
            }
        }
    }

    fn save(&mut self, is_final: bool) -> SavedQueue {
        self.is_unsaved = false;
        let progress_of = |delivery_state: &mut DeliveryState| {
            delivery_state.acks.compress();
            let mut saved = delivery_state.acks.clone();
            saved.delivered_below =
                if is_final { delivery_state.delivered_below() } else { delivery_state.reservation.logged };
            saved
        };
        let (mut lanes, mut tails) = (Vec::new(), Vec::new());
        for (lane, delivery_state) in self.lanes.iter_mut().zip(&mut self.readers[MAIN as usize].delivery_states) {
            let (state, entries) = lane.save(delivery_state.acks.ack_floor);
            lanes.push((state, progress_of(delivery_state)));
            tails.push((lane.tail_start(), entries));
        }
        let groups = self.readers.iter_mut().zip(0..).filter_map(|(reader, id)| match &reader.role {
            ReaderRole::Group(name) => Some((id, name.clone(), progress_of(&mut reader.delivery_states[0]))),
            ReaderRole::Vacant | ReaderRole::Main | ReaderRole::Private => None,
        });
        SavedQueue {
            key: self.key,
            state: QueueState { lanes, groups: groups.collect(), topic: self.save_topic() },
            tails,
            new_ids: self.dedup.as_mut().map(|dedup| dedup.take_unsaved()).unwrap_or_default(),
            ids_needed_from: self.dedup.as_ref().and_then(|dedup| dedup.oldest()).unwrap_or(NEVER),
        }
    }

    fn restart(&mut self, cx: &mut Context) {
        if self.lanes.iter().any(Lane::has_transient) {
            self.log_and_apply(Command::DropTransient, cx);
        }
        for (lane_id, lane) in self.lanes.iter_mut().enumerate() {
            lane.synced_end = lane.end();
            for delivery_state in self.readers.iter_mut().filter_map(|reader| reader.delivery_states.get_mut(lane_id)) {
                delivery_state.reservation = Reservation::restored(delivery_state.reservation.logged);
                delivery_state.acks.delivered_below = delivery_state.reservation.logged.min(lane.end());
            }
        }
        // In format 1, a dead letter that was resent lowered its group's floor.
        for delivery_state in self.readers.iter_mut().flat_map(|reader| &mut reader.delivery_states) {
            delivery_state.cursor = delivery_state.cursor.min(delivery_state.acks.ack_floor);
        }
        self.count_resident(cx);
    }
}
