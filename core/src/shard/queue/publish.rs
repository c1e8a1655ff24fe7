//! Taking published messages into queues.

use std::num::NonZeroU64;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Queue, fast_path};
use crate::shard::Shard;
use crate::shard::context::Context;
use crate::shard::inspect::incidents::Cause;
use crate::shard::log::cache::Span;
use crate::shard::log::command::Command;
use crate::shard::log::entry::{Entry, MAIN, Position};
use crate::shard::topic::hold::{Hold, Placed};
use crate::types::ids::{LaneId, QueueKey, Seq};
use crate::types::inspect::TraceEvent;
use crate::types::message::{Reason, record};
use crate::types::queue_config::{Overflow, QueueKind};
use crate::types::time::{Millis, Timestamp};
use crate::types::topic::Flush;

/// The verdict shared by all messages for which nobody awaits a confirm.
pub(crate) const UNCONFIRMED: u32 = 0;

/// The messages that one client has staged for one shard.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Publishes {
    /// Their log records, one after another.
    pub records: Bytes,
    /// The size of the allocation behind `records`, if that is known.
    #[serde(skip)]
    pub capacity: usize,
    pub list: Vec<Publish>,
    /// For those of `list` that have any, in order.
    pub extras: Vec<Extras>,
    /// The sender wants to know where each went, and their stream is to be a topic.
    pub is_topic_send: bool,
}

impl Publishes {
    /// For those that have come from another node.
    pub(crate) fn is_well_formed(&self) -> bool {
        let record = |it: &Publish| self.records.get(it.record());
        record::are_well_formed(&self.records)
            && self.list.iter().all(|it| record(it).is_some_and(record::is_well_formed))
    }
}

/// What few publishes have. It is kept apart, so that [`Publish`] stays small.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Extras {
    /// The hash of the message's id.
    pub id: Option<u128>,
    pub drops_duplicates: bool,
    pub hold: Option<Hold>,
}

impl Extras {
    pub(crate) fn dedup_id(&self) -> Option<u128> {
        self.id.filter(|_| self.drops_duplicates)
    }
}

#[derive(Default)]
pub(crate) struct Admitted {
    /// Some of the messages may be confirmed only after an fsync.
    pub needs_fsync: bool,
    /// Only for a topic's send.
    pub placed: Vec<Placed>,
}

/// One staged message for one queue.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Publish {
    pub queue: QueueKey,
    /// Into the batch's records.
    pub offset: u32,
    pub record_len: u32,
    pub body_len: u32,
    pub key: u32,
    /// Which of the client's verdicts tells what became of it.
    pub status: u32,
    /// For parking, the delay.
    pub ttl: Option<Millis>,
    pub priority: u8,
    pub persistent: bool,
    pub has_extras: bool,
}

impl Publish {
    /// Where in the batch's records.
    #[inline]
    pub(crate) fn record(&self) -> Range<usize> {
        self.offset as usize..self.offset as usize + self.record_len as usize
    }
}

/// What became of a message, over all its queues. The worst counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PublishStatus {
    Accepted,
    AcceptedAfterFsync,
    Refused,
}

impl Shard {
    /// Takes published messages into their queues, and their records into the open frame. Each status becomes the worst
    /// outcome among the publishes that have its number.
    pub(crate) fn admit(&mut self, publishes: Publishes, statuses: &mut [PublishStatus]) -> Admitted {
        let Publishes { records, capacity, list, extras, is_topic_send } = publishes;
        let mut admitted = Admitted::default();
        if list.is_empty() {
            return admitted;
        }
        let base = self.open_block(records.clone(), capacity);
        let cx = &mut self.cx;
        // A fan-out goes queue by queue, which is kinder to the processor's caches.
        let stride = if cx.journal.durable || !extras.is_empty() { 1 } else { fast_path::fan_out(&list) };
        let mut extras = extras.iter();
        for mut next in 0..stride {
            while let Some(rest @ [publish, ..]) = list.get(next..) {
                let extras = if publish.has_extras { extras.next() } else { None };
                let mut taken = 1;
                // A queue deleted since routing is as if it had been deleted just after.
                if let Some(queue) = self.queues.get_mut(publish.queue) {
                    if let Some(consumer) = queue.fast_path_consumer(publish, cx) {
                        taken = queue.deliver_on_fast_path(consumer, rest.iter().step_by(stride), &records, cx);
                    } else {
                        let status = if extras.is_none() && !is_topic_send {
                            queue.admit(publish, None, base, cx)
                        } else {
                            let placed = is_topic_send.then_some(&mut admitted.placed);
                            queue.admit_with_extras(publish, extras, placed, base, cx)
                        };
                        admitted.needs_fsync |=
                            status == PublishStatus::AcceptedAfterFsync && publish.status != UNCONFIRMED;
                        if let Some(worst) = statuses.get_mut(publish.status as usize) {
                            *worst = status.max(*worst);
                        }
                    }
                }
                next += taken * stride;
            }
        }
        self.drop_block_if_unused();
        admitted
    }
}

impl Queue {
    /// With `placed`, the stream becomes a topic, and where the message went is added there.
    fn admit_with_extras(
        &mut self,
        publish: &Publish,
        extras: Option<&Extras>,
        placed: Option<&mut Vec<Placed>>,
        base: Position,
        cx: &mut Context,
    ) -> PublishStatus {
        let seq = self.lane(0).end();
        let held = extras.filter(|_| self.is_stream()).and_then(|extras| self.hold(publish, extras, base, cx));
        let status = match held {
            // Whatever the topic's flush setting: a handle to a message that a crash has lost would name the next one.
            Some(_) => PublishStatus::AcceptedAfterFsync,
            None => self.admit(publish, extras.and_then(Extras::dedup_id), base, cx),
        };
        if let Some(placed) = placed {
            self.open_topic(cx);
            placed.push(held.unwrap_or(if self.lane(0).end() > seq { Placed::At(0, seq) } else { Placed::Duplicate }));
        }
        status
    }

    /// Logs a new entry, whose record is in the frame that starts at `base`.
    #[inline]
    pub(crate) fn append(&mut self, lane_id: LaneId, entry: Entry, base: Position, cx: &mut Context) -> Seq {
        self.mark_dirty(cx);
        self.log_and_apply(Command::Append { lane_id, entry }, cx);
        let lane = &mut self.lanes[usize::from(lane_id)];
        let seq = lane.end() - 1;
        if lane.last_frame != base {
            lane.last_frame = base;
            cx.spans.push(Span { queue: self.key, lane_id, seqs: seq..seq });
        }
        seq
    }

    #[inline]
    pub(crate) fn admit(
        &mut self,
        arrival: &Publish,
        id: Option<u128>,
        base: Position,
        cx: &mut Context,
    ) -> PublishStatus {
        self.mark_dirty(cx);
        let kept = arrival.persistent || self.settings.kind != QueueKind::Classic || cx.journal.replication.is_some();
        let waits = kept && cx.journal.durable && self.settings.flush == Flush::Sync;
        let taken = if waits { PublishStatus::AcceptedAfterFsync } else { PublishStatus::Accepted };
        if id.is_some_and(|id| self.accepted_at(id, cx).is_some()) {
            // The original may not be synced yet, so this one waits as well.
            self.counters.duplicates += 1;
            self.trace_publish((arrival, base), None, || TraceEvent::Duplicate, cx);
            return taken;
        }
        let overflow = self.settings.overflow;
        let refused = overflow != Overflow::DropHead && !self.make_room_for(arrival, cx);
        if refused {
            self.counters.refused += 1;
            if overflow == Overflow::Reject || !self.settings.forwards() {
                self.trace_publish((arrival, base), None, || TraceEvent::Refused, cx);
                if arrival.status == UNCONFIRMED {
                    self.report(MAIN, Cause::Refused, 1, cx);
                }
                return PublishStatus::Refused;
            }
        }

        let ttl = match (arrival.ttl, self.settings.message_ttl) {
            _ if self.is_stream() => None,
            (Some(own), Some(queues)) => Some(own.min(queues)),
            (own, queues) => own.or(queues),
        };
        let entry = Entry {
            position: base.plus(arrival.offset as usize),
            arrival: cx.now,
            deadline: ttl.and_then(|ttl| NonZeroU64::new(cx.now.saturating_add(ttl))),
            record_len: arrival.record_len,
            body_len: arrival.body_len,
            key: arrival.key,
            transient: cx.journal.durable && !kept,
        };
        let lane_id = self.settings.lane_for(arrival.priority);
        let slot = entry.message_ref(lane_id, self.append(lane_id, entry, base, cx));
        let what = || if refused { TraceEvent::Refused } else { TraceEvent::Published };
        self.trace_publish((arrival, base), Some(slot), what, cx);
        if refused {
            self.delivery_state_mut(MAIN, lane_id).take(slot);
            self.discard(MAIN, slot, Reason::Overflowed, cx);
            return PublishStatus::Refused;
        }
        if let Some(id) = id {
            self.remember(id, entry.transient, cx);
        }
        self.counters.published += 1;
        taken
    }

    /// When the queue took a message with this id, if that is within its dedup window.
    pub(crate) fn accepted_at(&self, id: u128, cx: &Context) -> Option<Timestamp> {
        let since = cx.now.saturating_sub(self.settings.dedup_window?);
        self.dedup.as_ref()?.taken_at(id).filter(|&at| at >= since)
    }

    pub(crate) fn remember(&mut self, id: u128, transient: bool, cx: &mut Context) {
        // A restart drops such a message, so its id must not keep out the copy that is sent again.
        if transient || !cx.journal.durable {
            self.dedup.get_or_insert_default().remember_until_restart(id, cx.now);
        } else {
            self.log_and_apply(Command::Remember { id, at: cx.now }, cx);
        }
    }

    /// Consumers may take what arrived earlier in the same batch.
    fn make_room_for(&mut self, arrival: &Publish, cx: &mut Context) -> bool {
        let fits = |queue: &Self| {
            let (messages, bytes) = queue.ready();
            !queue.settings.exceeded_by(messages + 1, bytes + u64::from(arrival.body_len))
        };
        fits(self) || {
            self.dispatch(MAIN, cx);
            fits(self)
        }
    }
}
