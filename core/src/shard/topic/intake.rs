//! Taking a batch into a topic, and telling where each message went.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use super::{DELAYED, HALF};
use crate::shard::Shard;
use crate::shard::context::Context;
use crate::shard::log::cache::Span;
use crate::shard::log::command::Command;
use crate::shard::log::entry::{Entry, MAIN, Position};
use crate::shard::queue::Queue;
use crate::shard::queue::publish::{Publish, UNCONFIRMED};
use crate::shard::time::clock::DATE;
use crate::types::ids::{LaneId, QueueKey, Seq};
use crate::types::time::{Millis, Timestamp};

/// Messages for one topic, in the form in which they are logged.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct TopicBatch {
    #[serde(with = "serde_bytes")]
    pub records: Vec<u8>,
    pub items: Vec<TopicRecord>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TopicRecord {
    pub record_len: u32,
    pub body_len: u32,
    /// The hash of its message group, or zero.
    pub key: u32,
    /// The hash of its id, if it is delayed or the topic drops duplicates.
    pub id: Option<u128>,
    pub hold: Hold,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Hold {
    None,
    /// A date.
    Until(Timestamp),
    For(Millis),
    Half {
        producer: u32,
        check_after: Millis,
    },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Placed {
    At(LaneId, Seq),
    Duplicate,
    /// A duplicate of the delayed message that arrived at this time, and has this key.
    DelayedAt(Timestamp, u32),
}

impl Shard {
    /// Puts all of it into the open frame, which must have no records yet. `None` if the topic is gone.
    pub(crate) fn append_batch(&mut self, key: QueueKey, batch: TopicBatch) -> Option<Vec<Placed>> {
        self.topic(key)?;
        let (base, _) = self.open_block(batch.records);
        let (queue, cx) = self.topic(key)?;
        let mut offset = 0;
        let place = |item: TopicRecord| {
            let placed = queue.place(&item, base, offset, cx);
            offset += item.record_len;
            placed
        };
        let placed = batch.items.into_iter().map(place).collect();
        self.drop_block_if_unused();
        Some(placed)
    }
}

impl Queue {
    fn place(&mut self, item: &TopicRecord, base: Position, offset: u32, cx: &mut Context) -> Placed {
        let &TopicRecord { record_len, body_len, key, id, hold } = item;
        let position = base.plus(offset as usize);
        let entry = Entry { position, arrival: cx.now, deadline: None, record_len, body_len, key: 0, transient: false };
        let dedup_id = id.filter(|_| self.settings.dedup_window.is_some());
        let deadline = match hold {
            Hold::Until(date) => Some(date.min(DATE - 1) | DATE).filter(|&due| due > cx.clock.date_deadline()),
            Hold::For(delay) => (delay > 0).then(|| cx.now.saturating_add(delay)),
            Hold::None | Hold::Half { .. } => None,
        };
        match (hold, deadline) {
            (_, Some(due)) => {
                let key = id.map_or(0, |id| (id as u32).max(1));
                if let Some(at) = dedup_id.and_then(|id| self.accepted_at(id, cx)) {
                    self.counters.duplicates += 1;
                    return Placed::DelayedAt(at, key);
                }
                if let Some(id) = dedup_id {
                    self.remember(id, false, cx);
                }
                Placed::At(
                    DELAYED,
                    self.park(DELAYED, Entry { deadline: NonZeroU64::new(due), key, ..entry }, base, cx),
                )
            }
            (Hold::None | Hold::Until(_) | Hold::For(_), None) => {
                let seq = self.lane(0).end();
                let arrival = Publish {
                    queue: self.key,
                    offset,
                    record_len,
                    body_len,
                    key,
                    status: UNCONFIRMED,
                    ttl: None,
                    priority: 0,
                    persistent: true,
                    has_id: dedup_id.is_some(),
                };
                self.admit(&arrival, dedup_id, base, cx);
                if self.lane(0).end() > seq { Placed::At(0, seq) } else { Placed::Duplicate }
            }
            (Hold::Half { producer, check_after }, None) => {
                let entry = Entry { key: producer, ..entry };
                let seq = self.park(HALF, entry, base, cx);
                self.hide(MAIN, entry.message_ref(HALF, seq), cx.now.saturating_add(check_after), cx);
                Placed::At(HALF, seq)
            }
        }
    }

    fn park(&mut self, lane_id: LaneId, entry: Entry, base: Position, cx: &mut Context) -> Seq {
        let seq = self.lane(lane_id).end();
        self.log_and_apply(Command::Append { lane_id, entry }, cx);
        if std::mem::replace(&mut self.lanes[usize::from(lane_id)].last_frame, base) != base {
            cx.spans.push(Span { queue: self.key, lane_id, seqs: seq..seq });
        }
        self.mark_dirty(cx);
        seq
    }
}
