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
use crate::shard::Shard;
use crate::types::codec;
use crate::types::ids::{QueueId, QueueKey};
use crate::types::queue_config::QueueConfig;

/// Entries that may be on their way to a commit. More would only make each smaller.
const IN_FLIGHT: usize = 3;

/// Which frames a replica has.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ReplicationCursor {
    reign: u64,
    /// Of the reign's last frame.
    serial: u64,
    /// Replaying the group's log from here repeats some frames, but misses none.
    pub tag: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum ReplicaRole {
    #[default]
    Following,
    /// Its queues are getting their settings.
    Preparing,
    Serving,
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
}

impl Shard {
    /// Makes a recovered shard a follower.
    pub(crate) fn replicate(&mut self, cursor: ReplicationCursor) {
        let replication = Replication { saved_applied_state: cursor.tag.clone(), cursor, ..Replication::default() };
        self.cx.journal.replication = Some(Box::new(replication));
    }

    fn replication(&mut self) -> &mut Replication {
        self.cx.journal.replication.get_or_insert_default()
    }

    pub(crate) fn saved_applied_state(&mut self) -> Vec<u8> {
        self.replication().saved_applied_state.clone()
    }

    pub(crate) fn set_applied_state(&mut self, tag: Vec<u8>) {
        self.replication().cursor.tag = tag;
    }

    pub(crate) fn follow(&mut self, reign: u64) {
        let cursor = &mut self.replication().cursor;
        if reign > cursor.reign {
            (cursor.reign, cursor.serial) = (reign, 0);
        }
    }

    /// Does nothing unless this is the next frame: others are repeats, or come after one that was never committed.
    pub(crate) fn replay(&mut self, reign: u64, serial: u64, frame: Frame) -> io::Result<()> {
        let cursor = &mut self.replication().cursor;
        if (reign, serial) != (cursor.reign, cursor.serial + 1) {
            return Ok(());
        }
        cursor.serial = serial;
        let (end, len) = (frame.end(), frame.len());
        if !frame.records.is_empty() {
            self.cache_block(frame.position, frame.records.len(), frame.records);
        }
        let mut commands = &frame.commands[..];
        while !commands.is_empty() {
            let (id, command): (QueueId, Command);
            ((id, command), commands) = codec::decode_next(commands)?;
            let appends_to = if let Command::Append { lane_id, .. } = command { Some(lane_id) } else { None };
            self.apply(id, command);
            if let Some(lane_id) = appends_to
                && let Some(queue) = self.queues.by_id_mut(id)
                && mem::replace(&mut queue.lanes[usize::from(lane_id)].last_frame, end) != end
            {
                let seq = queue.lane(lane_id).end() - 1;
                self.cx.spans.push(Span { queue: queue.key, lane_id, seqs: seq..seq });
            }
        }
        for (key, lane_id) in self.cx.spans.iter().map(|span| (span.queue, span.lane_id)).collect::<SmallVec<[_; 4]>>()
        {
            let Some(queue) = self.queues.get_mut(key) else { continue };
            queue.lanes[usize::from(lane_id)].synced_end = queue.lane(lane_id).end();
            queue.count_resident(&mut self.cx);
        }
        self.cx.journal.pass(end, len);
        self.close_frame();
        Ok(())
    }

    /// Returns false if another reign has begun since.
    pub(crate) fn lead(&mut self, reign: u64) -> bool {
        let replication = self.replication();
        let may_lead = replication.role == ReplicaRole::Following && replication.cursor.reign == reign;
        if may_lead {
            replication.role = ReplicaRole::Preparing;
        }
        may_lead
    }

    /// Drops the queues that the catalog has deleted. `known` is sorted, and the catalog knows ids up to `last_known`.
    pub(crate) fn drop_others(&mut self, known: &[Arc<QueueConfig>], last_known: QueueId) {
        for id in self.queue_keys().into_iter().map(|key| key.id).filter(|&id| id <= last_known) {
            if known.binary_search_by_key(&id, |settings| settings.queue_id).is_err() {
                self.log_and_apply(id, Command::Drop);
            }
        }
    }

    /// An earlier leader's catalog may have been ahead of this node's. Queues must come in the order of their ids.
    pub(crate) fn configure_unless_dropped(&mut self, settings: Arc<QueueConfig>) -> Option<QueueKey> {
        let id = settings.queue_id;
        (id > self.highest_queue || self.queues.by_id(id).is_some()).then(|| self.configure(id, settings))
    }

    pub(crate) fn begin_serving(&mut self) {
        self.replication().role = ReplicaRole::Serving;
        self.cx.timers.refire();
        self.handle_replayed(false);
        self.queues.iter_mut().for_each(|queue| queue.mark_dirty(&mut self.cx));
    }

    /// The next entry's frames, with the serial of the first.
    pub(crate) fn ship(&mut self, most_bytes: usize) -> Option<(u64, Vec<Frame>)> {
        let replication = Some(self.replication()).filter(|replication| replication.can_ship())?;
        let first_serial = replication.cursor.serial + 1 - replication.unshipped.len() as u64;
        let (mut frames, mut bytes) = (Vec::new(), 0);
        while let Some(frame) = replication.unshipped.pop_front_if(|_| bytes < most_bytes) {
            bytes += frame.len();
            frames.push(frame);
        }
        let (count, end) = (frames.len() as u64, frames.last()?.end());
        replication.shipped.push_back(ReplicationBatch { first_serial, count, end, bytes });
        Some((first_serial, frames))
    }

    pub(crate) fn first_uncommitted(&mut self) -> Option<u64> {
        self.replication().shipped.front().map(|shipment| shipment.first_serial)
    }

    /// Returns how far the log is committed now, or `None` if an entry before this one is lost.
    pub(crate) fn handle_committed(&mut self, first_serial: u64, count: u64) -> Option<Position> {
        let replication = self.replication();
        let shipment = replication.shipped.pop_front_if(|it| (it.first_serial, it.count) == (first_serial, count))?;
        replication.uncommitted_bytes -= shipment.bytes;
        self.handle_synced(shipment.end);
        Some(shipment.end)
    }

    pub(crate) fn handle_flushed(&mut self) {
        self.replication().wants_flush = false;
    }
}
