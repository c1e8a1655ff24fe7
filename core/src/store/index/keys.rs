//! The index by key: which entries of a lane have a given order key, or belong to a given tenant.
//!
//! A checkpoint adds a *block* for each lane's new entries. A block is sorted by key and cut into pages, so that writing
//! only appends, however many keys there are, and a search reads one page for each block that it crosses.
//!
//! Order keys have a block for each segment, which goes with the runs of its entries. The runs have the same facts. A
//! search reads them where there is no sound block: in data of format 1, and after damage or a repair. Tenants have a
//! table of their own with the same pages (`tenants.rs`).

use std::io;
use std::ops::Range;

use redb::{ReadOnlyTable, ReadTransaction, ReadableTable, Table, TableDefinition, WriteTransaction};

use super::{Index, Outcome, RUNS, Run};
use crate::shard::{AckState, Entry, KeyLookup};
use crate::types::codec;
use crate::types::ids::{KeyHash, LaneId, QueueId, Seq, is_same_key};

/// A lane, the last number of a block, and the bucket and last number of a page's last posting.
pub(super) type PageKey = (QueueId, LaneId, Seq, u32, Seq);
pub(super) type Pages = TableDefinition<'static, PageKey, &'static [u8]>;
/// A key, and consecutive entries that have it.
pub(super) type Posting = (u128, Range<Seq>);

const ORDER_KEYS: Pages = TableDefinition::new("keys");
/// A page is closed at this size. With its last posting, two still fit in one of redb's.
const PAGE_BYTES: usize = 1900;
/// One search reads no more pages and runs than this, so that it does not hold up other loads.
const READS_PER_SEARCH: usize = 64;

pub(super) fn bucket(key: u128) -> u32 {
    key as u32
}

/// The first number of its block, and then groups of postings with one key. A group is the key and a string of bytes, in
/// which each posting is its distance from the end of the one before, and its length.
pub(super) struct Page<'a> {
    pub first: Seq,
    groups: &'a [u8],
}

impl<'a> Page<'a> {
    pub(super) fn decode(sealed: &'a [u8]) -> io::Result<Self> {
        let (first, groups) = codec::decode_next(codec::unseal(sealed, "a page of keys")?)?;
        Ok(Self { first, groups })
    }

    /// Each group's key and runs of entries. The checksum has vouched for the encoding.
    pub(super) fn groups(&self) -> impl Iterator<Item = (u128, impl Iterator<Item = Range<Seq>>)> {
        let first = self.first;
        each::<(u128, &[u8])>(self.groups).map(move |(key, steps)| {
            let runs = each::<(u64, u64)>(steps).scan(first, |end, (gap, len)| {
                *end += gap + len;
                Some(*end - len..*end)
            });
            (key, runs)
        })
    }
}

fn each<'a, T: serde::Deserialize<'a>>(mut encoded: &'a [u8]) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || {
        let value;
        (value, encoded) = codec::decode_next(Some(encoded).filter(|rest| !rest.is_empty())?).ok()?;
        Some(value)
    })
}

/// One table of the index, for writing.
pub(crate) struct KeyIndex<'t>(pub(super) Table<'t, PageKey, &'static [u8]>);

impl<'t> KeyIndex<'t> {
    pub(crate) fn of_order_keys(transaction: &'t WriteTransaction) -> Outcome<Self> {
        Ok(Self(transaction.open_table(ORDER_KEYS)?))
    }

    /// Adds the order keys of the unsettled ones of `entries`, whose numbers begin at `first`.
    pub(super) fn save(
        &mut self,
        queue: QueueId,
        lane_id: LaneId,
        mut first: Seq,
        entries: &[Entry],
        acks: &AckState,
    ) -> Outcome<()> {
        for block in entries.chunk_by(|a, b| a.position.segment() == b.position.segment()) {
            let keyed = block.iter().zip(first..).filter(|&(entry, seq)| entry.key != 0 && !acks.is_settled(seq));
            let postings = keyed.map(|(entry, seq)| (entry.key.into(), seq..seq + 1)).collect();
            let end = first + block.len() as u64;
            self.add_block((queue, lane_id), first..end, postings)?;
            first = end;
        }
        Ok(())
    }

    pub(super) fn add_block(
        &mut self,
        (queue, lane_id): (QueueId, LaneId),
        block: Range<Seq>,
        mut postings: Vec<Posting>,
    ) -> Outcome<()> {
        postings.sort_unstable_by_key(|(key, seqs)| (bucket(*key), seqs.start));
        let mut postings = postings.into_iter().peekable();
        let (mut page, mut steps) = (Vec::new(), Vec::new());
        while let Some(&(key, _)) = postings.peek() {
            if page.is_empty() {
                codec::encode_into(&block.start, &mut page);
            }
            let mut end = block.start;
            while let Some((_, seqs)) =
                postings.next_if(|(next, _)| *next == key && page.len() + steps.len() < PAGE_BYTES)
            {
                codec::encode_into(&(seqs.start - end, seqs.end - seqs.start), &mut steps);
                end = seqs.end;
            }
            codec::encode_into(&(key, serde_bytes::Bytes::new(&steps)), &mut page);
            steps.clear();
            if page.len() >= PAGE_BYTES || postings.peek().is_none() {
                codec::seal(&mut page);
                self.0.insert((queue, lane_id, block.end - 1, bucket(key), end - 1), &*page)?;
                page.clear();
            }
        }
        Ok(())
    }

    /// Removes the blocks that end in `seqs`.
    pub(crate) fn remove(&mut self, queue: QueueId, lane_id: LaneId, seqs: Range<Seq>) -> Outcome<()> {
        Ok(self.0.retain_in(blocks_ending_in((queue, lane_id), seqs), |_, _| false)?)
    }
}

/// The keys of the pages of the blocks whose last entry is in `seqs`.
pub(super) fn blocks_ending_in((queue, lane_id): (QueueId, LaneId), seqs: Range<Seq>) -> Range<PageKey> {
    (queue, lane_id, seqs.start, 0, 0)..(queue, lane_id, seqs.end, 0, 0)
}

impl Index {
    pub(crate) fn search_keys(&self, queue: QueueId, lookups: &mut [KeyLookup]) -> io::Result<()> {
        self.read(|transaction| {
            let pages = transaction.open_table(ORDER_KEYS).ok();
            for lookup in lookups {
                Search { transaction, pages: pages.as_ref(), queue, from: lookup.first_wanted(), lookup }.run()?;
            }
            Ok(())
        })
    }
}

struct Search<'a> {
    transaction: &'a ReadTransaction,
    pages: Option<&'a ReadOnlyTable<PageKey, &'static [u8]>>,
    queue: QueueId,
    /// All below this has been searched.
    from: Seq,
    lookup: &'a mut KeyLookup,
}

impl Search<'_> {
    fn run(mut self) -> Outcome<()> {
        for _ in 0..READS_PER_SEARCH {
            if self.from >= self.lookup.seqs.end {
                return Ok(());
            }
            if !matches!(self.read_page(), Ok(true)) {
                self.read_run()?;
            }
        }
        self.lookup.seqs.end = self.lookup.seqs.end.min(self.from);
        Ok(())
    }

    /// Searches the next page that can have the key. Returns false if no block covers the next entry.
    fn read_page(&mut self) -> Outcome<bool> {
        let Some(pages) = self.pages else { return Ok(false) };
        let queue = self.queue;
        let lane_id = self.lookup.lane_id;
        let bucket = bucket(self.lookup.key.into());
        let Some(row) = pages.range(blocks_ending_in((queue, lane_id), self.from..Seq::MAX))?.next() else {
            return Ok(false);
        };
        let first_page = row?;
        let last = first_page.0.value().2;
        let later = pages.range((queue, lane_id, last, bucket, self.from)..(queue, lane_id, last + 1, 0, 0))?.next();
        let later = later.transpose()?;
        let (page_key, encoded) = later.as_ref().unwrap_or(&first_page);
        let page = Page::decode(encoded.value())?;
        if page.first > self.from {
            return Ok(false);
        }
        let (key, from) = (self.lookup.key, self.from);
        let groups = page.groups().take_while(|(stored, _)| self::bucket(*stored) <= bucket);
        let runs = groups.filter(|(stored, _)| is_same_key(*stored as KeyHash, key)).flat_map(|(_, runs)| runs);
        runs.flat_map(|run| run.start.max(from)..run.end).all(|seq| self.lookup.add(seq));
        let (.., last_bucket, last_seq) = page_key.value();
        self.from = if later.is_some() && last_bucket == bucket { last_seq + 1 } else { last + 1 };
        Ok(true)
    }

    fn read_run(&mut self) -> Outcome<()> {
        let runs = self.transaction.open_table(RUNS)?;
        let Some(run) = Run::find(&runs, self.queue, self.lookup.lane_id, self.from)? else {
            self.from = Seq::MAX;
            return Ok(());
        };
        for (entry, seq) in run.entries.iter().zip(run.first..) {
            if seq >= self.from && is_same_key(entry.key, self.lookup.key) && !self.lookup.add(seq) {
                break;
            }
        }
        self.from = run.end();
        Ok(())
    }
}
