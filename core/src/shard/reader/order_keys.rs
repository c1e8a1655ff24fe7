//! Order keys: of the messages that share a key, one is in flight at a time.
//!
//! When a key becomes free, its next message is found in the reader's own list, in the lane's recent entries, or in the
//! index by key on the disk (`store/index/keys.rs`). None of these looks at the messages of other keys.

use std::ops::Range;

use super::Reader;
use super::busy_keys::LISTED_AT_MOST;
use crate::shard::context::Context;
use crate::shard::log::entry::ReaderId;
use crate::shard::log::loading;
use crate::shard::queue::Queue;
use crate::types::ids::{KeyHash, LaneId, MessageRef, Seq};

const LOOKUPS_PER_LOAD: usize = 256;

/// A search for the entries of one order key, or of one tenant.
pub(crate) struct KeyLookup<Key = KeyHash> {
    pub key: Key,
    pub lane_id: LaneId,
    /// Where to search. A search that stops early lowers the end to where it has stopped.
    pub seqs: Range<Seq>,
    /// Entries below this are settled, and need not be searched.
    pub floor: Seq,
    /// The search stops once it has found this many.
    pub most: usize,
    pub found: Vec<Seq>,
}

impl<Key> KeyLookup<Key> {
    pub(crate) fn first_wanted(&self) -> Seq {
        self.seqs.start.max(self.floor)
    }

    /// Notes an entry. Call it in the order of their numbers. Returns whether the search should go on.
    pub(crate) fn add(&mut self, seq: Seq) -> bool {
        if seq >= self.seqs.end {
            return false;
        }
        self.found.push(seq);
        if self.found.len() >= self.most {
            self.seqs.end = seq + 1;
        }
        seq + 1 < self.seqs.end
    }
}

/// Passes the key of an entry that has left on to the next one.
pub(crate) fn release(queue: &mut Queue, reader: ReaderId, settled: MessageRef, cx: &mut Context) {
    let Reader { keys, delivery_states, .. } = &mut queue.readers[reader];
    let next = keys.release(settled, |(lane_id, seq)| delivery_states[lane_id].waiting.contains(seq));
    if let Some((lane_id, seq)) = next {
        delivery_states[lane_id].make_ready(seq);
    }
    if next.is_some() || keys.has_unowned() {
        queue.mark_reader_dirty(reader, cx);
    }
}

/// Finds the next entry of each key that has none listed. Returns false if some are still being looked for.
#[inline]
pub(crate) fn find_next_owners(queue: &mut Queue, reader: ReaderId, cx: &mut Context) -> bool {
    !queue.readers[reader].keys.has_unowned() || search(queue, reader, cx)
}

#[cold]
fn search(queue: &mut Queue, reader: ReaderId, cx: &mut Context) -> bool {
    // The load's answer brings the reader back here.
    while !queue.readers[reader].loading && cx.run_queue.spend_work() {
        let Some(mut lookup) = lookups(queue, reader).next() else { return true };
        if is_on_disk(queue, &lookup) {
            let on_disk = lookups(queue, reader).take(LOOKUPS_PER_LOAD).take_while(|lookup| is_on_disk(queue, lookup));
            let below_tail = |mut lookup: KeyLookup| {
                lookup.seqs.end = lookup.seqs.end.min(queue.lane(lookup.lane_id).tail_start());
                lookup
            };
            let lookups = on_disk.map(below_tail).collect();
            loading::load_keys(queue, reader, lookups, cx);
            return false;
        }
        queue.lanes[lookup.lane_id].search_tail(&mut lookup);
        handle_found(queue, reader, &lookup);
    }
    !queue.readers[reader].keys.has_unowned()
}

fn lookups(queue: &Queue, reader: ReaderId) -> impl Iterator<Item = KeyLookup> {
    queue.readers[reader].keys.unowned().map(move |(key, lane_id, seqs)| {
        let floor = queue.delivery_state(reader, lane_id).acks.ack_floor;
        KeyLookup { key, lane_id, seqs, floor, most: LISTED_AT_MOST, found: Vec::new() }
    })
}

fn is_on_disk(queue: &Queue, lookup: &KeyLookup) -> bool {
    lookup.first_wanted() < lookup.seqs.end.min(queue.lane(lookup.lane_id).tail_start())
}

pub(crate) fn handle_found(queue: &mut Queue, reader: ReaderId, lookup: &KeyLookup) {
    let Reader { keys, delivery_states, .. } = &mut queue.readers[reader];
    let still_waits = |(lane_id, seq)| delivery_states[lane_id].waiting.contains(seq);
    let searched = (lookup.lane_id, lookup.seqs.clone());
    if let Some((lane_id, seq)) = keys.add_found(lookup.key, searched, &lookup.found, still_waits) {
        delivery_states[lane_id].make_ready(seq);
    }
}
