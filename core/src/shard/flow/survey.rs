//! A survey: which tenants have unsettled entries in a stretch of a lane, found from the labels alone.

use std::ops::Range;

use super::labels::Block;
use crate::shard::reader::ack_state::AckState;
use crate::types::flow::TenantId;
use crate::types::hash::HashMap;
use crate::types::ids::{LaneId, Seq};

pub(crate) struct Survey {
    pub lane_id: LaneId,
    /// Where to look. A survey that stops early lowers the end to where it has stopped.
    pub seqs: Range<Seq>,
    /// A copy, since the index is read without the shard's lock.
    pub acks: AckState,
    pub found: HashMap<TenantId, Share>,
}

/// One tenant's unsettled entries.
#[derive(Clone)]
pub(crate) struct Share {
    /// Starts with the first of them, and holds them all.
    pub seqs: Range<Seq>,
    pub messages: u64,
}

impl Survey {
    pub(super) fn new(lane_id: LaneId, seqs: Range<Seq>, acks: &AckState) -> Self {
        Self { lane_id, seqs, acks: acks.clone(), found: HashMap::default() }
    }

    /// Whether every entry in `block` is wanted and unsettled, which spares [`Self::add`] looking at each.
    pub(crate) fn takes_all_of(&self, block: Range<Seq>) -> bool {
        self.seqs.start <= block.start
            && block.end <= self.seqs.end
            && self.acks.unsettled_in(block.clone()) == block.end - block.start
    }

    /// Counts runs of one tenant. Call it in the order of their numbers.
    #[inline]
    pub(crate) fn add(&mut self, tenant: TenantId, runs: impl Iterator<Item = Range<Seq>>, takes_all: bool) {
        let mut share = Share { seqs: 0..0, messages: 0 };
        for run in runs {
            let run = run.start.max(self.seqs.start)..run.end.min(self.seqs.end);
            let unsettled = match run.end.saturating_sub(run.start) {
                len if takes_all || len == 0 => len,
                1 => u64::from(!self.acks.is_settled(run.start)),
                _ => self.acks.unsettled_in(run.clone()),
            };
            if unsettled > 0 {
                if share.messages == 0 {
                    share.seqs.start = if takes_all { run.start } else { self.acks.next_unsettled(run.start) };
                }
                share.seqs.end = run.end;
                share.messages += unsettled;
            }
        }
        if share.messages > 0 {
            let known = self.found.entry(tenant).or_insert(Share { messages: 0, ..share.clone() });
            known.seqs.end = share.seqs.end;
            known.messages += share.messages;
        }
    }

    pub(super) fn add_block(&mut self, block: &Block) {
        let takes_all = self.takes_all_of(block.seqs.clone());
        for (tenant, runs) in block.tenants() {
            self.add(tenant, runs.iter().cloned(), takes_all);
        }
    }
}
