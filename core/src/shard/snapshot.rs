//! What a checkpoint takes from a shard, and how a shard is rebuilt from one.

use std::mem;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::clock::Anchor;
use super::dedup::Dedup;
use super::lane::{Lane, LaneState};
use super::progress::Progress;
use super::reader::{Reader, Role};
use super::reservation::Reservation;
use super::rows::RowChanges;
use super::timers::SavedTimers;
use super::topic::{TopicState, TopicStateOfFormat1};
use super::{Command, Context, Entry, Lineage, MAIN, Position, Queue, QueueId, QueueKey, ReaderId, Seq, Shard};
use crate::codec;
use crate::time::{NEVER, Timestamp};

/// A queue as the index stores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct QueueState {
    /// By level, each with the main reader's progress.
    pub lanes: Vec<(LaneState, Progress)>,
    groups: Vec<(ReaderId, String, Progress)>,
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
pub(crate) struct Mark {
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
    pub mark: Mark,
    pub queues: Vec<SavedQueue>,
    pub dropped: Vec<QueueId>,
    pub clock: Option<Anchor>,
    pub timers: [SavedTimers; 2],
    pub rows: Arc<RowChanges>,
    /// Once the log is written up to the mark, no live record below this is only in memory.
    pub stored_below: Position,
    /// Of a replica.
    pub lineage: Option<Lineage>,
}

impl Shard {
    /// Whether enough has piled up that a checkpoint should not wait for its time.
    pub(crate) fn is_due_for_checkpoint(&self) -> bool {
        let cx = &self.cx;
        let bytes = if cx.journal.durable { cx.journal.total_bytes - cx.saved_bytes } else { 0 };
        bytes >= cx.limits.checkpoint_bytes
            || cx.unsaved_items() >= cx.limits.checkpoint_items
            || cx.timers.need_saving(cx.presents())
            // A replica cannot be sent to another node before its first checkpoint.
            || cx.journal.replication.as_ref().is_some_and(|it| it.saved_tag.is_empty() && !it.lineage.tag.is_empty())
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
        let lineage = self.cx.journal.replication.as_mut().map(|replication| {
            replication.wants_flush = true;
            replication.lineage.clone()
        });
        if lineage.is_some() {
            self.flush_recent();
        }
        let cx = &mut self.cx;
        if is_final {
            self.queues.iter_mut().for_each(|queue| queue.mark_changed(cx));
        }
        let changed = mem::take(&mut cx.changed);
        let queues = changed.into_iter().filter_map(|key| Some(self.queues.get_mut(key)?.save(is_final))).collect();
        let timers = cx
            .timers
            .save(cx.presents(), |timer| self.queues.by_id(timer.queue).is_some_and(|queue| queue.needs(timer)));
        let journal = &mut cx.journal;
        cx.saved_bytes = journal.total_bytes;
        let stored_below = match (journal.durable, journal.unwritten_bytes) {
            (true, _) => journal.request_sync(),
            (false, 0) => cx.recent.start().unwrap_or(journal.head),
            (false, _) => journal.written,
        };
        Snapshot {
            mark: Mark { position: journal.end, highest_queue: self.highest_queue, is_final },
            queues,
            dropped: mem::take(&mut cx.dropped),
            clock: cx.clock.is_anchored.then(|| cx.clock.anchor()),
            timers,
            rows: cx.rows.save(),
            stored_below,
            lineage,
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
        if let (Some(replication), Some(lineage)) = (&mut cx.journal.replication, &snapshot.lineage) {
            replication.saved_tag.clone_from(&lineage.tag);
        }
        cx.rows.handle_saved();
        cx.checkpoint_called = false;
        cx.timers.handle_saved();
    }

    pub(crate) fn restore(&mut self, id: QueueId, state: QueueState, ids: Vec<(Timestamp, u128)>) {
        let queue = self.queues.insert(id);
        let (lanes, tracks): (Vec<_>, Vec<_>) = state.lanes.into_iter().unzip();
        queue.lanes = lanes.into_iter().map(Lane::restore).collect();
        queue.place_reader(MAIN, Reader::new(Role::Main, tracks));
        for (reader, name, progress) in state.groups {
            queue.place_reader(reader, Reader::new(Role::Group(name), [progress]));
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
            for level in (0..=super::Level::MAX).take(self.reader(reader).tracks.len()) {
                self.commit(Command::Reserve { reader, level, bound: self.lane(level).end() }, cx);
            }
        }
    }

    fn save(&mut self, is_final: bool) -> SavedQueue {
        self.is_changed = false;
        let progress_of = |track: &mut super::track::Track| {
            track.progress.compress();
            let mut saved = track.progress.clone();
            saved.delivered_below = if is_final { track.delivered_below() } else { track.reservation.logged };
            saved
        };
        let (mut lanes, mut tails) = (Vec::new(), Vec::new());
        for (lane, track) in self.lanes.iter_mut().zip(&mut self.readers[MAIN as usize].tracks) {
            let (state, entries) = lane.save(track.progress.floor);
            lanes.push((state, progress_of(track)));
            tails.push((lane.tail_start(), entries));
        }
        let groups = self.readers.iter_mut().zip(0..).filter_map(|(reader, id)| match &reader.role {
            Role::Group(name) => Some((id, name.clone(), progress_of(&mut reader.tracks[0]))),
            Role::Vacant | Role::Main | Role::Private => None,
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
            self.commit(Command::DropTransient, cx);
        }
        for (level, lane) in self.lanes.iter_mut().enumerate() {
            lane.synced_end = lane.end();
            for track in self.readers.iter_mut().filter_map(|reader| reader.tracks.get_mut(level)) {
                track.reservation = Reservation::restored(track.reservation.logged);
                track.progress.delivered_below = track.reservation.logged.min(lane.end());
            }
        }
        // In format 1, a dead letter that was resent lowered its group's floor.
        for track in self.readers.iter_mut().flat_map(|reader| &mut reader.tracks) {
            track.cursor = track.cursor.min(track.progress.floor);
        }
        self.count_resident(cx);
    }
}
