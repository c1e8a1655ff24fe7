//! What is particular to streams: each consumer or group has a reader of its own, and the main reader stands for
//! retention.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Queue;
use crate::filter::Filter;
use crate::shard::context::Context;
use crate::shard::inspect::incidents::Cause;
use crate::shard::log::command::Command;
use crate::shard::log::entry::{Entry, MAIN, ReaderId};
use crate::shard::queue::damage;
use crate::shard::reader::order_keys;
use crate::shard::reader::{Reader, ReaderRole};
use crate::shard::topic;
use crate::shard::views::InspectView;
use crate::types::error::{Error, Result};
use crate::types::ids::{ByteCounts, QueueKey, Seq};
use crate::types::names;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum StreamStart {
    First,
    Last,
    Next,
    Offset(Seq),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StreamOptions {
    /// Ignored by a group that already has a position.
    pub start: StreamStart,
    pub group: Option<String>,
    pub filter: Option<Arc<Filter>>,
    /// A group always does.
    pub redelivers: bool,
}

impl InspectView<'_> {
    /// The offsets that a stream retains.
    pub(crate) fn retained(&self, key: QueueKey) -> std::ops::Range<Seq> {
        self.shard
            .queues
            .get(key)
            .map_or(0..0, |queue| queue.delivery_state(MAIN, 0).acks.ack_floor..queue.lane(0).end())
    }

    pub(crate) fn highest_id_of(&self, key: QueueKey, publisher: u128) -> Option<u64> {
        self.shard.queues.get(key)?.highest_id_of(publisher)
    }

    /// An entry of a stream, unless it is only in the index.
    pub(crate) fn recent_entry(&self, key: QueueKey, seq: Seq) -> Option<Entry> {
        self.shard.queues.get(key)?.lane(0).get(seq).copied()
    }
}

pub(crate) fn offset_of(queue: &Queue, start: StreamStart) -> Seq {
    let first = queue.delivery_state(MAIN, 0).acks.ack_floor;
    let end = queue.lane(0).end();
    match start {
        StreamStart::First => first,
        StreamStart::Last => end.saturating_sub(1).max(first),
        StreamStart::Next => end,
        StreamStart::Offset(offset) => offset.clamp(first, end),
    }
}

pub(crate) fn open_reader(queue: &mut Queue, options: StreamOptions, cx: &mut Context) -> Result<ReaderId> {
    let start = offset_of(queue, options.start);
    let mut id = queue.readers.vacant_id();
    match options.group {
        None => {
            let reader = Reader::new(ReaderRole::Private, topic::ack_state_from(queue, start));
            queue.readers.place(id, Reader { skips_returned: !options.redelivers, ..reader })
        }
        Some(name) => match queue.readers.group_named(&name) {
            Some(existing) => id = existing,
            None => queue.log_and_apply(Command::OpenGroup { reader: id, name, start }, cx),
        },
    }
    set_filter(queue, id, options.filter).map(|()| id)
}

pub(crate) fn set_filter(queue: &mut Queue, reader: ReaderId, filter: Option<Arc<Filter>>) -> Result<()> {
    let reader = &mut queue.readers[reader];
    if reader.filter != filter {
        if !reader.members.is_empty() {
            let current = reader.filter.as_ref().map_or("none".into(), |filter| format!("'{}'", filter.text()));
            let problem = format!("the members of a group share one filter, and this group has {current}");
            return Err(Error::invalid(names::FILTER, problem));
        }
        reader.filter = filter;
        let delivery_state = &mut reader.delivery_states[0];
        delivery_state.filtered_below = 0;
        delivery_state.rejected = Default::default();
        // The next entry may have claimed its message group, and the new filter may reject it.
        reader.keys.drop_claims(|seq| seq >= delivery_state.cursor && delivery_state.is_ready(seq));
    }
    Ok(())
}

pub(crate) fn skip_what_retention_dropped(queue: &mut Queue, reader: ReaderId, cx: &mut Context) {
    let kept_from = queue.delivery_state(MAIN, 0).acks.ack_floor;
    let Some(delivery_state) = queue.readers[reader].delivery_states.get_mut(0) else { return };
    let first = delivery_state.acks.ack_floor;
    if first < kept_from {
        let has_begun = first < delivery_state.cursor;
        delivery_state.returned.remove_range(0..kept_from);
        delivery_state.waiting.remove_range(0..kept_from);
        delivery_state.leased.remove_range(0..kept_from);
        let unread = delivery_state
            .acks
            .unsettled_in(first..kept_from)
            .saturating_sub(delivery_state.rejected.count_in(first..kept_from));
        delivery_state.rejected.remove_range(0..kept_from);
        damage::forget(queue, reader, 0, kept_from);
        if unread > 0 && queue.readers[reader].role != ReaderRole::Private {
            queue.readers[reader].unread += unread;
            queue.counters.unread += unread;
            queue.report(reader, Cause::Unread, unread, cx);
        }
        let count = kept_from - first;
        let bytes_held = ByteCounts::default();
        queue.log_and_apply_for(reader, Command::Settle { reader, lane_id: 0, first, count, bytes_held }, cx);
        if has_begun {
            let owners = queue.readers[reader].keys.owners_below(kept_from);
            for owner in owners {
                order_keys::release(queue, reader, owner, cx);
            }
        }
    }
}

/// Records a filter's results on the entries below `end`.
pub(crate) fn record_filter_results(queue: &mut Queue, reader: ReaderId, rejected: &[Seq], end: Seq) {
    let is_consumer_group = queue.readers[reader].group.is_some();
    for &seq in rejected {
        let is_resent = queue.topic.as_ref().is_some_and(|topic| topic.resent.contains(seq));
        let delivery_state = queue.delivery_state_mut(reader, 0);
        // One that has been delivered has passed the filter of its time.
        let was_delivered = is_consumer_group && seq < delivery_state.cursor && !delivery_state.waiting.contains(seq);
        if delivery_state.is_ready(seq) && !is_resent && !was_delivered {
            delivery_state.rejected.insert(seq);
        }
    }
    queue.delivery_state_mut(reader, 0).filtered_below = end;
}

/// Settles the reader's next entry and those right after it, if its filter has rejected them.
pub(crate) fn skip_rejected(queue: &mut Queue, reader: ReaderId, first: Seq, cx: &mut Context) -> bool {
    let delivery_state = queue.delivery_state_mut(reader, 0);
    let end = delivery_state.rejected.next_absent(first);
    if end > first {
        delivery_state.rejected.remove_range(first..end);
        delivery_state.returned.remove_range(first..end);
        queue.log_and_apply_for(
            reader,
            Command::Settle { reader, lane_id: 0, first, count: end - first, bytes_held: ByteCounts::default() },
            cx,
        );
    }
    end > first
}

/// Moves a stream's reader past the entries from `first` on that the stream itself no longer has.
pub(crate) fn pass_hole(queue: &mut Queue, reader: ReaderId, first: Seq, cx: &mut Context) {
    let retention = &queue.delivery_state(MAIN, 0).acks;
    if first < retention.ack_floor || queue.readers[reader].delivery_states.is_empty() {
        return;
    }
    for first in (first..retention.next_unsettled(first)).take(cx.limits.work) {
        let delivery_state = queue.delivery_state_mut(reader, 0);
        if delivery_state.is_ready(first) {
            delivery_state.returned.remove(first);
            let bytes_held = ByteCounts::default();
            queue.log_and_apply_for(reader, Command::Settle { reader, lane_id: 0, first, count: 1, bytes_held }, cx);
        }
    }
}
