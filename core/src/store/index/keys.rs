//! The index by key: which entries of a lane have a given order key.
//!
//! A checkpoint adds a *block* for each lane's new entries in each segment. A block is sorted by key and cut into pages,
//! so that writing only appends, however many keys there are, and a search reads one page for each block that it
//! crosses. A block goes with the runs of its entries.
//!
//! The runs have the same facts. A search reads them where there is no sound block: in data of format 1, and after
//! damage or a repair.

use std::io;
use std::ops::Range;

use redb::{ReadOnlyTable, ReadTransaction, ReadableTable, Table, TableDefinition, WriteTransaction};

use super::{Index, Outcome, RUNS, Run};
use crate::shard::{AckState, Entry, KeyLookup};
use crate::types::codec;
use crate::types::ids::{KeyHash, LaneId, QueueId, Seq, is_same_key, key_bucket};

/// A lane, the last number of a block, and the bucket and number of a page's last posting.
type PageKey = (QueueId, LaneId, Seq, u32, Seq);

/// The first number of the block, and postings. Each is a key and how far its entry is from that number.
type Page = (Seq, Vec<(KeyHash, u64)>);

const KEYS: TableDefinition<PageKey, &[u8]> = TableDefinition::new("keys");

const POSTINGS_PER_PAGE: usize = 128;

/// One search reads no more pages and runs than this, so that it does not hold up other loads.
const READS_PER_SEARCH: usize = 64;

/// The index, for writing.
pub(crate) struct KeyIndex<'t>(Table<'t, PageKey, &'static [u8]>);

impl<'t> KeyIndex<'t> {
    pub(crate) fn open(transaction: &'t WriteTransaction) -> Outcome<Self> {
        Ok(Self(transaction.open_table(KEYS)?))
    }

    /// Adds the unsettled ones of `entries`, whose numbers begin at `first`.
    pub(super) fn save(
        &mut self,
        queue: QueueId,
        lane_id: LaneId,
        mut first: Seq,
        entries: &[Entry],
        acks: &AckState,
    ) -> Outcome<()> {
        for block in entries.chunk_by(|a, b| a.position.segment() == b.position.segment()) {
            let keyed =
                block.iter().zip(0..).filter(|&(entry, index)| entry.key != 0 && !acks.is_settled(first + index));
            let mut postings: Vec<_> = keyed.map(|(entry, index)| (entry.key, index)).collect();
            postings.sort_unstable_by_key(|&(key, index)| (key_bucket(key), index));
            let end = first + block.len() as u64;
            for page in postings.chunks(POSTINGS_PER_PAGE) {
                let (key, index) = page[page.len() - 1];
                let mut encoded = codec::encode(&(first, page));
                codec::seal(&mut encoded);
                self.0.insert((queue, lane_id, end - 1, key_bucket(key), first + index), &*encoded)?;
            }
            first = end;
        }
        Ok(())
    }

    /// Removes the blocks that end in `seqs`.
    pub(crate) fn remove(&mut self, queue: QueueId, lane_id: LaneId, seqs: Range<Seq>) -> Outcome<()> {
        Ok(self.0.retain_in((queue, lane_id, seqs.start, 0, 0)..(queue, lane_id, seqs.end, 0, 0), |_, _| false)?)
    }
}

impl Index {
    pub(crate) fn search_keys(&self, queue: QueueId, lookups: &mut [KeyLookup]) -> io::Result<()> {
        self.read(|transaction| {
            let pages = transaction.open_table(KEYS).ok();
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
        let bucket = key_bucket(self.lookup.key);
        let Some(row) = pages.range((queue, lane_id, self.from, 0, 0)..(queue, lane_id, Seq::MAX, 0, 0))?.next() else {
            return Ok(false);
        };
        let first_page = row?;
        let last = first_page.0.value().2;
        let later = pages.range((queue, lane_id, last, bucket, self.from)..(queue, lane_id, last + 1, 0, 0))?.next();
        let later = later.transpose()?;
        let (page_key, encoded) = later.as_ref().unwrap_or(&first_page);
        let (first, postings): Page = codec::decode(codec::unseal(encoded.value(), "a page of keys")?)?;
        if first > self.from {
            return Ok(false);
        }
        for (key, index) in postings {
            let seq = first + index;
            if seq >= self.from && is_same_key(key, self.lookup.key) && !self.lookup.add(seq) {
                break;
            }
        }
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
