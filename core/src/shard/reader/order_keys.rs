//! Order keys: of the messages that share a key, one is in flight at a time.

use std::collections::VecDeque;
use std::collections::hash_map::Entry as MapEntry;

use foldhash::HashMap;

use crate::types::ids::{LaneId, MessageRef, Seq};

/// How many entries one reader passes over to find a free key. Beyond that, other keys wait too.
const MAX_WAITING: usize = 1 << 20;

/// Lets one message of each order key be out at a time.
#[derive(Default)]
pub(crate) struct OrderKeys {
    by_key: HashMap<u32, KeyQueue>,
    waiting: usize,
}

struct KeyQueue {
    owner: (LaneId, Seq),
    /// May name entries that have since expired.
    behind: VecDeque<(LaneId, Seq)>,
}

#[derive(PartialEq)]
pub(crate) enum Claim {
    Granted,
    Queued,
    NoRoomToWait,
}

impl OrderKeys {
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.by_key.is_empty()
    }

    pub(crate) fn claim(&mut self, message_ref: MessageRef) -> Claim {
        let place = (message_ref.lane_id, message_ref.seq);
        let waiting =
            self.by_key.entry(message_ref.key).or_insert_with(|| KeyQueue { owner: place, behind: VecDeque::new() });
        if waiting.owner == place {
            Claim::Granted
        } else if self.waiting < MAX_WAITING {
            waiting.behind.push_back(place);
            self.waiting += 1;
            Claim::Queued
        } else {
            Claim::NoRoomToWait
        }
    }

    /// Gives the key of a settled entry to the next in line that `still_waits`, and returns that one.
    pub(crate) fn release(
        &mut self,
        message_ref: MessageRef,
        still_waits: impl Fn(LaneId, Seq) -> bool,
    ) -> Option<(LaneId, Seq)> {
        let MapEntry::Occupied(mut found) = self.by_key.entry(message_ref.key) else { return None };
        let waiting = found.get_mut();
        let owned = waiting.owner == (message_ref.lane_id, message_ref.seq);
        while let Some(&(lane_id, seq)) = waiting.behind.front() {
            let waits = still_waits(lane_id, seq);
            if waits && !owned {
                break;
            }
            waiting.behind.pop_front();
            self.waiting -= 1;
            if waits {
                waiting.owner = (lane_id, seq);
                return Some(waiting.owner);
            }
        }
        if owned {
            found.remove();
        }
        None
    }

    /// The entries that own a key, and lie below `end` in their lane.
    pub(crate) fn owners_below(&self, end: Seq) -> Vec<MessageRef> {
        let old = self.by_key.iter().filter(|(_, waiting)| waiting.owner.1 < end);
        old.map(|(&key, &KeyQueue { owner: (lane_id, seq), .. })| MessageRef {
            lane_id,
            seq,
            body_len: 0,
            key,
            transient: false,
        })
        .collect()
    }

    /// Frees the keys of owners that have not been delivered, and so have none behind them.
    pub(crate) fn drop_claims(&mut self, is_undelivered: impl Fn(Seq) -> bool) {
        self.by_key.retain(|_, waiting| !(waiting.behind.is_empty() && is_undelivered(waiting.owner.1)));
    }

    /// After a purge: nothing waits, and only entries that are still out own a key.
    pub(crate) fn retain_owners(&mut self, is_out: impl Fn(LaneId, Seq) -> bool) {
        self.waiting = 0;
        self.by_key.retain(|_, waiting| {
            waiting.behind = VecDeque::new();
            is_out(waiting.owner.0, waiting.owner.1)
        });
    }
}
