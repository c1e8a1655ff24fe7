mod damage;
mod dead_letters;
pub(super) mod dedup;
mod expiry;
mod fast_path;
pub(super) mod lane;
pub(super) mod publish;
pub(super) mod seqs;
pub(super) mod stream;

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashSet;

use self::dedup::Dedup;
use self::lane::Lane;
use super::context::Context;
use super::inspect::incidents::Cause;
use super::log::command::Command;
use super::log::entry::{MAIN, ReaderId};
use super::reader::ack_state::AckState;
use super::reader::delivery_state::DeliveryState;
use super::reader::{Reader, ReaderRole};
use super::topic::Topic;
use crate::types::ids::{LaneId, MessageRef, QueueKey};
use crate::types::message::Reason;
use crate::types::queue_config::{QueueConfig, QueueKind};
use crate::types::stats::Counters;
use crate::types::time::{NEVER, Timestamp};

/// A queue, stream or parking place. Its behaviour is spread over the neighbouring files, one concern each.
pub(crate) struct Queue {
    pub key: QueueKey,
    pub settings: Arc<QueueConfig>,
    /// By level, up to the highest that has been used.
    pub lanes: Vec<Lane>,
    /// By id.
    pub readers: Vec<Reader>,
    pub dedup: Option<Box<Dedup>>,
    pub topic: Option<Box<Topic>>,
    pub dead_letters: DeadLetterBuffer,
    /// The slots of all consumers that hold or may get a message.
    pub attached: HashSet<usize>,
    /// Those of them whose messages are still to be returned.
    pub returning: Vec<usize>,
    pub subscribers: usize,
    pub last_used: Timestamp,
    pub fault: Option<Box<ReadFault>>,
    pub counters: Counters,
    /// When it is to be served again, if nothing else happens.
    pub wake_at: Timestamp,
    /// Its share of the shard's count of entries in memory.
    pub resident: usize,
    pub is_unsaved: bool,
    pub is_dirty: bool,
    pub awaits_write: bool,
    /// It may stay set for one step after its last trace has ended.
    pub is_traced: bool,
}

/// Messages on their way to the forwarder. They count as out, and are settled once they have arrived elsewhere.
#[derive(Default)]
pub(crate) struct DeadLetterBuffer {
    pub line: VecDeque<(MessageRef, Reason)>,
    pub forwarder: Option<usize>,
    pub loading: bool,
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
    pub(super) fn new(key: QueueKey, settings: Arc<QueueConfig>) -> Self {
        Self {
            key,
            settings,
            lanes: vec![Lane::default()],
            readers: vec![Reader::new(ReaderRole::Main, [AckState::default()])],
            dedup: None,
            topic: None,
            dead_letters: DeadLetterBuffer::default(),
            attached: HashSet::default(),
            returning: Vec::new(),
            subscribers: 0,
            last_used: 0,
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
        self.settings.kind == QueueKind::Stream
    }

    #[inline]
    pub(super) fn reader(&self, reader: ReaderId) -> &Reader {
        &self.readers[reader as usize]
    }

    #[inline]
    pub(super) fn reader_mut(&mut self, reader: ReaderId) -> &mut Reader {
        &mut self.readers[reader as usize]
    }

    #[inline]
    pub(super) fn delivery_state(&self, reader: ReaderId, lane_id: LaneId) -> &DeliveryState {
        &self.reader(reader).delivery_states[usize::from(lane_id)]
    }

    #[inline]
    pub(super) fn delivery_state_mut(&mut self, reader: ReaderId, lane_id: LaneId) -> &mut DeliveryState {
        &mut self.reader_mut(reader).delivery_states[usize::from(lane_id)]
    }

    #[inline]
    pub(super) fn lane(&self, lane_id: LaneId) -> &Lane {
        &self.lanes[usize::from(lane_id)]
    }

    /// Those that consumers are served from, the highest first.
    #[inline]
    pub(super) fn lane_ids(&self) -> impl Iterator<Item = LaneId> + use<> {
        (0..self.served_lanes().len()).rev().map(|lane_id| lane_id as LaneId)
    }

    /// A topic's other lanes hold delayed and half messages.
    #[inline]
    pub(super) fn served_lanes(&self) -> &[Lane] {
        if self.topic.is_some() { &self.lanes[..1] } else { &self.lanes }
    }

    #[inline]
    pub(super) fn open_lane(&mut self, lane_id: LaneId) {
        if usize::from(lane_id) >= self.lanes.len() {
            self.lanes.resize_with(usize::from(lane_id) + 1, Lane::default);
            self.readers[MAIN as usize].delivery_states.resize_with(self.lanes.len(), DeliveryState::default);
        }
    }

    pub(super) fn place_reader(&mut self, id: ReaderId, reader: Reader) {
        if id as usize >= self.readers.len() {
            self.readers.resize_with(id as usize + 1, Reader::default);
        }
        self.readers[id as usize] = reader;
    }

    /// The number of ready messages and the size of their bodies. Of a stream, all that it retains.
    #[inline]
    pub(super) fn ready(&self) -> (u64, u64) {
        let each = self
            .served_lanes()
            .iter()
            .zip(&self.reader(MAIN).delivery_states)
            .map(|(lane, delivery_state)| delivery_state.ready(lane.end()));
        each.fold((0, 0), |sum, ready| (sum.0 + ready.0, sum.1 + ready.1))
    }

    /// The next checkpoint saves it.
    #[inline]
    pub(super) fn mark_unsaved(&mut self, cx: &mut Context) {
        if !self.is_unsaved {
            self.is_unsaved = true;
            cx.changed.push(self.key);
        }
    }

    /// It is served before the shard's lock is released.
    #[inline]
    pub(super) fn mark_dirty(&mut self, cx: &mut Context) {
        if !self.is_dirty {
            self.is_dirty = true;
            cx.dirty.push(self.key);
        }
    }

    pub(super) fn wake_at(&mut self, at: Timestamp, cx: &mut Context) {
        if at < self.wake_at {
            cx.wakes.remove(&(self.wake_at, self.key));
            cx.wakes.insert((at, self.key));
            self.wake_at = at;
        }
    }

    /// Does all that is due, within the work left for this hold of the lock.
    pub(super) fn run(&mut self, cx: &mut Context) {
        if self.return_in_flight(cx) {
            for reader in 0..self.readers.len() as ReaderId {
                self.dispatch(reader, cx);
            }
        }
        let oldest = self.delivery_state(MAIN, 0).acks.ack_floor;
        self.expire_heads(cx);
        self.enforce_limits(cx);
        if self.delivery_state(MAIN, 0).acks.ack_floor > oldest {
            for reader in 1..self.readers.len() as ReaderId {
                self.skip_what_retention_dropped(reader, cx);
            }
        }
        if self.topic.is_some() {
            self.run_topic(cx);
        }
        self.feed_forwarder(MAIN, cx);
        self.forget_old_ids(cx);
        self.schedule_expiry(cx);
        if cx.work_left == 0 {
            self.wake_at(cx.now, cx);
        }
        self.count_resident(cx);
    }

    pub(super) fn count_resident(&mut self, cx: &mut Context) {
        let resident = self.lanes.iter().map(Lane::tail_len).sum();
        cx.resident = cx.resident + resident - self.resident;
        self.resident = resident;
    }

    /// Settles an entry that is out, and passes its order key on.
    #[inline]
    pub(super) fn settle_entry(&mut self, reader: ReaderId, slot: MessageRef, cx: &mut Context) {
        self.delivery_state_mut(reader, slot.lane_id).take_back(slot);
        self.log_and_apply_for(reader, Command::settle(reader, slot), cx);
        if slot.key != 0 {
            self.release_order_key(reader, slot, cx);
        }
    }

    pub(super) fn release_order_key(&mut self, reader: ReaderId, settled: MessageRef, cx: &mut Context) {
        let Reader { keys, delivery_states, .. } = self.reader_mut(reader);
        let next = keys.release(settled, |lane_id, seq| delivery_states[usize::from(lane_id)].waiting.contains(seq));
        if let Some((lane_id, seq)) = next {
            delivery_states[usize::from(lane_id)].make_ready(seq);
            self.mark_dirty(cx);
        }
    }

    /// Dead-letters or drops an entry that is out.
    pub(super) fn discard(&mut self, reader: ReaderId, slot: MessageRef, reason: Reason, cx: &mut Context) {
        self.trace(slot, cx, |queue, _| queue.discarding(reader, reason));
        if self.topic.is_some() && self.dead_letter_in_topic(reader, slot, reason, cx) {
            return;
        }
        if reader == MAIN && self.settings.forwards() {
            self.dead_letters.line.push_back((slot, reason));
        } else {
            self.counters.dropped += u64::from(reader == MAIN);
            let cause = match reason {
                // That a stream forgets is no news, unless a group is behind.
                _ if self.is_stream() && reader == MAIN => None,
                Reason::Rejected => None,
                Reason::Expired => Some(Cause::Expired),
                Reason::Overflowed => Some(Cause::Overflowed),
                Reason::DeliveryLimit => Some(Cause::DeliveryLimit),
            };
            if let Some(cause) = cause {
                self.report(reader, cause, 1, cx);
            }
            self.settle_entry(reader, slot, cx);
        }
    }
}
