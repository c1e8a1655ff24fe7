//! Taking published messages into queues.

use std::num::NonZeroU64;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Queue, fast_path};
use crate::shard::Shard;
use crate::shard::context::Context;
use crate::shard::inspect::incidents::Cause;
use crate::shard::log::cache::Span;
use crate::shard::log::command::Command;
use crate::shard::log::entry::{Entry, MAIN, Position};
use crate::types::ids::QueueKey;
use crate::types::inspect::TraceEvent;
use crate::types::message::{Reason, record};
use crate::types::queue_config::{Overflow, QueueKind};
use crate::types::time::{Millis, Timestamp};
use crate::types::topic::Flush;

/// The verdict shared by all messages for which nobody awaits a confirm.
pub(crate) const UNCONFIRMED: u32 = 0;

/// What one client has staged for one shard.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Publishes {
    #[serde(with = "serde_bytes")]
    pub records: Vec<u8>,
    pub arrivals: Vec<Publish>,
    /// The hashed message ids of the arrivals that have one, in order.
    pub ids: Vec<u128>,
}

impl Publishes {
    /// For one that has come from another node.
    pub(crate) fn is_well_formed(&self) -> bool {
        let record = |it: &Publish| self.records.get(it.record());
        record::are_well_formed(&self.records)
            && self.arrivals.iter().all(|it| record(it).is_some_and(record::is_well_formed))
    }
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
    pub has_id: bool,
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
    /// Empties the batch into the open frame. Returns whether any of it must be synced before it is confirmed.
    pub(crate) fn admit(&mut self, batch: &mut Publishes, statuses: &mut [PublishStatus]) -> bool {
        if batch.arrivals.is_empty() {
            return false;
        }
        let (base, records) = self.open_block(std::mem::take(&mut batch.records));
        let cx = &mut self.cx;
        // A fan-out goes queue by queue, which is kinder to the processor's caches.
        let stride = if cx.journal.durable || !batch.ids.is_empty() { 1 } else { fast_path::fan_out(&batch.arrivals) };
        let mut ids = batch.ids.drain(..);
        let mut needs_sync = false;
        for mut next in 0..stride {
            while let Some(rest @ [arrival, ..]) = batch.arrivals.get(next..) {
                let id = if arrival.has_id { ids.next() } else { None };
                let mut taken = 1;
                // A queue deleted since routing is as if it had been deleted just after.
                if let Some(queue) = self.queues.get_mut(arrival.queue) {
                    if let Some(consumer) = queue.fast_path_consumer(arrival, cx) {
                        taken = queue.deliver_on_fast_path(consumer, rest.iter().step_by(stride), &records, cx);
                    } else {
                        let status = queue.admit(arrival, id, base, cx);
                        needs_sync |= status == PublishStatus::AcceptedAfterFsync && arrival.status != UNCONFIRMED;
                        if let Some(worst) = statuses.get_mut(arrival.status as usize) {
                            *worst = status.max(*worst);
                        }
                    }
                }
                next += taken * stride;
            }
        }
        batch.arrivals.clear();
        self.drop_block_if_unused();
        needs_sync
    }
}

impl Queue {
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
        self.log_and_apply(Command::Append { lane_id, entry }, cx);
        let lane = &mut self.lanes[usize::from(lane_id)];
        let seq = lane.end() - 1;
        if lane.last_frame != base {
            lane.last_frame = base;
            cx.spans.push(Span { queue: self.key, lane_id, seqs: seq..seq });
        }

        let slot = entry.message_ref(lane_id, seq);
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
