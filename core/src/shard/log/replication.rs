//! A replicated shard's side of shipping and replaying frames.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{io, mem};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::cache::Span;
use super::command::Command;
use super::entry::Position;
use super::journal::Frame;
use crate::shard::reader::reservation;
use crate::shard::views::ReplicaView;
use crate::types::codec;
use crate::types::ids::{QueueId, QueueKey};
use crate::types::queue_config::QueueConfig;

/// How many Raft entries may be on their way to a commit. More would only make each smaller.
const IN_FLIGHT: usize = 3;

/// Which frames a replica has.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ReplicationCursor {
    leader_epoch: u64,
    /// The serial number of that leader's last frame.
    serial: u64,
    /// Replaying the group's log from here repeats some frames, but misses none.
    pub applied_state: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum ReplicaRole {
    #[default]
    Following,
    /// The shard's queues are still being configured.
    Preparing,
    Serving,
    /// It delivers no more, and ships its last frames before another node leads.
    HandingOver,
}

#[derive(Default)]
pub(crate) struct Replication {
    role: ReplicaRole,
    pub(super) cursor: ReplicationCursor,
    pub(super) saved_applied_state: Vec<u8>,
    unshipped: VecDeque<Frame>,
    shipped: VecDeque<ReplicationBatch>,
    pub uncommitted_bytes: usize,
    /// A checkpoint waits for the shard's own files to be synced.
    pub(super) wants_flush: bool,
    /// A checkpoint is due until one covers the log up to here.
    pub(super) wanted_in_checkpoint: Option<Position>,
}

struct ReplicationBatch {
    first_serial: u64,
    count: u64,
    end: Position,
    bytes: usize,
}

impl Replication {
    pub(super) fn push(&mut self, frame: Frame) {
        self.cursor.serial += 1;
        self.uncommitted_bytes += frame.len();
        self.unshipped.push_back(frame);
    }

    pub(crate) fn can_ship(&self) -> bool {
        !self.unshipped.is_empty() && self.shipped.len() < IN_FLIGHT
    }

    pub(super) fn is_serving(&self) -> bool {
        self.role == ReplicaRole::Serving
    }

    pub(crate) fn saved_applied_state(&self) -> Vec<u8> {
        self.saved_applied_state.clone()
    }

    pub(crate) fn set_applied_state(&mut self, applied_state: Vec<u8>) {
        self.cursor.applied_state = applied_state;
    }

    pub(crate) fn follow(&mut self, leader_epoch: u64) {
        let cursor = &mut self.cursor;
        if leader_epoch > cursor.leader_epoch {
            cursor.leader_epoch = leader_epoch;
            cursor.serial = 0;
        }
    }

    pub(crate) fn awaits_checkpoint(&self) -> bool {
        self.wanted_in_checkpoint.is_some()
    }

    /// The next entry's frames, with the serial of the first.
    pub(crate) fn ship(&mut self, most_bytes: usize) -> Option<(u64, Vec<Frame>)> {
        if !self.can_ship() {
            return None;
        }
        let first_serial = self.cursor.serial + 1 - self.unshipped.len() as u64;
        let mut frames = Vec::new();
        let mut bytes = 0;
        while let Some(frame) = self.unshipped.pop_front_if(|_| bytes < most_bytes) {
            bytes += frame.len();
            frames.push(frame);
        }
        let count = frames.len() as u64;
        let end = frames.last()?.end();
        self.shipped.push_back(ReplicationBatch { first_serial, count, end, bytes });
        Some((first_serial, frames))
    }

    pub(crate) fn first_uncommitted(&self) -> Option<u64> {
        self.shipped.front().map(|batch| batch.first_serial)
    }

    pub(crate) fn handle_flushed(&mut self) {
        self.wants_flush = false;
    }
}

impl ReplicaView<'_> {
    /// Makes a recovered shard a follower.
    pub(crate) fn replicate(&mut self, cursor: ReplicationCursor) {
        let replication =
            Replication { saved_applied_state: cursor.applied_state.clone(), cursor, ..Replication::default() };
        self.shard.cx.journal.replication = Some(Box::new(replication));
    }

    /// Does nothing unless this is the next frame: others are repeats, or come after one that was never committed.
    pub(crate) fn replay(&mut self, leader_epoch: u64, serial: u64, frame: Frame) -> io::Result<()> {
        let cursor = &mut self.shard.replication().cursor;
        if (leader_epoch, serial) != (cursor.leader_epoch, cursor.serial + 1) {
            return Ok(());
        }
        cursor.serial = serial;
        let end = frame.end();
        let len = frame.len();
        if !frame.records.is_empty() {
            self.shard.log().cache_block(frame.position, frame.records.len(), frame.records);
        }
        let mut commands = &frame.commands[..];
        while !commands.is_empty() {
            let (id, command): (QueueId, Command);
            ((id, command), commands) = codec::decode_next(commands)?;
            let appends_to = if let Command::Append { lane_id, .. } = command { Some(lane_id) } else { None };
            self.shard.apply(id, command);
            if let Some(lane_id) = appends_to
                && let Some(queue) = self.shard.queues.by_id_mut(id)
                && mem::replace(&mut queue.lanes[lane_id].last_frame, end) != end
            {
                let seq = queue.lane(lane_id).end() - 1;
                self.shard.cx.write_cache.open_spans.push(Span { queue: queue.key, lane_id, seqs: seq..seq });
            }
        }
        for (key, lane_id) in self
            .shard
            .cx
            .write_cache
            .open_spans
            .iter()
            .map(|span| (span.queue, span.lane_id))
            .collect::<SmallVec<[_; 4]>>()
        {
            let Some(queue) = self.shard.queues.get_mut(key) else { continue };
            queue.lanes[lane_id].synced_end = queue.lane(lane_id).end();
            queue.count_resident(&mut self.shard.cx);
        }
        self.shard.cx.journal.pass(end, len);
        self.shard.log().close_frame();
        Ok(())
    }

    /// Drops the queues that the catalog has deleted. `known` is sorted, and the catalog knows ids up to `last_known`.
    pub(crate) fn drop_others(&mut self, known: &[Arc<QueueConfig>], last_known: QueueId) {
        for id in self.shard.queue_keys().into_iter().map(|key| key.id).filter(|&id| id <= last_known) {
            if known.binary_search_by_key(&id, |config| config.queue_id).is_err() {
                self.shard.log_and_apply(id, Command::Drop);
            }
        }
    }

    /// An earlier leader's catalog may have been ahead of this node's. Queues must come in the order of their ids.
    pub(crate) fn configure_unless_dropped(&mut self, config: Arc<QueueConfig>) -> Option<QueueKey> {
        let id = config.queue_id;
        (id > self.shard.highest_queue || self.shard.queues.by_id(id).is_some())
            .then(|| self.shard.configure(id, config))
    }

    /// Returns false if another leader has been elected since.
    pub(crate) fn lead(&mut self, leader_epoch: u64) -> bool {
        let replication = self.shard.replication();
        if replication.role != ReplicaRole::Following || replication.cursor.leader_epoch != leader_epoch {
            return false;
        }
        replication.role = ReplicaRole::Preparing;
        self.shard.cx.clock.lead();
        self.shard.reset_ticks();
        true
    }

    /// Ends all deliveries and timers, and logs exactly what has been delivered, so that the next leader flags no more.
    pub(crate) fn stop_serving(&mut self) {
        self.shard.replication().role = ReplicaRole::HandingOver;
        for queue in self.shard.queues.iter_mut() {
            reservation::give_back_all(queue, &mut self.shard.cx);
        }
    }

    /// Asks for a checkpoint of all that the shard has now.
    pub(crate) fn request_checkpoint(&mut self) {
        self.shard.replication().wanted_in_checkpoint = Some(self.shard.cx.journal.end);
    }

    pub(crate) fn begin_serving(&mut self) {
        self.shard.replication().role = ReplicaRole::Serving;
        self.shard.cx.timers.refire();
        self.shard.checkpoints().handle_replayed(false);
        for queue in self.shard.queues.iter_mut() {
            queue.mark_dirty(&mut self.shard.cx);
        }
    }

    /// Returns how far the log is committed now, or `None` if an entry before this one is lost.
    pub(crate) fn handle_committed(&mut self, first_serial: u64, count: u64) -> Option<Position> {
        let replication = self.shard.replication();
        let batch = replication.shipped.pop_front_if(|it| (it.first_serial, it.count) == (first_serial, count))?;
        replication.uncommitted_bytes -= batch.bytes;
        self.shard.log().handle_synced(batch.end);
        Some(batch.end)
    }
}
