//! A queue's state. The rules that change it are functions in the files beside this one, one concern each.

pub(super) mod damage;
pub(super) mod dead_letters;
pub(super) mod dedup;
pub(super) mod expiry;
mod fast_path;
pub(super) mod lane;
pub(super) mod lane_map;
pub(super) mod publish;
pub(super) mod publishers;
pub(super) mod remove;
pub(super) mod run;
pub(super) mod seqs;
pub(super) mod stream;
mod subscribers;

use std::collections::VecDeque;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use self::dedup::Dedup;
use self::lane::Lane;
use self::lane_map::LaneMap;
use self::publishers::Publishers;
use self::subscribers::Subscribers;
use super::context::Context;
use super::flow::Flow;
use super::log::entry::{MAIN, ReaderId};
use super::log::loading::ReadWindow;
use super::reader::delivery_state::DeliveryState;
use super::reader::readers::Readers;
use super::topic::Topic;
use crate::types::ids::{LaneId, MessageRef, QueueKey};
use crate::types::message::Reason;
use crate::types::queue_config::{QueueConfig, QueueKind};
use crate::types::stats::Counters;
use crate::types::time::{NEVER, Timestamp};

/// A queue, a stream, or the queue in which a delayed exchange holds its messages.
pub(crate) struct Queue {
    pub key: QueueKey,
    pub config: Arc<QueueConfig>,
    /// Lane 0, and one for each other priority that has been used.
    pub lanes: LaneMap<Lane>,
    pub readers: Readers,
    pub dedup: Option<Box<Dedup>>,
    pub publishers: Option<Box<Publishers>>,
    pub topic: Option<Box<Topic>>,
    pub flow: Option<Box<Flow>>,
    /// When this broker took the queue over from an earlier run or leader that had delivered from it. Otherwise zero.
    pub taken_over_at: Timestamp,
    pub dead_letters: DeadLetterBuffer,
    pub subscribers: Subscribers,
    pub fault: Option<Box<ReadFault>>,
    pub counters: Counters,
    /// When the queue is to be served again, if nothing else happens.
    pub wake_at: Timestamp,
    /// How many of this queue's entries are in memory. The shard keeps the total.
    pub resident: usize,
    pub is_unsaved: bool,
    pub is_dirty: bool,
    pub awaits_write: bool,
    /// Whether a trace covers the queue. It may stay set for one event after the last trace has ended.
    pub is_traced: bool,
}

/// Messages on their way to the forwarder. They count as in flight, and are settled once they have arrived elsewhere.
#[derive(Default)]
pub(crate) struct DeadLetterBuffer {
    pub waiting: VecDeque<(MessageRef, Reason)>,
    /// How many of the first of those the forwarder has had, and has asked for again.
    pub reloads: u32,
    pub forwarder: Option<usize>,
    pub loading: bool,
    pub window: ReadWindow,
    pub last_moved: Timestamp,
}

impl DeadLetterBuffer {
    pub(super) fn is_moving(&self, now: Timestamp) -> bool {
        now < self.last_moved + 1000
    }
}

/// Reading the next message has failed for a reason that may pass, so the queue waits and tries again.
pub(crate) struct ReadFault {
    pub problem: String,
    pub retry_at: Timestamp,
}

impl Queue {
    pub(super) fn new(key: QueueKey, config: Arc<QueueConfig>) -> Self {
        Self {
            key,
            config,
            lanes: LaneMap::of(Lane::default()),
            readers: Readers::new(),
            dedup: None,
            publishers: None,
            topic: None,
            flow: None,
            taken_over_at: 0,
            dead_letters: DeadLetterBuffer::default(),
            subscribers: Subscribers::default(),
            fault: None,
            counters: Counters::default(),
            wake_at: NEVER,
            resident: 0,
            is_unsaved: false,
            is_dirty: false,
            awaits_write: false,
            is_traced: false,
        }
    }

    #[inline]
    pub(super) fn is_stream(&self) -> bool {
        self.config.kind == QueueKind::Stream
    }

    #[inline(always)]
    pub(super) fn delivery_state(&self, reader: ReaderId, lane_id: LaneId) -> &DeliveryState {
        &self.readers[reader].delivery_states[lane_id]
    }

    #[inline(always)]
    pub(super) fn delivery_state_mut(&mut self, reader: ReaderId, lane_id: LaneId) -> &mut DeliveryState {
        &mut self.readers[reader].delivery_states[lane_id]
    }

    #[inline(always)]
    pub(super) fn lane(&self, lane_id: LaneId) -> &Lane {
        &self.lanes[lane_id]
    }

    /// The lanes that consumers are served from, the highest first.
    #[inline]
    pub(super) fn lane_ids(&self) -> impl Iterator<Item = LaneId> + use<> {
        let ids: SmallVec<[LaneId; 16]> = match self.lanes.len() {
            1 => smallvec![0],
            _ => self.served_lanes().rev().map(|(lane_id, _)| lane_id).collect(),
        };
        ids.into_iter()
    }

    /// A topic's other lanes hold delayed and half messages.
    #[inline]
    pub(super) fn served_lanes(&self) -> impl DoubleEndedIterator<Item = (LaneId, &Lane)> {
        self.lanes.iter().take(if self.topic.is_some() { 1 } else { usize::MAX })
    }

    #[inline(always)]
    pub(super) fn open_lane(&mut self, lane_id: LaneId) {
        if self.lanes.get(lane_id).is_none() {
            self.lanes.open(lane_id);
            self.readers[MAIN].delivery_states.open(lane_id);
        }
    }

    /// The number of ready messages and the size of their bodies. Of a stream, all that it retains.
    #[inline]
    pub(super) fn ready(&self) -> (u64, u64) {
        let each = self
            .served_lanes()
            .zip(self.readers[MAIN].delivery_states.values())
            .map(|((_, lane), delivery_state)| delivery_state.ready(lane.end()));
        each.fold((0, 0), |sum, ready| (sum.0 + ready.0, sum.1 + ready.1))
    }

    /// Has the next checkpoint save the queue.
    #[inline]
    pub(super) fn mark_unsaved(&mut self, cx: &mut Context) {
        if !self.is_unsaved {
            self.is_unsaved = true;
            cx.unsaved.add_changed(self.key);
        }
    }

    /// Has the queue served before the shard's lock is released, with all its readers.
    #[inline]
    pub(super) fn mark_dirty(&mut self, cx: &mut Context) {
        self.readers.mark_all_due();
        self.mark_reader_dirty(MAIN, cx);
    }

    /// Like [`Self::mark_dirty`] for a change that concerns one reader, so that a stream's other readers cost nothing.
    #[inline]
    pub(super) fn mark_reader_dirty(&mut self, reader: ReaderId, cx: &mut Context) {
        self.readers.mark_due(reader);
        if !self.is_dirty {
            self.is_dirty = true;
            cx.run_queue.push_dirty(self.key);
        }
    }

    pub(super) fn wake_at(&mut self, at: Timestamp, cx: &mut Context) {
        if at < self.wake_at {
            cx.run_queue.cancel_wake(self.key, self.wake_at);
            cx.run_queue.add_wake(self.key, at);
            self.wake_at = at;
        }
    }

    pub(super) fn count_resident(&mut self, cx: &mut Context) {
        // Labels count where they outnumber the entries, as they do while a backlog is being labelled.
        let labels = |lane_id| self.flow.as_ref().map_or(0, |flow| flow.unsaved_labels(lane_id));
        let resident = self.lanes.iter().map(|(lane_id, lane)| lane.tail_len().max(labels(lane_id))).sum();
        cx.unsaved.recount_entries(self.resident, resident);
        self.resident = resident;
        self.count_memory(MAIN, cx);
    }

    /// Brings the shard's estimate of its memory up to date for one reader. The main reader includes the dedup ids and
    /// the tenants.
    pub(super) fn count_memory(&mut self, reader: ReaderId, cx: &mut Context) {
        let dedup = self.dedup.as_ref().filter(|_| reader == MAIN).map_or(0, |dedup| dedup.memory());
        let tenants = self.flow.as_ref().filter(|_| reader == MAIN).map_or(0, |flow| flow.memory());
        let reader = &mut self.readers[reader];
        let bytes = reader.memory() + dedup + tenants;
        cx.memory.recount(std::mem::replace(&mut reader.counted_bytes, bytes), bytes);
    }
}
