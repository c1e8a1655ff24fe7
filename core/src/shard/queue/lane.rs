//! A lane: the entries of one priority of a queue, in the order of their arrival.

use std::collections::VecDeque;
use std::mem;

use crate::types::hash::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::seqs::Seqs;
use crate::shard::log::entry::{Entry, Position};
use crate::shard::reader::order_keys::KeyLookup;
use crate::types::ids::{Seq, is_same_key, key_bucket};
use crate::types::time::Timestamp;

/// An append-only run of entries. Only those since the last checkpoint are here; the rest are in the index.
#[derive(Default)]
pub(crate) struct Lane {
    state: LaneState,
    /// The entries just below `end`.
    tail: VecDeque<Entry>,
    /// Made when a reader first searches the tail by key, and shared by all readers.
    by_key: Option<Box<TailByKey>>,
    /// All entries from here to `end` are transient, and not yet in `state.transient`.
    transient_from: Seq,
    /// For a stream: the entries from here on are not synced, and so hidden from readers.
    pub synced_end: Seq,
    /// The last frame that appended here.
    pub last_frame: Position,
    /// The entry that was last known to be the oldest, and when it arrived.
    pub head: Option<(Seq, Timestamp)>,
    /// The oldest ready entry when expiry last looked, with its deadline, or in a stream its arrival. Otherwise the
    /// heads of many lanes could push each other out of the read-ahead cache for ever.
    pub checked_head: Option<(Seq, Timestamp)>,
}

/// The tail's entries below `end`, by the bucket of their order key. It may name entries that have left the tail.
#[derive(Default)]
struct TailByKey {
    buckets: HashMap<u32, SmallVec<[Seq; 2]>>,
    end: Seq,
    len: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LaneState {
    end: Seq,
    transient: Seqs,
    /// No entry from here on has a deadline.
    deadlines_end: Seq,
    /// The latest deadline among unsettled entries, or one that is later still, and the entry that set it.
    latest: (Timestamp, Seq),
    /// The latest deadline among the entries after that one.
    latest_since: Timestamp,
}

impl Lane {
    pub(crate) fn restore(state: LaneState) -> Self {
        Self { transient_from: state.end, synced_end: state.end, state, ..Self::default() }
    }

    /// The number that the next entry gets.
    #[inline]
    pub(crate) fn end(&self) -> Seq {
        self.state.end
    }

    #[inline]
    pub(crate) fn tail_start(&self) -> Seq {
        self.end() - self.tail.len() as u64
    }

    pub(crate) fn tail_len(&self) -> usize {
        self.tail.len()
    }

    #[inline]
    pub(crate) fn get(&self, seq: Seq) -> Option<&Entry> {
        self.tail.get(seq.checked_sub(self.tail_start())? as usize)
    }

    /// When the oldest entry arrived, or if it has left memory the last one known to be the oldest.
    pub(crate) fn arrival_at(&self, ack_floor: Seq) -> Option<Timestamp> {
        let known = self.head.filter(|_| ack_floor < self.end()).map(|(_, arrival)| arrival);
        self.get(ack_floor).map(|entry| entry.arrival).or(known)
    }

    pub(crate) fn has_deadlines_from(&self, seq: Seq) -> bool {
        seq < self.state.deadlines_end
    }

    /// Returns whether the entry is due before one ahead of it. Only such an entry needs a timer: all others are
    /// found by watching the head.
    #[inline]
    pub(crate) fn push(&mut self, entry: Entry, ack_floor: Seq) -> bool {
        let seq = self.end();
        if !entry.transient {
            self.close_transient_run();
            self.transient_from = seq + 1;
        }
        self.tail.push_back(entry);
        let state = &mut self.state;
        state.end += 1;
        if entry.deadline.is_some() {
            state.deadlines_end = state.end;
        }
        if ack_floor > state.latest.1 {
            state.latest = (if ack_floor == seq { 0 } else { state.latest_since }, seq.saturating_sub(1));
            state.latest_since = 0;
        }
        let overtakes = entry.deadline() < state.latest.0;
        if overtakes {
            state.latest_since = state.latest_since.max(entry.deadline());
        } else {
            state.latest = (entry.deadline(), seq);
            state.latest_since = 0;
        }
        overtakes
    }

    /// Uses up the next numbers without entries, and returns the new end. All before them must be settled.
    #[inline]
    pub(crate) fn skip(&mut self, count: u64) -> Seq {
        self.state.end += count;
        self.transient_from = self.state.end;
        self.state.end
    }

    /// Forgets the entries below `seq`, which are settled or in the index.
    #[inline]
    pub(crate) fn trim(&mut self, seq: Seq) {
        match seq.saturating_sub(self.tail_start()) {
            0 => {}
            1 => drop(self.tail.pop_front()),
            count => drop(self.tail.drain(..self.tail.len().min(count as usize))),
        }
    }

    /// Finds the entries of one key in the tail.
    pub(crate) fn search_tail(&mut self, lookup: &mut KeyLookup) {
        let tail_start = self.tail_start();
        // It is rebuilt once most of what it names has gone.
        self.by_key.take_if(|by_key| by_key.len > 2 * self.tail.len() + 1024);
        let by_key = self.by_key.get_or_insert_default();
        for seq in by_key.end.max(tail_start)..lookup.seqs.end {
            by_key.buckets.entry(key_bucket(self.tail[(seq - tail_start) as usize].key)).or_default().push(seq);
            by_key.len += 1;
            by_key.end = seq + 1;
        }
        let Some(seqs) = by_key.buckets.get(&key_bucket(lookup.key)) else { return };
        let first = lookup.first_wanted().max(tail_start);
        for &seq in &seqs[seqs.partition_point(|&seq| seq < first)..] {
            if is_same_key(self.tail[(seq - tail_start) as usize].key, lookup.key) && !lookup.add(seq) {
                break;
            }
        }
    }

    pub(crate) fn release_memory(&mut self) {
        self.by_key = None;
        self.tail.shrink_to(2 * self.tail.len());
    }

    pub(crate) fn take_transient(&mut self) -> Seqs {
        self.close_transient_run();
        mem::take(&mut self.state.transient)
    }

    pub(crate) fn has_transient(&self) -> bool {
        self.transient_from < self.end() || !self.state.transient.is_empty()
    }

    /// What a checkpoint stores: the state, and the entries from [`Self::tail_start`] on.
    pub(crate) fn save(&mut self, ack_floor: Seq) -> (LaneState, Vec<Entry>) {
        self.close_transient_run();
        self.head = self.get(ack_floor).map(|entry| (ack_floor, entry.arrival)).or(self.head);
        self.state.transient.remove_range(0..ack_floor);
        self.state.transient.compress();
        let (front, back) = self.tail.as_slices();
        (self.state.clone(), [front, back].concat())
    }

    #[inline]
    fn close_transient_run(&mut self) {
        if self.transient_from < self.end() {
            self.state.transient.insert_range(self.transient_from..self.end());
            self.transient_from = self.end();
        }
    }
}
