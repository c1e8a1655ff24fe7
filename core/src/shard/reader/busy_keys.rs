//! The order keys of one reader that have a message in flight, each with the messages that wait behind it.
//!
//! Only the next few of those are listed. For the rest a key has the range in which they lie, and `order_keys.rs` finds
//! them there when their turn comes. So memory grows with the number of busy keys, and not with the backlog.

use std::collections::VecDeque;
use std::ops::Range;

use crate::types::hash::HashMap;
use smallvec::SmallVec;

use crate::types::ids::{KeyHash, LaneId, MessageRef, Seq, is_same_key, key_bucket};

/// How many waiting entries a key lists as they are passed over.
const LISTED_AT_FIRST: usize = 8;

/// How many one look-up adds to the list.
pub(crate) const LISTED_AT_MOST: usize = 64;

/// An estimate that includes the list.
const BYTES_PER_KEY: usize = 192;

/// A lane, and a sequence number in it.
type Place = (LaneId, Seq);

/// Most readers never see an order key, and pay one word for this.
#[derive(Default)]
pub(crate) struct BusyKeys(Option<Box<Table>>);

#[derive(Default)]
struct Table {
    buckets: HashMap<u32, SmallVec<[KeyQueue; 1]>>,
    /// The keys without an owner, whose next entry is still to be found.
    unowned: VecDeque<KeyHash>,
    last_granted: KeyHash,
    is_passing: bool,
}

struct KeyQueue {
    key: KeyHash,
    /// The entry that is in flight or may be delivered.
    owner: Option<Place>,
    /// May name entries that have since expired.
    listed: VecDeque<Place>,
    /// Where the waiting entries after those lie, among the entries of other keys.
    unlisted: Vec<(LaneId, Range<Seq>)>,
}

impl KeyQueue {
    fn push(&mut self, (lane_id, seq): Place) {
        if self.unlisted.is_empty() && self.listed.len() < LISTED_AT_FIRST {
            return self.listed.push_back((lane_id, seq));
        }
        match self.unlisted.iter_mut().find(|(other, _)| *other == lane_id) {
            Some((_, seqs)) => *seqs = seqs.start.min(seq)..seqs.end.max(seq + 1),
            None => self.unlisted.push((lane_id, seq..seq + 1)),
        }
    }
}

impl Table {
    fn find(&mut self, key: KeyHash) -> Option<&mut KeyQueue> {
        self.buckets.get_mut(&key_bucket(key))?.iter_mut().find(|queue| queue.key == key)
    }

    /// Gives a key that is free to the next listed entry that `still_waits`, and returns that one.
    fn pass_on(&mut self, key: KeyHash, still_waits: impl Fn(Place) -> bool) -> Option<Place> {
        let queue = self.find(key)?;
        queue.owner = std::iter::from_fn(|| queue.listed.pop_front()).find(|&place| still_waits(place));
        let owner = queue.owner;
        if owner.is_some() {
            self.last_granted = key;
        } else if !queue.unlisted.is_empty() {
            self.unowned.push_back(key);
        } else if let Some(bucket) = self.buckets.get_mut(&key_bucket(key)) {
            bucket.retain(|queue| queue.key != key);
            if bucket.is_empty() {
                self.buckets.remove(&key_bucket(key));
            }
        }
        owner
    }

    fn retain(&mut self, mut keep: impl FnMut(&mut KeyQueue) -> bool) {
        self.buckets.retain(|_, bucket| {
            bucket.retain(&mut keep);
            !bucket.is_empty()
        });
    }
}

impl BusyKeys {
    pub(crate) fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |table| table.buckets.len())
    }

    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn memory(&self) -> usize {
        self.len() * BYTES_PER_KEY
    }

    /// Whether the last entry at the cursor had to wait for its key.
    pub(crate) fn is_passing(&self) -> bool {
        self.0.as_ref().is_some_and(|table| table.is_passing)
    }

    /// Returns whether the entry may be delivered. If not, it has joined those that wait for its key.
    pub(crate) fn claim(&mut self, entry: MessageRef) -> bool {
        let table = self.0.get_or_insert_default();
        let place = (entry.lane_id, entry.seq);
        let bucket = table.buckets.entry(key_bucket(entry.key)).or_default();
        if bucket.iter().any(|queue| queue.owner == Some(place)) {
            return true;
        }
        let busy = bucket.iter_mut().find(|queue| is_same_key(queue.key, entry.key));
        table.is_passing = busy.is_some();
        match busy {
            Some(queue) => queue.push(place),
            None => bucket.push(KeyQueue {
                key: entry.key,
                owner: Some(place),
                listed: VecDeque::new(),
                unlisted: Vec::new(),
            }),
        }
        !table.is_passing
    }

    /// Frees the key of a settled entry, if it owned one. Returns the entry that owns the key now.
    pub(crate) fn release(&mut self, settled: MessageRef, still_waits: impl Fn(Place) -> bool) -> Option<Place> {
        let table = self.0.as_mut()?;
        let bucket = table.buckets.get(&key_bucket(settled.key))?;
        let key = bucket.iter().find(|queue| queue.owner == Some((settled.lane_id, settled.seq)))?.key;
        let next = table.pass_on(key, still_waits);
        if table.buckets.is_empty() && table.buckets.capacity() > 1024 {
            self.0 = None;
        }
        next
    }

    #[inline]
    pub(crate) fn has_unowned(&self) -> bool {
        self.0.as_ref().is_some_and(|table| !table.unowned.is_empty())
    }

    /// The first keys whose next entry is to be found, each with where to look.
    pub(crate) fn unowned(&self) -> impl Iterator<Item = (KeyHash, LaneId, Range<Seq>)> {
        self.0.iter().flat_map(|table| {
            table.unowned.iter().filter_map(|&key| {
                let queue = table.buckets.get(&key_bucket(key))?.iter().find(|queue| queue.key == key)?;
                queue.unlisted.first().map(|(lane_id, seqs)| (key, *lane_id, seqs.clone()))
            })
        })
    }

    /// Takes the result of a search for the first unowned key: `found` are its entries in `searched`. Returns the entry
    /// that owns the key now. A result that no longer fits, as after a purge, is ignored.
    pub(crate) fn add_found(
        &mut self,
        key: KeyHash,
        (lane_id, searched): (LaneId, Range<Seq>),
        found: &[Seq],
        still_waits: impl Fn(Place) -> bool,
    ) -> Option<Place> {
        let table = self.0.as_mut().filter(|table| table.unowned.front() == Some(&key))?;
        let queue = table.find(key)?;
        let (_, seqs) =
            queue.unlisted.first_mut().filter(|(id, seqs)| (*id, seqs.start) == (lane_id, searched.start))?;
        seqs.start = searched.end;
        if seqs.is_empty() {
            queue.unlisted.remove(0);
        }
        queue.listed.extend(found.iter().map(|&seq| (lane_id, seq)));
        table.unowned.pop_front();
        table.pass_on(key, still_waits)
    }

    /// The entries that follow the one that was last given a key, for reading ahead.
    pub(crate) fn upcoming(&self, lane_id: LaneId) -> impl Iterator<Item = Seq> {
        let queues = self.0.iter().flat_map(|table| {
            let bucket = table.buckets.get(&key_bucket(table.last_granted)).into_iter().flatten();
            bucket.filter(|queue| queue.key == table.last_granted)
        });
        queues.flat_map(|queue| &queue.listed).filter(move |(id, _)| *id == lane_id).map(|&(_, seq)| seq)
    }

    /// The entries that own a key, and lie below `end` in their lane.
    pub(crate) fn owners_below(&self, end: Seq) -> Vec<MessageRef> {
        let queues = self.0.iter().flat_map(|table| table.buckets.values()).flatten();
        let owner = |queue: &KeyQueue| {
            let (lane_id, seq) = queue.owner.filter(|&(_, seq)| seq < end)?;
            Some(MessageRef { lane_id, seq, body_len: 0, key: queue.key, transient: false })
        };
        queues.filter_map(owner).collect()
    }

    /// Frees the keys of owners that have not been delivered, and so have none behind them.
    pub(crate) fn drop_claims(&mut self, is_undelivered: impl Fn(Seq) -> bool) {
        if let Some(table) = &mut self.0 {
            table.retain(|queue| {
                !(queue.listed.is_empty()
                    && queue.unlisted.is_empty()
                    && queue.owner.is_some_and(|(_, seq)| is_undelivered(seq)))
            });
        }
    }

    /// After a purge: nothing waits, and only entries that are still in flight own a key.
    pub(crate) fn retain_owners(&mut self, is_in_flight: impl Fn(LaneId, Seq) -> bool) {
        if let Some(table) = &mut self.0 {
            table.unowned = VecDeque::new();
            table.retain(|queue| {
                queue.listed = VecDeque::new();
                queue.unlisted = Vec::new();
                queue.owner.is_some_and(|(lane_id, seq)| is_in_flight(lane_id, seq))
            });
        }
    }
}
