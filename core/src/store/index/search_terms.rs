//! The index of a topic's ids and keys: from the hash of a term to the offsets of the messages that have it.
//!
//! Inserting each hash into a tree would touch a page for each. So new postings are written as sorted runs, and runs
//! are merged once enough of a size have gathered. A look-up probes each run, and their number grows with the
//! logarithm of the topic's size. The hashes are split into parts that merge on their own, which keeps a merge small.
//!
//! It is made from the log alone, so nothing is lost if it is missing.

use std::io;
use std::ops::Range;

use redb::{ReadableTable, Table, TableDefinition, WriteTransaction};
use serde::{Deserialize, Serialize};

use super::{Index, Outcome};
use crate::types::codec;
use crate::types::ids::{QueueId, Seq};

/// Blocks of postings, under their topic, their part, the end of their run, and their first posting.
const TERMS: TableDefinition<BlockKey, &[u8]> = TableDefinition::new("terms");
const TERM_RUNS: TableDefinition<QueueId, &[u8]> = TableDefinition::new("term_runs");

type BlockKey = (QueueId, u8, Seq, u32, Seq);

/// The low half of a hash, and an offset.
type Posting = (u32, Seq);

const POSTING_LEN: usize = 12;

/// This many postings fill a page.
const BLOCK_LEN: usize = 330;

const PARTS: usize = 64;

/// A run is merged with all newer ones once they are this many times its size.
const MERGE_RATIO: u64 = 3;

/// No merge produces a longer run. Runs are removed only whole, so this also bounds what retention leaves behind.
const MAX_RUN_LEN: u64 = 1 << 20;

/// How many postings one transaction may rewrite: so many for each that it adds, but at least the minimum below.
const MERGED_PER_ADDED: u64 = 8;
const MERGED_AT_LEAST: u64 = MAX_RUN_LEN;

/// The terms of some neighbouring messages of one topic.
pub(crate) struct NewSearchTerms {
    pub topic: QueueId,
    /// The topic no longer has the messages below this.
    pub retained_from: Seq,
    /// Once these terms are added, the index is complete below this offset.
    pub end: Seq,
    pub hashes: Vec<(u64, Seq)>,
}

#[derive(Default, Serialize, Deserialize)]
struct Runs {
    indexed_below: Seq,
    /// The runs of each part, oldest first.
    parts: Vec<Vec<Run>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Run {
    /// The run's offsets are below this, and at or above the end of the previous run.
    end: Seq,
    len: u64,
}

fn part_of(hash: u64) -> usize {
    (hash >> 32) as usize % PARTS
}

fn runs_of(table: &impl ReadableTable<QueueId, &'static [u8]>, topic: QueueId) -> Outcome<Runs> {
    Ok(table.get(topic)?.map(|found| codec::decode(found.value())).transpose()?.unwrap_or_default())
}

fn postings(block: &[u8]) -> impl DoubleEndedIterator<Item = Posting> {
    let split =
        |&[a, b, c, d, offset @ ..]: &[u8; POSTING_LEN]| (u32::from_le_bytes([a, b, c, d]), u64::from_le_bytes(offset));
    block.as_chunks().0.iter().map(split)
}

impl Index {
    pub(crate) fn indexed_below(&self, topic: QueueId) -> io::Result<Seq> {
        self.look_up(topic, 0, 0..0, 0).map(|(indexed_below, _)| indexed_below)
    }

    /// Returns the offset below which the index is complete, and the highest offsets within `offsets` that may have the
    /// term, highest first.
    pub(crate) fn look_up(
        &self,
        topic: QueueId,
        hash: u64,
        offsets: Range<Seq>,
        limit: usize,
    ) -> io::Result<(Seq, Vec<Seq>)> {
        self.read(|transaction| {
            let runs = match transaction.open_table(TERM_RUNS) {
                Err(redb::TableError::TableDoesNotExist(_)) => return Ok((0, Vec::new())),
                table => runs_of(&table?, topic)?,
            };
            let blocks = transaction.open_table(TERMS)?;
            let part = part_of(hash);
            let low = hash as u32;
            let mut found = Vec::new();
            let wanted = (low, offsets.start)..(low, offsets.end);
            for run in runs.parts.get(part).into_iter().flatten().rev() {
                let up_to_the_term = (topic, part as u8, run.end, 0, 0)..(topic, part as u8, run.end, low, offsets.end);
                for row in blocks.range(up_to_the_term)?.rev() {
                    let (key, block) = row?;
                    let matching = postings(block.value()).rev().filter(|posting| wanted.contains(posting));
                    found.extend(matching.map(|(_, offset)| offset).take(limit - found.len()));
                    if found.len() == limit || (key.value().3, key.value().4) <= wanted.start {
                        break;
                    }
                }
                if found.len() == limit {
                    break;
                }
            }
            Ok((runs.indexed_below, found))
        })
    }

    pub(crate) fn add_terms(&self, all: Vec<NewSearchTerms>) -> io::Result<()> {
        let added: usize = all.iter().map(|new| new.hashes.len()).sum();
        let mut budget = MERGED_AT_LEAST.max(MERGED_PER_ADDED * added as u64);
        self.write(|transaction| {
            let mut table = transaction.open_table(TERM_RUNS)?;
            let mut blocks = transaction.open_table(TERMS)?;
            for NewSearchTerms { topic, retained_from, end, hashes } in all {
                let mut runs = runs_of(&table, topic)?;
                runs.indexed_below = end;
                runs.parts.resize_with(PARTS, Vec::new);
                let mut by_part = vec![Vec::new(); PARTS];
                for (hash, offset) in hashes {
                    by_part[part_of(hash)].push((hash as u32, offset));
                }
                for ((number, runs), new) in (0..).zip(&mut runs.parts).zip(by_part) {
                    let mut part = Part { blocks: &mut blocks, topic, number, runs, retained_from };
                    part.drop_dead_runs()?;
                    part.add(new, end, &mut budget)?;
                }
                table.insert(topic, &*codec::encode(&runs))?;
            }
            Ok(())
        })
    }
}

pub(super) fn forget(transaction: &WriteTransaction, topics: &[QueueId]) -> Outcome<()> {
    let mut runs = transaction.open_table(TERM_RUNS)?;
    let mut blocks = transaction.open_table(TERMS)?;
    for &topic in topics {
        if runs.remove(topic)?.is_some() {
            blocks.retain_in((topic, 0, 0, 0, 0)..(topic + 1, 0, 0, 0, 0), |_, _| false)?;
        }
    }
    Ok(())
}

struct Part<'a, 't> {
    blocks: &'a mut Table<'t, BlockKey, &'static [u8]>,
    topic: QueueId,
    number: u8,
    runs: &'a mut Vec<Run>,
    retained_from: Seq,
}

impl Part<'_, '_> {
    fn keys_of(&self, ends: Range<Seq>) -> Range<BlockKey> {
        (self.topic, self.number, ends.start, 0, 0)..(self.topic, self.number, ends.end, 0, 0)
    }

    fn drop_dead_runs(&mut self) -> Outcome<()> {
        let dead = self.runs.partition_point(|run| run.end <= self.retained_from);
        if dead > 0 {
            self.runs.drain(..dead);
            self.blocks.retain_in(self.keys_of(0..self.retained_from + 1), |_, _| false)?;
        }
        Ok(())
    }

    /// How many of the runs stay as they are when `added` postings come.
    fn runs_to_keep(&self, added: u64, budget: u64) -> usize {
        let mut keep = self.runs.len();
        let mut newer = added;
        for (index, run) in self.runs.iter().enumerate().rev() {
            if newer + run.len > MAX_RUN_LEN.min(budget) {
                break;
            }
            if newer >= MERGE_RATIO * run.len {
                keep = index;
            }
            newer += run.len;
        }
        keep
    }

    fn add(&mut self, mut all: Vec<Posting>, end: Seq, budget: &mut u64) -> Outcome<()> {
        if all.is_empty() {
            return Ok(());
        }
        all.sort_unstable();
        all.dedup();
        let keep = self.runs_to_keep(all.len() as u64, *budget);
        if let Some(first) = self.runs.get(keep) {
            let merged = self.keys_of(first.end..end);
            for row in self.blocks.range(merged.clone())? {
                all.extend(postings(row?.1.value()).filter(|&(_, offset)| offset >= self.retained_from));
            }
            self.blocks.retain_in(merged, |_, _| false)?;
            // The stable sort exploits the runs that are already in order.
            all.sort();
            *budget = budget.saturating_sub(all.len() as u64);
        }
        self.runs.truncate(keep);
        self.runs.push(Run { end, len: all.len() as u64 });
        let mut encoded = Vec::with_capacity(BLOCK_LEN * POSTING_LEN);
        for block in all.chunks(BLOCK_LEN) {
            encoded.clear();
            for (low, offset) in block {
                encoded.extend_from_slice(&low.to_le_bytes());
                encoded.extend_from_slice(&offset.to_le_bytes());
            }
            self.blocks.insert((self.topic, self.number, end, block[0].0, block[0].1), &*encoded)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use redb::ReadableTableMetadata;

    use super::*;
    use crate::store::disk::fake::FakeDisk;
    use crate::store::disk::folder::Folder;

    fn index() -> Index {
        Index::open(&Folder { disk: Arc::new(FakeDisk::default()), path: "shard".into(), durable: false }).unwrap()
    }

    fn add(index: &Index, hashes: &[(u64, Seq)], retained_from: Seq, end: Seq) {
        index.add_terms(vec![NewSearchTerms { topic: 1, retained_from, end, hashes: hashes.to_vec() }]).unwrap();
    }

    #[test]
    fn finds_what_a_scan_would_through_merges_and_retention() {
        for seed in 0..3 {
            let index = index();
            let mut random = fastrand::Rng::with_seed(seed);
            // Few parts and few terms, so that one term fills several blocks.
            let term =
                |random: &mut fastrand::Rng| (random.u64(..2) << 32) | (random.u64(..3) * u64::from(u32::MAX / 2));
            let mut all = Vec::new();
            let mut retained_from = 0;
            let mut end = 0;
            for _ in 0..30 {
                let before = all.len();
                let start = std::mem::replace(&mut end, all.len() as u64 + random.u64(1..600));
                all.extend((start..end).map(|offset| (term(&mut random), offset)));
                retained_from = (retained_from + random.u64(..150)).min(start);
                add(&index, &all[before..], retained_from, end);
                for _ in 0..8 {
                    let hash = term(&mut random);
                    let limit = random.usize(1..900);
                    let offsets = retained_from..random.u64(retained_from..=end);
                    let scanned = all.iter().rev().filter(|found| found.0 == hash && offsets.contains(&found.1));
                    let expected = scanned.map(|found| found.1).take(limit).collect();
                    assert_eq!(index.look_up(1, hash, offsets, limit).unwrap(), (end, expected), "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn runs_stay_few_and_leave_with_their_messages() {
        let index = index();
        for round in 0..200 {
            add(&index, &[(round, round)], 0, round + 1);
            let runs = index.read(|transaction| runs_of(&transaction.open_table(TERM_RUNS)?, 1)).unwrap();
            assert!(runs.parts[0].len() <= 12, "{} runs after {round}", runs.parts[0].len());
        }
        add(&index, &[], 200, 200);
        assert_eq!(index.read(|transaction| Ok(transaction.open_table(TERMS)?.len()?)).unwrap(), 0);
    }
}
