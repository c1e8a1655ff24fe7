//! The two bounded caches from which a shard serves message bodies.

use std::collections::VecDeque;
use std::ops::Range;

use crate::types::hash::HashMap;
use bytes::Bytes;
use smallvec::SmallVec;

use super::entry::{Entry, Position};
use super::journal::FRAME_HEADER_LEN;
use crate::types::ids::{LaneId, QueueId, QueueKey, Seq};
use crate::types::message::Message;
use crate::types::time::Timestamp;

/// The entries that one frame added to one lane.
pub(crate) struct Span {
    pub queue: QueueKey,
    pub lane_id: LaneId,
    pub seqs: Range<Seq>,
}

/// The records of one frame.
pub(crate) struct Block {
    pub frame: Position,
    pub records: Bytes,
    /// The spans not yet known to be settled. A block without any can be freed.
    pub spans: SmallVec<[Span; 1]>,
    pub cost: usize,
    pub made: Timestamp,
    /// Whether the writer has been given it.
    pub is_written: bool,
}

/// The newest records of the log.
#[derive(Default)]
pub(crate) struct WriteCache {
    blocks: VecDeque<Block>,
    pub bytes: usize,
    /// The index of the last hit: readers mostly go on where they were.
    hint: usize,
    /// What the open frame has added to lanes so far. Their ends are set when it closes.
    pub open_spans: SmallVec<[Span; 1]>,
}

impl WriteCache {
    pub(crate) fn push(&mut self, block: Block) {
        self.bytes += block.cost;
        self.blocks.push_back(block);
    }

    pub(crate) fn set_newest_spans(&mut self, spans: SmallVec<[Span; 1]>) {
        if let Some(block) = self.blocks.back_mut() {
            let cost = spans.len() * size_of::<Span>();
            block.spans = spans;
            block.cost += cost;
            self.bytes += cost;
        }
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Block> {
        self.blocks.iter_mut()
    }

    pub(crate) fn oldest_mut(&mut self) -> Option<&mut Block> {
        self.blocks.front_mut()
    }

    pub(crate) fn pop_newest(&mut self) {
        self.bytes -= self.blocks.pop_back().map_or(0, |block| block.cost);
    }

    pub(crate) fn pop_oldest(&mut self) -> Option<Block> {
        let block = self.blocks.pop_front()?;
        self.bytes -= block.cost;
        self.hint = self.hint.saturating_sub(1);
        Some(block)
    }

    /// Every live record from here on is in this cache.
    pub(crate) fn start(&self) -> Option<Position> {
        self.blocks.front().map(|block| block.frame)
    }

    #[inline]
    pub(crate) fn get(&mut self, entry: &Entry) -> Option<Message> {
        let within = |block: &Block| {
            let start = entry.position.0.checked_sub(block.frame.plus(FRAME_HEADER_LEN).0)? as usize;
            (start < block.records.len()).then_some(start)
        };
        if self.blocks.get(self.hint).and_then(within).is_none() {
            self.hint = self.blocks.partition_point(|block| block.frame <= entry.position).checked_sub(1)?;
        }
        let block = &self.blocks[self.hint];
        let start = within(block)?;
        Some(Message::from_record(block.records.slice(start..start + entry.record_len as usize)))
    }
}

pub(crate) type Address = (QueueId, LaneId, Seq);

type Loaded = (Entry, Option<Message>);

/// What the loader has read ahead. The oldest load goes first.
#[derive(Default)]
pub(crate) struct ReadAhead {
    /// Neighbours share a page, so that a reader of a backlog does not miss the processor's cache for each message.
    pages: HashMap<Address, Page>,
    loads: VecDeque<Load>,
    bytes: usize,
}

/// What is loaded of 64 consecutive entries.
#[derive(Default)]
struct Page {
    /// A bit for each entry in `items`.
    present: u64,
    items: VecDeque<Loaded>,
}

struct Load {
    /// Each page with the bits of the entries that the load has brought.
    pages: Vec<(Address, u64)>,
    cost: usize,
    made: Timestamp,
}

/// An entry's page, and its bit there.
#[inline]
fn locate((queue, lane_id, seq): Address) -> (Address, u64) {
    ((queue, lane_id, seq / 64), 1 << (seq % 64))
}

impl Page {
    /// Where the entry is, or else where it belongs.
    #[inline]
    fn search(&self, bit: u64) -> Result<usize, usize> {
        let index = (self.present & (bit - 1)).count_ones() as usize;
        if self.present & bit == 0 { Err(index) } else { Ok(index) }
    }
}

impl ReadAhead {
    const COST_PER_ENTRY: usize = 256;

    #[inline]
    pub(crate) fn get(&self, address: Address) -> Option<&Loaded> {
        let (key, bit) = locate(address);
        let page = self.pages.get(&key)?;
        page.items.get(page.search(bit).ok()?)
    }

    #[inline]
    pub(crate) fn forget(&mut self, address: Address) {
        if !self.pages.is_empty() {
            self.remove(locate(address));
        }
    }

    fn remove(&mut self, (key, bits): (Address, u64)) {
        let Some(page) = self.pages.get_mut(&key) else { return };
        let mut left = bits & page.present;
        if left == page.present {
            return drop(self.pages.remove(&key));
        }
        while left != 0 {
            let bit = 1 << left.trailing_zeros();
            page.search(bit).into_iter().for_each(|index| drop(page.items.remove(index)));
            (page.present, left) = (page.present ^ bit, left ^ bit);
        }
        // The cost of the entries that remain does not cover a whole page.
        if page.items.capacity() > 8 * page.items.len() {
            page.items.shrink_to_fit();
        }
    }

    /// Makes room first, so that the newest load is whole however large it is.
    pub(crate) fn insert(
        &mut self,
        items: Vec<(Address, Entry, Option<Message>)>,
        bytes_read: usize,
        budget: usize,
        now: Timestamp,
    ) {
        let cost = bytes_read + items.len() * Self::COST_PER_ENTRY;
        while self.bytes + cost > budget && self.evict() {}
        self.bytes += cost;
        let mut pages = Vec::new();
        let mut items = items.into_iter();
        while let [first, ..] = items.as_slice() {
            let key = locate(first.0).0;
            let count = items.as_slice().iter().take_while(|item| locate(item.0).0 == key).count();
            let page = self.pages.entry(key).or_default();
            page.items.reserve_exact(count.min(64 - page.items.len()));
            let mut bits = 0;
            for (address, entry, message) in items.by_ref().take(count) {
                let bit = locate(address).1;
                match page.search(bit) {
                    // A load of entries alone must not take away a body that another has brought.
                    Ok(index) => page.items[index].1 = message.or(page.items[index].1.take()),
                    Err(index) => page.items.insert(index, (entry, message)),
                }
                (page.present, bits) = (page.present | bit, bits | bit);
            }
            pages.push((key, bits));
        }
        self.loads.push_back(Load { pages, cost, made: now });
    }

    pub(crate) fn evict_older_than(&mut self, time: Timestamp) {
        while self.loads.front().is_some_and(|load| load.made < time) {
            self.evict();
        }
        if self.loads.is_empty() {
            self.pages = HashMap::default();
        }
    }

    fn evict(&mut self) -> bool {
        let Some(load) = self.loads.pop_front() else { return false };
        self.bytes -= load.cost;
        load.pages.into_iter().for_each(|bits| self.remove(bits));
        true
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn read_ahead_has_what_was_loaded_and_neither_forgotten_nor_evicted() {
        let entry = |seq| Entry {
            position: Position(seq),
            arrival: 0,
            deadline: None,
            record_len: 0,
            body_len: 0,
            key: 0,
            transient: false,
            partition: 0,
        };
        let mut random = fastrand::Rng::with_seed(1);
        let (mut cache, mut model, mut loads) = (ReadAhead::default(), BTreeSet::new(), VecDeque::new());
        for now in 0..2000 {
            let mut seqs: Vec<Seq> = (random.u64(..200)..200).step_by(random.usize(1..5)).take(90).collect();
            if random.bool() {
                random.shuffle(&mut seqs);
            }
            let gone = match random.u8(..3) {
                0 => {
                    let items = seqs.iter().map(|&seq| ((1, 0, seq), entry(seq), None));
                    cache.insert(items.collect(), 0, usize::MAX, now);
                    model.extend(seqs.clone());
                    loads.push_back(seqs);
                    continue;
                }
                1 => seqs.into_iter().inspect(|&seq| cache.forget((1, 0, seq))).collect(),
                _ => loads.pop_front().filter(|_| cache.evict()).unwrap_or_default(),
            };
            model.retain(|seq| !gone.contains(seq));
            for seq in 0..200 {
                assert_eq!(cache.get((1, 0, seq)).map(|found| found.0), model.get(&seq).map(|&seq| entry(seq)));
            }
        }
    }
}
