//! The labels of fair queues in the index by key.
//!
//! A backlog is labelled long after its entries were saved, so these blocks have a life of their own. One goes when all
//! its entries are settled, or when its queue is labelled anew.

use std::io;
use std::ops::Range;

use redb::{ReadOnlyTable, ReadTransaction, ReadableTable, TableDefinition, TableError, WriteTransaction};

use super::keys::{KeyIndex, Page, PageKey, Pages, Posting, blocks_ending_in, bucket};
use super::{Index, Outcome};
use crate::shard::{AckState, Block, KeyLookup, Survey};
use crate::types::flow::TenantId;
use crate::types::hash::HashMap;
use crate::types::ids::{LaneId, QueueId, Seq};

const TENANTS: Pages = TableDefinition::new("tenants");
/// A block of fewer pages takes in the next one. Otherwise slow publishers would leave very many blocks for a search to
/// cross.
const SMALL_BLOCK_PAGES: usize = 4;
/// One survey begins no further block once it has read this many pages, or found this many tenants.
const SURVEY_LIMITS: (usize, usize) = (256, 8192);
/// One search begins no further block once it has read this many pages, so that it does not hold up other loads.
const PAGES_PER_SEARCH: usize = 2048;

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

    /// Searches one lane for many tenants at once, block by block, so that those on one page share its read.
    pub(crate) fn search_tenants(&self, queue: QueueId, lookups: &mut [KeyLookup<TenantId>]) -> io::Result<()> {
        let Some(lane) = lookups.first().map(|lookup| (queue, lookup.lane_id)) else { return Ok(()) };
        lookups.sort_unstable_by_key(|lookup| bucket(lookup.key));
        let by_tenant: HashMap<_, _> = lookups.iter().enumerate().map(|(index, it)| (it.key, index)).collect();
        self.read(|transaction| {
            let Some(pages) = open_pages(transaction)? else { return Ok(()) };
            let (mut searched_below, mut reads) = (0, 0);
            while reads < PAGES_PER_SEARCH {
                let next =
                    |it: &KeyLookup<_>| Some(it.first_wanted().max(searched_below)).filter(|&seq| seq < it.seqs.end);
                let Some(from) = lookups.iter().filter_map(next).min() else { return Ok(()) };
                // The entries that are in no block are settled.
                let Some(row) = pages.range(blocks_ending_in(lane, from..Seq::MAX))?.next() else { return Ok(()) };
                let last = row?.0.value().2;
                let wanted = lookups.iter().filter(|it| next(it).is_some_and(|seq| seq <= last));
                let buckets: Vec<_> = wanted.map(|lookup| bucket(lookup.key)).collect();
                reads += 1 + read_buckets(&pages, (lane, last), &buckets, |page| {
                    for (tenant, runs) in page.groups() {
                        let Some(lookup) = by_tenant.get(&tenant).map(|&index| &mut lookups[index]) else { continue };
                        let first = lookup.first_wanted();
                        runs.flat_map(|run| run.start.max(first)..run.end).all(|seq| lookup.add(seq));
                    }
                })?;
                searched_below = last + 1;
            }
            for lookup in lookups {
                lookup.seqs.end = lookup.seqs.end.min(lookup.first_wanted().max(searched_below));
            }
            Ok(())
        })
    }

    pub(crate) fn survey(&self, queue: QueueId, survey: &mut Survey) -> io::Result<()> {
        self.read(|transaction| {
            let Some(pages) = open_pages(transaction)? else { return Ok(()) };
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

/// The first checkpoint creates the table.
fn open_pages(transaction: &ReadTransaction) -> Outcome<Option<ReadOnlyTable<PageKey, &'static [u8]>>> {
    match transaction.open_table(TENANTS) {
        Err(TableError::TableDoesNotExist(_)) => Ok(None),
        opened => Ok(Some(opened?)),
    }
}

/// Visits, in order, the pages of the block that ends with `last` which can have one of the sorted `buckets`. Returns how
/// many those were.
fn read_buckets(
    pages: &ReadOnlyTable<PageKey, &'static [u8]>,
    ((queue, lane_id), last): ((QueueId, LaneId), Seq),
    mut buckets: &[u32],
    mut visit: impl FnMut(Page<'_>),
) -> Outcome<usize> {
    let (mut unread, mut count) = ((0, 0), 0);
    while let Some(&next) = buckets.first() {
        let (bucket, seq) = unread.max((next, 0));
        let Some(row) = pages.range((queue, lane_id, last, bucket, seq)..(queue, lane_id, last + 1, 0, 0))?.next()
        else {
            break;
        };
        let (key, encoded) = row?;
        visit(Page::decode(encoded.value())?);
        let (.., last_bucket, last_seq) = key.value();
        unread = (last_bucket, last_seq + 1);
        buckets = &buckets[buckets.partition_point(|&bucket| bucket < last_bucket)..];
        count += 1;
    }
    Ok(count)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::store::{FakeDisk, Folder};

    const LANE: (QueueId, LaneId) = (7, 0);

    /// Some tenants share a bucket, and one has many pages of each block.
    #[test]
    fn searches_find_each_tenants_entries_in_order() {
        for (seed, tenants) in [(0, 3), (1, 40), (2, 3000)] {
            let mut rng = fastrand::Rng::with_seed(seed);
            let id = |number: u128| (number + 1) << 64 | (number / 2).wrapping_mul(0x9E37_79B9) & 0xFFFF_FFFF;
            let labels: Vec<_> = (0..12_000).map(|_| id(if rng.bool() { 0 } else { rng.u128(..tenants) })).collect();
            let index = Index::open(&Folder { disk: Arc::new(FakeDisk::default()), path: "s".into(), durable: false });
            let index = index.unwrap();
            for block in [0..5000, 5000..5003, 5003..12_000] {
                let postings = block.clone().map(|seq| (labels[seq as usize], seq..seq + 1)).collect();
                index.write(|transaction| TenantIndex::open(transaction)?.0.add_block(LANE, block, postings)).unwrap();
            }

            let lookup = |key| {
                let (seqs, most) = (rng.u64(..8000)..rng.u64(8000..12_000), rng.usize(1..3000));
                KeyLookup { key, lane_id: 0, seqs, floor: 0, most, found: Vec::new() }
            };
            let mut lookups: Vec<_> = (0..tenants).step_by(1 + tenants as usize / 100).map(id).map(lookup).collect();
            let ends: HashMap<_, _> = lookups.iter().map(|lookup| (lookup.key, lookup.seqs.end)).collect();
            index.search_tenants(LANE.0, &mut lookups).unwrap();
            for KeyLookup { key, seqs, most, found, .. } in lookups {
                let all = (seqs.start..ends[&key]).filter(|&seq| labels[seq as usize] == key);
                assert_eq!(found, Vec::from_iter(all.take(most)), "seed {seed}");
            }
        }
    }
}
