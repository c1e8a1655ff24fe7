//! What is particular to streams: each consumer or group has a reader of its own, and the main reader stands for
//! retention.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Queue;
use crate::filter::Filter;
use crate::shard::Shard;
use crate::shard::context::Context;
use crate::shard::inspect::incidents::Cause;
use crate::shard::log::command::Command;
use crate::shard::log::entry::{Entry, MAIN, ReaderId};
use crate::shard::reader::{Reader, ReaderRole};
use crate::types::error::{Error, Result};
use crate::types::ids::{ByteCounts, QueueKey, Seq};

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
}

impl Shard {
    /// The offsets that a stream retains.
    pub(crate) fn retained(&self, key: QueueKey) -> std::ops::Range<Seq> {
        self.queues.get(key).map_or(0..0, |queue| queue.delivery_state(MAIN, 0).acks.ack_floor..queue.lane(0).end())
    }

    /// An entry of a stream, unless it is only in the index.
    pub(crate) fn recent_entry(&self, key: QueueKey, seq: Seq) -> Option<Entry> {
        self.queues.get(key)?.lane(0).get(seq).copied()
    }
}

impl Queue {
    pub(crate) fn offset_of(&self, start: StreamStart) -> Seq {
        let (first, end) = (self.delivery_state(MAIN, 0).acks.ack_floor, self.lane(0).end());
        match start {
            StreamStart::First => first,
            StreamStart::Last => end.saturating_sub(1).max(first),
            StreamStart::Next => end,
            StreamStart::Offset(offset) => offset.clamp(first, end),
        }
    }

    pub(crate) fn group_named(&self, name: &str) -> Option<ReaderId> {
        self.readers
            .iter()
            .zip(0..)
            .find(|(reader, _)| matches!(&reader.role, ReaderRole::Group(n) if n == name))
            .map(|found| found.1)
    }

    pub(crate) fn open_reader(&mut self, terms: StreamOptions, cx: &mut Context) -> Result<ReaderId> {
        let start = self.offset_of(terms.start);
        let vacant = self.readers.iter().position(|reader| reader.role == ReaderRole::Vacant && !reader.loading);
        let mut id = vacant.unwrap_or(self.readers.len()) as ReaderId;
        match terms.group {
            None => self.place_reader(id, Reader::new(ReaderRole::Private, [self.ack_state_from(start)])),
            Some(name) => match self.group_named(&name) {
                Some(existing) => id = existing,
                None => self.log_and_apply(Command::OpenGroup { reader: id, name, start }, cx),
            },
        }
        self.set_filter(id, terms.filter).map(|()| id)
    }

    pub(crate) fn set_filter(&mut self, reader: ReaderId, filter: Option<Arc<Filter>>) -> Result<()> {
        let reader = self.reader_mut(reader);
        if reader.filter != filter {
            if !reader.members.is_empty() {
                let current = reader.filter.as_ref().map_or("none".into(), |filter| format!("'{}'", filter.text()));
                let problem = format!("the members of a group share one filter, and this group has {current}");
                return Err(Error::invalid("x-filter", problem));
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

    pub(crate) fn skip_what_retention_dropped(&mut self, reader: ReaderId, cx: &mut Context) {
        let kept_from = self.delivery_state(MAIN, 0).acks.ack_floor;
        let Some(delivery_state) = self.reader_mut(reader).delivery_states.first_mut() else { return };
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
            self.forget_damaged(reader, 0, kept_from);
            if unread > 0 && self.reader(reader).role != ReaderRole::Private {
                self.reader_mut(reader).unread += unread;
                self.counters.unread += unread;
                self.report(reader, Cause::Unread, unread, cx);
            }
            let (count, bytes_held) = (kept_from - first, ByteCounts::default());
            self.log_and_apply_for(reader, Command::Settle { reader, lane_id: 0, first, count, bytes_held }, cx);
            if has_begun {
                let owners = self.reader(reader).keys.owners_below(kept_from);
                owners.into_iter().for_each(|owner| self.release_order_key(reader, owner, cx));
            }
        }
    }

    /// Records a filter's verdicts on the entries below `end`.
    pub(crate) fn record_filter_results(&mut self, reader: ReaderId, rejected: &[Seq], end: Seq) {
        let is_consumer_group = self.reader(reader).group.is_some();
        for &seq in rejected {
            let is_resent = self.topic.as_ref().is_some_and(|topic| topic.resent.contains(seq));
            let delivery_state = self.delivery_state_mut(reader, 0);
            // One that has been delivered has passed the filter of its time.
            let was_delivered =
                is_consumer_group && seq < delivery_state.cursor && !delivery_state.waiting.contains(seq);
            if delivery_state.is_ready(seq) && !is_resent && !was_delivered {
                delivery_state.rejected.insert(seq);
            }
        }
        self.delivery_state_mut(reader, 0).filtered_below = end;
    }

    /// Settles the reader's next entry and those right after it, if its filter has rejected them.
    pub(crate) fn skip_rejected(&mut self, reader: ReaderId, first: Seq, cx: &mut Context) -> bool {
        let delivery_state = self.delivery_state_mut(reader, 0);
        let end = delivery_state.rejected.next_absent(first);
        if end > first {
            delivery_state.rejected.remove_range(first..end);
            delivery_state.returned.remove_range(first..end);
            self.log_and_apply_for(
                reader,
                Command::Settle { reader, lane_id: 0, first, count: end - first, bytes_held: ByteCounts::default() },
                cx,
            );
        }
        end > first
    }
}
