//! Which tenant each entry of a fair queue belongs to. Only the labels since the last checkpoint are here. The rest are
//! in the index by key.
//!
//! A lane is labelled in order, from its oldest entry on. So all that a restart needs to know is how far that has come.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::shard::queue::lane_map::LaneMap;
use crate::shard::reader::order_keys::KeyLookup;
use crate::types::flow::TenantId;
use crate::types::hash::HashMap;
use crate::types::ids::{LaneId, Seq};

/// A block drops the labels of settled entries once there are this many, so that a queue without a backlog causes no
/// checkpoints.
const SETTLED_BEFORE_TRIM: u64 = 16 << 10;

pub(super) struct Labels {
    pub header: Arc<str>,
    pub epoch: u64,
    lanes: LaneMap<LaneLabels>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct LabelsState {
    header: String,
    pub epoch: u64,
    ends: Vec<(LaneId, Seq)>,
}

#[derive(Default)]
struct LaneLabels {
    /// What the checkpoint in progress has.
    saving: Option<Arc<Block>>,
    open: Block,
}

/// The labels of consecutive entries, by tenant.
#[derive(Default)]
pub(crate) struct Block {
    pub seqs: Range<Seq>,
    by_tenant: HashMap<TenantId, SmallVec<[Range<Seq>; 1]>>,
    runs: usize,
}

impl Block {
    fn starting_at(seq: Seq) -> Self {
        Self { seqs: seq..seq, ..Self::default() }
    }

    /// Each tenant with its runs, which are in order.
    pub(crate) fn tenants(&self) -> impl Iterator<Item = (TenantId, &[Range<Seq>])> {
        self.by_tenant.iter().map(|(&tenant, runs)| (tenant, &runs[..]))
    }

    fn push(&mut self, tenant: TenantId, seqs: Range<Seq>) {
        self.seqs = if self.runs == 0 { seqs.start } else { self.seqs.start }..seqs.end;
        let runs = self.by_tenant.entry(tenant).or_default();
        match runs.last_mut().filter(|last| last.end == seqs.start) {
            Some(last) => last.end = seqs.end,
            None => {
                runs.push(seqs);
                self.runs += 1;
            }
        }
    }

    fn trim(&mut self, floor: Seq) {
        self.seqs.start = floor.min(self.seqs.end);
        self.by_tenant.retain(|_, runs| {
            self.runs -= runs.drain(..runs.partition_point(|run| run.end <= floor)).count();
            runs.first_mut().map(|first| first.start = first.start.max(floor)).is_some()
        });
    }

    /// Returns whether the search should go on.
    fn search(&self, lookup: &mut KeyLookup<TenantId>) -> bool {
        let Some(runs) = self.by_tenant.get(&lookup.key) else { return true };
        let first = lookup.first_wanted();
        let mut seqs =
            runs[runs.partition_point(|run| run.end <= first)..].iter().flat_map(|run| run.start.max(first)..run.end);
        seqs.all(|seq| lookup.add(seq))
    }
}

impl Labels {
    pub(super) fn new(header: Arc<str>, epoch: u64) -> Self {
        Self { header, epoch, lanes: LaneMap::default() }
    }

    pub(super) fn restore(LabelsState { header, epoch, ends }: LabelsState) -> Self {
        let lane = |(lane_id, end)| (lane_id, LaneLabels { saving: None, open: Block::starting_at(end) });
        Self { header: header.into(), epoch, lanes: ends.into_iter().map(lane).collect() }
    }

    /// Every unsettled entry below this has a label.
    pub(super) fn end(&self, lane_id: LaneId) -> Seq {
        self.lanes.get(lane_id).map_or(0, |lane| lane.open.seqs.end)
    }

    /// The labels below this are in the index.
    pub(super) fn saved_below(&self, lane_id: LaneId) -> Seq {
        self.blocks(lane_id).next().map_or(0, |block| block.seqs.start)
    }

    /// The blocks that are in memory, in order.
    pub(super) fn blocks(&self, lane_id: LaneId) -> impl Iterator<Item = &Block> {
        self.lanes.get(lane_id).into_iter().flat_map(|lane| lane.saving.as_deref().into_iter().chain([&lane.open]))
    }

    pub(super) fn unsaved(&self, lane_id: LaneId) -> usize {
        self.blocks(lane_id).map(|block| block.runs).sum()
    }

    /// All entries below `floor` are settled.
    pub(super) fn add(&mut self, lane_id: LaneId, mut first: Seq, runs: &[(TenantId, u64)], floor: Seq) {
        self.lanes.open(lane_id);
        let open = &mut self.lanes[lane_id].open;
        let settled = floor.saturating_sub(open.seqs.start);
        if settled >= SETTLED_BEFORE_TRIM && settled >= open.seqs.end.saturating_sub(floor) {
            open.trim(floor);
        }
        for &(tenant, len) in runs {
            open.push(tenant, first..first + len);
            first += len;
        }
    }

    /// Finds a tenant's entries among the labels that are in memory.
    pub(super) fn search(&self, lookup: &mut KeyLookup<TenantId>) {
        self.blocks(lookup.lane_id).all(|block| block.search(lookup));
    }

    pub(super) fn save(&mut self) -> (LabelsState, Vec<(LaneId, Arc<Block>)>) {
        let mut ends = Vec::new();
        let mut blocks = Vec::new();
        for (lane_id, lane) in self.lanes.iter_mut() {
            let end = lane.open.seqs.end;
            ends.push((lane_id, end));
            if lane.open.runs > 0 {
                let block = Arc::new(mem::replace(&mut lane.open, Block::starting_at(end)));
                blocks.push((lane_id, lane.saving.insert(block).clone()));
            }
        }
        (LabelsState { header: self.header.to_string(), epoch: self.epoch, ends }, blocks)
    }

    pub(super) fn handle_saved(&mut self) {
        for lane in self.lanes.values_mut() {
            lane.saving = None;
        }
    }
}
