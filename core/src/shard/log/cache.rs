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

/// What the loader has read ahead. The oldest load goes first.
#[derive(Default)]
pub(crate) struct ReadAhead {
    found: HashMap<Address, (Entry, Option<Message>)>,
    loads: VecDeque<Load>,
    bytes: usize,
}

struct Load {
    addresses: Vec<Address>,
    cost: usize,
    made: Timestamp,
}

impl ReadAhead {
    const COST_PER_ENTRY: usize = 256;

    pub(crate) fn get(&self, address: Address) -> Option<&(Entry, Option<Message>)> {
        self.found.get(&address)
    }

    #[inline]
    pub(crate) fn forget(&mut self, address: Address) {
        if !self.found.is_empty() {
            self.found.remove(&address);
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
        self.loads.push_back(Load { addresses: items.iter().map(|item| item.0).collect(), cost, made: now });
        for (address, entry, message) in items {
            // A load of entries alone must not take away a body that another has brought.
            let found = self.found.entry(address).or_insert((entry, None));
            found.1 = message.or(found.1.take());
        }
    }

    pub(crate) fn evict_older_than(&mut self, time: Timestamp) {
        while self.loads.front().is_some_and(|load| load.made < time) {
            self.evict();
        }
        if self.loads.is_empty() {
            self.found = HashMap::default();
        }
    }

    fn evict(&mut self) -> bool {
        let Some(load) = self.loads.pop_front() else { return false };
        self.bytes -= load.cost;
        for address in load.addresses {
            self.forget(address);
        }
        true
    }
}
