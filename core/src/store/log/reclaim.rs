//! Reclaims disk space by deleting and compacting segments. It works only from the last checkpoint, so it adds no cost
//! to an ack and never removes what recovery would need. It works in slices, between which checkpoints can be taken.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use super::segments;
use crate::shard::{Limits, Position};
use crate::store::Store;
use crate::store::index::live_records::LiveRecords;
use crate::store::index::usage::{Settled, Usage};

const REMOVALS_PER_SLICE: usize = 8;

/// A segment that was not worth packing is counted again after this many plans, however little of it has died.
const RECOUNT_AFTER_PLANS: u64 = 600;

#[derive(Default)]
pub(crate) struct Reclaimer {
    usage: Usage,
    /// Whether the usage has changed since the last plan.
    is_plan_stale: bool,
    plans: u64,
    /// The segments that looked less than half live in the last plan, with their estimated live bytes.
    sparse: BTreeMap<u32, u64>,
    counts: BTreeMap<u32, Count>,
    to_remove: VecDeque<u32>,
    /// Each with its size on disk.
    to_pack: VecDeque<(u32, u64)>,
    packing: Option<(LiveRecords, u64)>,
}

/// A segment's live bytes when its records were last counted one by one, and the estimate at that time.
#[derive(Clone, Copy)]
struct Count {
    exact: u64,
    estimate: u64,
    plan: u64,
}

impl Reclaimer {
    /// Takes note of a checkpoint. Segments that end before `below` get no more entries.
    pub(crate) fn handle_saved(&mut self, settled: Vec<Settled>, below: Position) {
        self.usage.handle_saved(settled, below.segment());
        self.is_plan_stale = true;
    }

    /// Whether [`Self::slice`] has something to do.
    pub(crate) fn has_work_left(&self) -> bool {
        self.usage.is_behind() || !self.to_remove.is_empty() || !self.to_pack.is_empty() || self.packing.is_some()
    }

    /// Whether [`Self::plan`] may find something to do.
    pub(crate) fn needs_plan(&self) -> bool {
        self.is_plan_stale || !self.sparse.is_empty()
    }

    /// Chooses the segments to delete, and those to pack because they stay mostly dead. It reads no span.
    pub(crate) fn plan(&mut self, store: &Store, limits: &Limits) -> io::Result<()> {
        self.is_plan_stale = false;
        self.plans += 1;
        self.to_remove.clear();
        self.to_pack.clear();
        let earlier = std::mem::take(&mut self.sparse);
        for (&number, &size) in segments::list(&store.folder)?.range(..self.usage.known_below()) {
            let Some(estimate) = self.usage.live_bytes(number) else {
                self.to_remove.push_back(number);
                continue;
            };
            let count = self.counts.get(&number);
            let looks_sparse = match count {
                Some(count) => estimate < count.estimate && is_sparse(size, count.scaled_to(estimate), limits),
                // Format 1 counted a record once for each queue, which shows as more live bytes than there are bytes.
                None => is_sparse(size, if estimate > size { 0 } else { estimate }, limits),
            };
            if !looks_sparse || self.packing.as_ref().is_some_and(|(records, _)| records.segment == number) {
                continue;
            }
            self.sparse.insert(number, estimate);
            // Skip a segment that is draining quickly, since it can soon be deleted without a rewrite.
            let is_stable = earlier.get(&number).is_some_and(|&before| 4 * estimate >= 3 * before);
            let is_outdated =
                |it: &Count| 8 * estimate <= 7 * it.estimate || self.plans > it.plan + RECOUNT_AFTER_PLANS;
            if is_stable && count.is_none_or(is_outdated) {
                self.to_pack.push_back((number, size));
            }
        }
        Ok(())
    }

    /// Does a bounded amount of each kind of work.
    pub(crate) fn slice(&mut self, store: &Store, limits: &Limits) -> io::Result<()> {
        let _exclusive = store.segments.reclaiming.lock();
        for number in self.to_remove.drain(..self.to_remove.len().min(REMOVALS_PER_SLICE)) {
            // The usage is only a summary, so the index has the last word on what is deleted.
            if !store.index.has_spans_in(number)? {
                store.segments.remove(&store.folder, number, false)?;
                self.counts.remove(&number);
            }
        }
        if self.usage.is_behind() {
            self.usage.catch_up(&store.index, limits.work / 2)?;
            self.is_plan_stale = true;
        }
        self.pack_next(store, limits)
    }

    fn pack_next(&mut self, store: &Store, limits: &Limits) -> io::Result<()> {
        let next = || self.to_pack.pop_front().map(|(number, size)| (LiveRecords::of(number), size));
        let Some((mut records, size)) = self.packing.take().or_else(next) else { return Ok(()) };
        let number = records.segment;
        let Some(estimate) = self.usage.live_bytes(number) else { return Ok(()) };
        if !records.collect(&store.index, limits.work)? {
            self.packing = Some((records, size));
            return Ok(());
        }
        let exact = records.bytes();
        if exact > 0 && is_sparse(size, exact, limits) {
            if store.folder.disk.free_bytes()? < 2 * exact {
                return Ok(());
            }
            if let Err(error) = store.pack(number, &records.into_records()) {
                tracing::warn!(%error, "cannot rewrite a segment, so it keeps its space");
                self.is_plan_stale = true;
                self.sparse.remove(&number);
                return Ok(());
            }
        }
        self.counts.insert(number, Count { exact, estimate, plan: self.plans });
        Ok(())
    }
}

impl Count {
    /// The live bytes to assume now. The count may only lower an estimate: one that is too low costs another count,
    /// while one that is too high keeps dead space.
    fn scaled_to(&self, estimate: u64) -> u64 {
        let scaled = u128::from(self.exact) * u128::from(estimate) / u128::from(self.estimate.max(1));
        estimate.min(scaled as u64)
    }
}

fn is_sparse(size: u64, live: u64, limits: &Limits) -> bool {
    size > 2 * live + u64::from(limits.segment_bytes) / 256
}
