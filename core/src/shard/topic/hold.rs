//! Taking in the messages that a topic holds back: delayed messages and half messages.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use super::{DELAYED, HALF};
use crate::shard::context::Context;
use crate::shard::log::entry::{Entry, MAIN, Position};
use crate::shard::queue::Queue;
use crate::shard::queue::dedup;
use crate::shard::queue::publish;
use crate::shard::queue::publish::{Extras, Publish};
use crate::shard::time::clock::DATE;
use crate::shard::topic;
use crate::shard::topic::visibility;
use crate::types::ids::PartitionId;
use crate::types::ids::{KeyHash, LaneId, Seq};
use crate::types::time::{LONGEST, Millis, Timestamp};

/// Set in the key of a half message about which only its producer's group may be asked.
pub(crate) const PRODUCER_GROUP: KeyHash = 1 << 63;

/// Why a message is not to enter its topic yet.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Hold {
    /// A date.
    Until(Timestamp),
    For(Millis),
    /// The message's transaction is not yet committed.
    Half {
        /// The hash of the producer's name, or with [`PRODUCER_GROUP`] in it that of its group's.
        producer: KeyHash,
        check_after: Millis,
    },
}

/// Where a message went whose sender has asked for a report.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Placed {
    At(LaneId, Seq),
    Duplicate,
    /// A duplicate of the delayed message that arrived at this time, and has this key.
    DelayedAt(Timestamp, KeyHash),
    /// At this offset of the stream, and at that offset of a partition.
    InPartition(Seq, PartitionId, u64),
    NoPartition,
    NoTopic,
    /// Its queue is full.
    Refused,
}

/// Appends a message to the delayed or the half lane. Returns `None` if it is due already.
pub(crate) fn append_held(
    queue: &mut Queue,
    publish: &Publish,
    extras: &Extras,
    base: Position,
    cx: &mut Context,
) -> Option<Placed> {
    let entry = Entry {
        position: base.plus(publish.offset as usize),
        arrival: cx.clock.now(),
        deadline: None,
        record_len: publish.record_len,
        body_len: publish.body_len,
        key: 0,
        transient: false,
        partition: 0,
    };
    let due = match extras.hold? {
        Hold::Until(date) => {
            let latest = cx.clock.date_of(cx.clock.now()).saturating_add(LONGEST);
            Some(date.min(latest) | DATE).filter(|&due| due > cx.clock.date_deadline())?
        }
        Hold::For(0) => return None,
        Hold::For(delay) => cx.clock.now().saturating_add(delay),
        Hold::Half { producer, check_after } => {
            topic::open(queue, cx);
            let entry = Entry { key: producer, ..entry };
            let seq = publish::append(queue, HALF, entry, base, cx);
            visibility::hide(queue, MAIN, entry.message_ref(HALF, seq), cx.clock.now().saturating_add(check_after), cx);
            return Some(Placed::At(HALF, seq));
        }
    };
    topic::open(queue, cx);
    // A recall finds the repeats of a message by this key.
    let key = extras.id.map_or(0, |id| (id as u32).max(1).into());
    if let Some(id) = extras.dedup_id() {
        if let Some(at) = dedup::accepted_at(queue, id, cx) {
            queue.counters.duplicates += 1;
            return Some(Placed::DelayedAt(at, key));
        }
        dedup::remember(queue, id, false, cx);
    }
    Some(Placed::At(
        DELAYED,
        publish::append(queue, DELAYED, Entry { deadline: NonZeroU64::new(due), key, ..entry }, base, cx),
    ))
}
