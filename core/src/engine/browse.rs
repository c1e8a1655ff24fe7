//! Reading messages without consuming them, for browsing and look-ups. All of it blocks, and bypasses the loader
//! thread.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::Acquire;

use super::Engine;
use crate::shard::{BrowsePlan, Shard};
use crate::shard::{Entry, LoadKind};
use crate::store::{BrowsedEntry, Store};
use crate::types::ids::{LaneId, QueueId, QueueKey, Seq};
use crate::types::message::Dialects;
use crate::types::time::Timestamp;
use crate::types::topic::Stored;

/// How many entries are copied each time the shard's lock is taken.
const ENTRIES_PER_LOCK: usize = 512;

impl Engine {
    /// The first unsettled messages in `seqs`, with their times as dates. Empty only if there is none.
    pub(crate) fn browse(&self, queue: QueueKey, lane_id: LaneId, seqs: Range<Seq>) -> Vec<BrowsedEntry> {
        self.browse_by(queue, lane_id, |shard| {
            shard.inspect().plan_browse(queue, lane_id, seqs.clone(), ENTRIES_PER_LOCK, LoadKind::Bodies)
        })
    }

    fn browse_by(
        &self,
        queue: QueueKey,
        lane_id: LaneId,
        plan: impl Fn(&mut Shard) -> Option<BrowsePlan>,
    ) -> Vec<BrowsedEntry> {
        let is_settled =
            |seq| self.with(|shard| shard.inspect().plan_listed(queue, lane_id, &[seq], LoadKind::Entries)).is_none();
        while let Some(mut found) = self.with(&plan) {
            // An entry can be in the index while its record is still in the cache. An error here recurs below.
            if self.store.fill_entries(&mut found.load).is_ok() {
                self.with(|shard| shard.inspect().add_cached(&mut found.load));
            }
            let mut browsed = self.store.browse(found);
            match browsed.first() {
                // The record is on its way to the writer, and a failed or retired engine has none.
                None if self.environment.health.failed_with().is_some() || self.is_retired.load(Acquire) => break,
                #[cfg(not(simulation))]
                None => std::thread::sleep(std::time::Duration::from_millis(1)),
                #[cfg(simulation)]
                None => drop(self.step_writer()),
                // A message that was settled meanwhile may have been reclaimed, which is not damage.
                Some(&BrowsedEntry { seq, message: Err(_), .. }) if is_settled(seq) => {}
                Some(_) => {
                    let clock = self.with(|shard| shard.clock());
                    for entry in browsed.iter_mut().filter_map(|browsed| browsed.entry.as_mut()) {
                        *entry = entry.with_dates(&clock);
                    }
                    return browsed;
                }
            }
        }
        Vec::new()
    }

    /// The first unsettled entry in `seqs`, and when it arrived unless that cannot be read.
    pub(crate) fn first_arrival(
        &self,
        queue: QueueKey,
        lane_id: LaneId,
        seqs: Range<Seq>,
    ) -> Option<(Seq, Option<Timestamp>)> {
        let mut load = self.with(|shard| shard.inspect().plan_browse(queue, lane_id, seqs, 1, LoadKind::Entries))?.load;
        self.store.fill(&mut load, 0, &Dialects::default());
        load.items.first().map(|item| (item.seq, item.entry.map(|entry| entry.arrival)))
    }

    /// The unsettled entries in `seqs`, as far as they can be read.
    pub(crate) fn entries(&self, queue: QueueKey, lane_id: LaneId, mut seqs: Range<Seq>) -> Vec<(Seq, Entry)> {
        let mut found = Vec::new();
        while let Some(mut plan) = self.with(|shard| {
            shard.inspect().plan_browse(queue, lane_id, seqs.clone(), ENTRIES_PER_LOCK, LoadKind::Entries)
        }) {
            self.store.fill(&mut plan.load, 0, &Dialects::default());
            seqs.start = plan.load.items.last().map_or(seqs.end, |last| last.seq + 1);
            found.extend(plan.load.items.iter().filter_map(|item| Some((item.seq, item.entry?))));
        }
        found
    }

    /// Looks up the arrival of each queue's oldest message, where that has left memory since the last call.
    pub(crate) fn find_oldest(&self) {
        for start in (0..).step_by(ENTRIES_PER_LOCK) {
            let Some(unknown) = self.with(|shard| shard.inspect().unknown_heads(start..start + ENTRIES_PER_LOCK))
            else {
                return;
            };
            let read = |(queue, lane_id, seq): (QueueKey, LaneId, Seq)| {
                let run = self.store.index.run(queue.id, lane_id, seq).ok()??;
                Some((queue, lane_id, (seq, run.get(seq)?.arrival)))
            };
            let heads: Vec<_> = unknown.into_iter().filter_map(read).collect();
            if !heads.is_empty() {
                self.with(|shard| {
                    for (queue, lane_id, head) in heads {
                        shard.inspect().set_head(queue, lane_id, head);
                    }
                });
            }
        }
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn stored_bytes(&self) -> u64 {
        self.store.stored_bytes()
    }

    /// Binary search for the first entry in `seqs` that arrived at `time` or later, on the shard's clock.
    pub(crate) fn skip_before(&self, queue: QueueKey, lane_id: LaneId, mut seqs: Range<Seq>, time: Timestamp) -> Seq {
        while !seqs.is_empty() {
            let middle = seqs.start + (seqs.end - seqs.start) / 2;
            match self.first_arrival(queue, lane_id, middle..seqs.end) {
                Some((seq, Some(arrival))) if arrival < time => seqs.start = seq + 1,
                _ => seqs.end = middle,
            }
        }
        seqs.start
    }
}

fn into_stored(browsed: Vec<BrowsedEntry>, topic: QueueKey) -> io::Result<Vec<Stored>> {
    let stored = |BrowsedEntry { seq, entry, message, .. }| {
        let arrived_at = entry.map_or(0, |entry| entry.arrival);
        let message = message.map_err(io::Error::other)?;
        Ok(Stored { offset: seq, arrived_at, message, topic: topic.id })
    };
    browsed.into_iter().map(stored).collect()
}

impl Engine {
    /// The first messages that a topic still has in `seqs`. It blocks.
    pub(crate) fn stored(&self, topic: QueueKey, lane_id: LaneId, seqs: Range<Seq>) -> io::Result<Vec<Stored>> {
        into_stored(self.browse(topic, lane_id, seqs), topic)
    }

    /// Like [`Self::stored`] for a topic's visible messages, but skips damaged ones.
    pub(crate) fn intact(&self, topic: QueueKey, mut offsets: Range<Seq>) -> io::Result<Vec<Stored>> {
        let mut browsed = self.browse(topic, 0, offsets.clone());
        while let [BrowsedEntry { seq, is_lasting_damage: true, .. }] = browsed[..] {
            offsets.start = seq + 1;
            browsed = self.browse(topic, 0, offsets.clone());
        }
        into_stored(browsed, topic)
    }

    /// The first of these messages that a topic still has, for a delivery. It logs and skips damaged ones.
    pub(crate) fn listed(&self, topic: QueueKey, lane_id: LaneId, mut seqs: &[Seq]) -> io::Result<Vec<Stored>> {
        loop {
            let plan = |shard: &mut Shard| shard.inspect().plan_listed(topic, lane_id, seqs, LoadKind::Bodies);
            let browsed = self.browse_by(topic, lane_id, plan);
            let [BrowsedEntry { seq, is_lasting_damage: true, message: Err(problem), .. }] = &browsed[..] else {
                if browsed.is_empty() && self.with(plan).is_some() {
                    return Err(io::Error::other("the shard has stopped"));
                }
                return into_stored(browsed, topic);
            };
            self.with(|shard| shard.inspect().report_damaged(topic, problem));
            seqs = &seqs[seqs.partition_point(|other| other <= seq)..];
        }
    }

    pub(crate) fn look_up(
        &self,
        topic: QueueId,
        hash: u64,
        offsets: Range<Seq>,
        limit: usize,
    ) -> io::Result<(Seq, Vec<Seq>)> {
        self.store.index.look_up(topic, hash, offsets, limit)
    }
}
