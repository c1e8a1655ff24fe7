//! How much of each segment is still needed, and the removal of the spans, runs and keys that are not.
//!
//! A segment's spans are read once, when it is closed or after a start. From then on, a span is read only when a
//! checkpoint has settled entries near it. So the cost follows the traffic, and not the size of the backlog.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry as MapEntry;
use std::io;
use std::ops::Range;

use crate::types::hash::HashMap;
use redb::{ReadOnlyTable, ReadTransaction, ReadableTable};

use super::keys::KeyIndex;
use super::{Index, Outcome, QUEUES, RUNS, Run, SPANS, SpanKey, SpanValue};
use crate::shard::{AckState, QueueState};
use crate::types::ids::{LaneId, QueueId, Seq};

/// A range of a lane that includes all the indexed entries that a checkpoint has settled there.
pub(crate) struct Settled {
    pub(super) lane: (QueueId, LaneId),
    pub(super) seqs: Range<Seq>,
}

#[derive(Default)]
pub(crate) struct Usage {
    /// The number of spans in each segment, and the sum of their bytes.
    segments: BTreeMap<u32, (u64, u64)>,
    /// The spans below this key are in `segments`.
    summed_below: SpanKey,
    closed_below: u32,
    /// The ranges whose spans may be out of date.
    stale: BTreeMap<(QueueId, LaneId), Range<Seq>>,
    /// Lanes are taken in rotation, so that busy ones cannot starve the rest.
    next_lane: (QueueId, LaneId),
}

impl Usage {
    pub(crate) fn handle_saved(&mut self, settled: Vec<Settled>, closed_below: u32) {
        self.closed_below = closed_below;
        for Settled { lane, seqs } in settled {
            let stale = self.stale.entry(lane).or_insert(seqs.clone());
            *stale = stale.start.min(seqs.start)..stale.end.max(seqs.end);
        }
    }

    pub(crate) fn is_behind(&self) -> bool {
        self.summed_below.0 < self.closed_below || !self.stale.is_empty()
    }

    /// [`Self::live_bytes`] knows the segments below this.
    pub(crate) fn known_below(&self) -> u32 {
        self.summed_below.0.min(self.closed_below)
    }

    /// An estimate of a segment's live bytes, or `None` if nothing in it is live.
    pub(crate) fn live_bytes(&self, segment: u32) -> Option<u64> {
        self.segments.get(&segment).map(|&(_, bytes)| bytes)
    }

    /// Reads or removes about `steps` spans and runs.
    pub(crate) fn catch_up(&mut self, index: &Index, steps: usize) -> io::Result<()> {
        let changes = index.read(|transaction| {
            let mut review = Review { acks: MainAcks::open(transaction)?, changes: BTreeMap::new(), steps: 0 };
            // Lanes come first, since they read spans as they were before this slice.
            self.review_stale_lanes(transaction, &mut review, steps / 2)?;
            self.sum_closed_segments(transaction, &mut review, steps)?;
            Ok(review.changes)
        })?;
        if changes.is_empty() {
            return Ok(());
        }
        index.write(|transaction| {
            let mut spans = transaction.open_table(SPANS)?;
            let mut runs = transaction.open_table(RUNS)?;
            let mut keys = KeyIndex::of_order_keys(transaction)?;
            for (key @ (_, queue, lane_id), span @ (first, end, count, _)) in changes {
                if count > 0 {
                    spans.insert(key, span)?;
                } else {
                    spans.remove(key)?;
                    keys.remove(queue, lane_id, first..end)?;
                    runs.retain_in((queue, lane_id, first)..(queue, lane_id, end), |_, _| false)?;
                }
            }
            Ok(())
        })
    }

    fn sum_closed_segments(&mut self, transaction: &ReadTransaction, review: &mut Review, steps: usize) -> Outcome<()> {
        let end = (self.closed_below, 0, 0);
        if self.summed_below >= end {
            return Ok(());
        }
        let limit = review.steps + steps / 2;
        for row in transaction.open_table(SPANS)?.range(self.summed_below..end)? {
            let (key, span) = row.map(|(key, span)| (key.value(), span.value()))?;
            if review.steps > limit {
                self.summed_below = key;
                return Ok(());
            }
            if let Some(bytes) = review.update(key, span)? {
                let sums = self.segments.entry(key.0).or_default();
                *sums = (sums.0 + 1, sums.1 + bytes);
            }
        }
        self.summed_below = end;
        Ok(())
    }

    /// The runs lead from a lane's entries to its segments, and so to its spans.
    fn review_stale_lanes(&mut self, transaction: &ReadTransaction, review: &mut Review, steps: usize) -> Outcome<()> {
        let (runs, spans) = (transaction.open_table(RUNS)?, transaction.open_table(SPANS)?);
        while review.steps <= steps
            && let Some((&lane, _)) = self.stale.range(self.next_lane..).next().or(self.stale.first_key_value())
            && let Some(seqs) = self.stale.remove(&lane)
        {
            review.steps += 1;
            self.next_lane = lane;
            let (queue, lane_id) = lane;
            let Ok(run) = Run::find(&runs, queue, lane_id, seqs.start) else {
                // A damaged run hides its segment. Summing anew needs no runs.
                *self = Self { closed_below: self.closed_below, ..Self::default() };
                review.changes.clear();
                return Ok(());
            };
            let Some(run) = run.filter(|run| run.first < seqs.end) else { continue };
            let Some(key) = run.entries.first().map(|it| (it.position.segment(), queue, lane_id)) else { continue };
            // This span and the later ones are brought up to date when they are summed.
            if key >= self.summed_below {
                continue;
            }
            let mut next = run.end();
            if let Some(span) = spans.get(key)?.map(|span| span.value()) {
                next = next.max(span.1);
                if !review.changes.contains_key(&key) {
                    let bytes = review.update(key, span)?;
                    self.replace(key.0, span.3, bytes);
                }
            }
            if next < seqs.end {
                self.stale.insert(lane, next..seqs.end);
            }
        }
        Ok(())
    }

    fn replace(&mut self, segment: u32, before: u64, now: Option<u64>) {
        let Some((spans, bytes)) = self.segments.get_mut(&segment) else { return };
        *bytes = bytes.saturating_sub(before) + now.unwrap_or(0);
        *spans -= u64::from(now.is_none());
        if *spans == 0 {
            self.segments.remove(&segment);
        }
    }
}

/// The spans that one slice has found to be out of date.
struct Review {
    acks: MainAcks,
    /// A count of zero means that the span is dead.
    changes: BTreeMap<SpanKey, SpanValue>,
    steps: usize,
}

impl Review {
    /// Returns the span's live bytes, or `None` if it is dead.
    fn update(&mut self, key: SpanKey, (first, end, count, bytes): SpanValue) -> Outcome<Option<u64>> {
        let live = self.acks.of(key.1, key.2)?.map_or(0, |acks| acks.unsettled_in(first..end));
        let bytes = bytes * live / count.max(1);
        if live != count || live == 0 {
            self.changes.insert(key, (first, end, live, bytes));
        }
        self.steps += 1 + if live == 0 { (end - first) as usize / Run::MAX_LEN } else { 0 };
        Ok((live > 0).then_some(bytes))
    }
}

/// The main readers' acks as of the last checkpoint. Each queue's state is decoded once.
pub(super) struct MainAcks {
    queues: ReadOnlyTable<QueueId, &'static [u8]>,
    known: HashMap<QueueId, Option<QueueState>>,
}

impl MainAcks {
    pub(super) fn open(transaction: &ReadTransaction) -> Outcome<Self> {
        Ok(Self { queues: transaction.open_table(QUEUES)?, known: HashMap::default() })
    }

    /// A dropped queue has none.
    pub(super) fn of(&mut self, queue: QueueId, lane_id: LaneId) -> Outcome<Option<&AckState>> {
        let state = match self.known.entry(queue) {
            MapEntry::Occupied(known) => known.into_mut(),
            MapEntry::Vacant(vacant) => {
                vacant.insert(self.queues.get(queue)?.map(|state| QueueState::decode(state.value())).transpose()?)
            }
        };
        Ok(state.as_ref().and_then(|state| state.lanes.get(lane_id)).map(|(_, acks)| acks))
    }
}

impl Settled {
    /// All of a lane, as when its queue is dropped.
    pub(super) fn all(lane: (QueueId, LaneId)) -> Self {
        Self { lane, seqs: 0..Seq::MAX }
    }

    /// What is settled below `end` in `now`, and was not in `before`.
    pub(super) fn between(lane: (QueueId, LaneId), before: &AckState, now: &AckState, end: Seq) -> Option<Self> {
        let differs = |seqs: Range<Seq>| before.unsettled_in(seqs.clone()) != now.unsettled_in(seqs);
        let start = before.ack_floor;
        if start >= end || !differs(start..end) {
            return None;
        }
        if now.ack_floor >= end || !differs(now.ack_floor..end) {
            return Some(Self { lane, seqs: start..now.ack_floor.min(end) });
        }
        let first = first_where(start..end, |seq| differs(start..seq + 1));
        Some(Self { lane, seqs: first..first_where(first..end, |seq| !differs(seq..end)) })
    }
}

/// A binary search. Returns the end of the range if the condition never holds.
fn first_where(mut seqs: Range<Seq>, holds: impl Fn(Seq) -> bool) -> Seq {
    while !seqs.is_empty() {
        let middle = seqs.start.midpoint(seqs.end);
        seqs = if holds(middle) { seqs.start..middle } else { middle + 1..seqs.end };
    }
    seqs.start
}

impl Index {
    pub(in crate::store) fn has_spans_in(&self, segment: u32) -> io::Result<bool> {
        self.read(|transaction| {
            Ok(transaction.open_table(SPANS)?.range((segment, 0, 0)..(segment + 1, 0, 0))?.next().is_some())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settled_range_covers_all_that_changed_and_no_more_than_it_must() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut settle_some = |acks: &mut AckState| {
                for _ in 0..rng.usize(..4) {
                    let start = rng.u64(..40).saturating_sub(10);
                    acks.settle(start..(start + rng.u64(1..5)).max(acks.ack_floor), Default::default());
                }
            };
            let mut before = AckState::default();
            settle_some(&mut before);
            let mut now = before.clone();
            settle_some(&mut now);
            let changed: Vec<_> = (0..30).filter(|&seq| before.is_settled(seq) != now.is_settled(seq)).collect();
            let found = Settled::between((1, 0), &before, &now, 30).map(|settled| settled.seqs);
            assert_eq!(found.as_ref().map(|seqs| seqs.start), changed.first().copied());
            if let (Some(found), Some(&last)) = (found, changed.last()) {
                assert!(last < found.end && found.end <= now.ack_floor.max(last + 1));
            }
        }
    }
}
