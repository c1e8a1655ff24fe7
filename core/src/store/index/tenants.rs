//! The labels of fair queues in the index by key.
//!
//! A backlog is labelled long after its entries were saved, so these blocks have a life of their own. One goes when all
//! its entries are settled, or when its queue is labelled anew.

use std::io;
use std::ops::Range;

use redb::{ReadableTable, TableDefinition, WriteTransaction};

use super::keys::{Key, KeyIndex, Page, Pages, Posting, blocks_ending_in};
use super::{Index, Outcome};
use crate::shard::{AckState, Block, Survey};
use crate::types::flow::TenantId;
use crate::types::ids::{KeyHash, LaneId, QueueId, Seq};

const TENANTS: Pages = TableDefinition::new("tenants");
/// A block of fewer pages takes in the next one. Otherwise slow publishers would leave very many blocks for a search to
/// cross.
const SMALL_BLOCK_PAGES: usize = 4;
/// One survey begins no further block once it has read this many pages, or found this many tenants.
const SURVEY_LIMITS: (usize, usize) = (256, 8192);

impl Key for TenantId {
    const TABLE: Pages = TENANTS;

    fn matches(self, stored: u128) -> bool {
        self == stored
    }

    fn in_entries(self) -> Option<KeyHash> {
        None
    }
}

/// The labels, for writing.
pub(super) struct TenantIndex<'t>(KeyIndex<'t>);

impl<'t> TenantIndex<'t> {
    pub(super) fn open(transaction: &'t WriteTransaction) -> Outcome<Self> {
        Ok(Self(KeyIndex(transaction.open_table(TENANTS)?)))
    }

    /// Adds the labels of the unsettled entries.
    pub(super) fn save(&mut self, lane: (QueueId, LaneId), block: &Block, acks: &AckState) -> Outcome<()> {
        let is_live = |(_, seqs): &Posting| acks.next_unsettled(seqs.start) < seqs.end;
        let runs = block.tenants().flat_map(|(tenant, runs)| runs.iter().map(move |seqs| (tenant, seqs.clone())));
        let mut postings: Vec<_> = runs.filter(is_live).collect();
        if postings.is_empty() {
            return Ok(());
        }
        let mut seqs = block.seqs.clone();
        if let Some((earlier, its_postings)) = self.small_last_block(lane)? {
            postings.extend(its_postings.into_iter().filter(is_live));
            seqs.start = earlier.start;
            self.0.remove(lane.0, lane.1, earlier)?;
        }
        self.0.add_block(lane, seqs, postings)
    }

    /// A damaged block is left for a search to find.
    fn small_last_block(&self, lane: (QueueId, LaneId)) -> Outcome<Option<(Range<Seq>, Vec<Posting>)>> {
        let mut found: Option<(Range<Seq>, Vec<Posting>)> = None;
        for (count, row) in (1..).zip(self.0.0.range(blocks_ending_in(lane, 0..Seq::MAX))?.rev()) {
            let (key, encoded) = row?;
            let end = key.value().2 + 1;
            if found.as_ref().is_some_and(|(seqs, _)| seqs.end != end) {
                break;
            }
            let Some(page) = Page::decode(encoded.value()).ok().filter(|_| count < SMALL_BLOCK_PAGES) else {
                return Ok(None);
            };
            let postings = page.groups().flat_map(|(tenant, runs)| runs.map(move |seqs| (tenant, seqs)));
            found.get_or_insert((page.first..end, Vec::new())).1.extend(postings);
        }
        Ok(found)
    }

    /// Removes the blocks that overlap `seqs` and have no unsettled entry.
    pub(super) fn remove_settled(
        &mut self,
        lane: (QueueId, LaneId),
        mut seqs: Range<Seq>,
        acks: &AckState,
    ) -> Outcome<()> {
        while !seqs.is_empty() {
            let Some(row) = self.0.0.range(blocks_ending_in(lane, seqs.start..Seq::MAX))?.next() else { break };
            let block =
                row.map(|(key, page)| Page::decode(page.value()).map_or(0, |it| it.first)..key.value().2 + 1)?;
            seqs.start = block.end;
            if acks.next_unsettled(block.start) >= block.end {
                self.0.remove(lane.0, lane.1, block.end - 1..block.end)?;
            }
        }
        Ok(())
    }

    pub(super) fn remove_queue(&mut self, queue: QueueId) -> Outcome<()> {
        Ok(self.0.0.retain_in((queue, 0, 0, 0, 0)..(queue + 1, 0, 0, 0, 0), |_, _| false)?)
    }
}

impl Index {
    #[cfg(test)]
    pub(crate) fn label_pages(&self) -> u64 {
        self.read(|transaction| Ok(redb::ReadableTableMetadata::len(&transaction.open_table(TENANTS)?)?)).unwrap()
    }

    pub(crate) fn survey(&self, queue: QueueId, survey: &mut Survey) -> io::Result<()> {
        self.read(|transaction| {
            let Ok(pages) = transaction.open_table(TENANTS) else { return Ok(()) };
            let blocks = blocks_ending_in((queue, survey.lane_id), survey.seqs.start..Seq::MAX);
            let (mut block_end, mut takes_all) = (0, false);
            for (count, row) in pages.range(blocks)?.enumerate() {
                let (key, encoded) = row?;
                let page = Page::decode(encoded.value())?;
                if key.value().2 >= block_end {
                    if count >= SURVEY_LIMITS.0 || survey.found.len() >= SURVEY_LIMITS.1 {
                        survey.seqs.end = survey.seqs.end.min(block_end);
                    }
                    if page.first >= survey.seqs.end {
                        break;
                    }
                    block_end = key.value().2 + 1;
                    takes_all = survey.takes_all_of(page.first..block_end);
                }
                for (tenant, runs) in page.groups() {
                    survey.add(tenant, runs, takes_all);
                }
            }
            Ok(())
        })
    }
}
