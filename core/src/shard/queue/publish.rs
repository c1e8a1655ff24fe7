//! Taking published messages into queues.

use std::num::NonZeroU64;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::lane::Lane;
use super::publishers::{Novelty, Numbering};
use super::{Queue, fast_path};
use crate::shard::Shard;
use crate::shard::consumer::dispatch;
use crate::shard::context::Context;
use crate::shard::inspect::incidents::Cause;
use crate::shard::log::cache::Span;
use crate::shard::log::command::Command;
use crate::shard::log::entry::{Entry, MAIN, Position};
use crate::shard::partition::{self, ANY_PARTITION};
use crate::shard::queue::dedup;
use crate::shard::queue::remove;
use crate::shard::topic::hold;
use crate::shard::topic::hold::{Hold, Placed};
use crate::shard::topic::{self, DELAYED};
use crate::shard::views::InspectView;
use crate::types::ids::PartitionId;
use crate::types::ids::{KeyHash, LaneId, QueueKey, Seq};
use crate::types::inspect::TraceEvent;
use crate::types::message::{Reason, record};
use crate::types::queue_config::{Overflow, QueueKind, Room};
use crate::types::time::Millis;
use crate::types::topic::Flush;

/// The index of the status that all messages share for which nobody awaits a confirm.
pub(crate) const UNCONFIRMED: u32 = 0;

/// The messages that one client has staged for one shard.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Publishes {
    /// The messages' log records, one after another.
    pub records: Bytes,
    /// The size of the allocation behind `records`, if that is known.
    #[serde(skip)]
    pub capacity: usize,
    pub list: Vec<Publish>,
    /// One for each publish in `list` that has extras, in order.
    pub extras: Vec<Extras>,
    pub report: Report,
}

/// What the sender of a batch wants to hear, beyond its confirms.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Report {
    #[default]
    Nothing,
    /// Where each message went. Their stream is to be a topic.
    TopicSend,
    /// What each queue has done with its message.
    Fates,
}

impl Publishes {
    pub(crate) fn is_reported(&self) -> bool {
        self.report != Report::Nothing
    }

    /// Checks a batch that has come from another node.
    pub(crate) fn is_well_formed(&self) -> bool {
        let record = |it: &Publish| self.records.get(it.record());
        record::are_well_formed(&self.records)
            && self.list.iter().all(|it| record(it).is_some_and(record::is_well_formed))
    }
}

/// What few publishes have. It is kept apart, so that [`Publish`] stays small.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Extras {
    /// The hash of the message's id.
    pub id: Option<u128>,
    pub drops_duplicates: bool,
    pub hold: Option<Hold>,
    pub numbering: Option<Numbering>,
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
    /// Where each message went, if the sender has asked for a report.
    pub placed: Vec<Placed>,
}

/// One staged message for one queue.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Publish {
    pub queue: QueueKey,
    /// Where its record starts in the batch's records.
    pub offset: u32,
    pub record_len: u32,
    pub body_len: u32,
    pub key: KeyHash,
    /// The index of the [`PublishStatus`] that tells what became of the message.
    pub status: u32,
    /// The message's own time to live. In a delayed exchange's queue, its delay.
    pub ttl: Option<Millis>,
    /// The partition that its sender has chosen, or [`ANY_PARTITION`].
    pub partition: PartitionId,
    pub priority: u8,
    pub persistent: bool,
    pub has_extras: bool,
    pub room: Room,
}

impl Publish {
    /// Where its record lies in the batch's records.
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
        let Publishes { records, capacity, list, extras, report } = publishes;
        let is_topic_send = report == Report::TopicSend;
        let mut admitted = Admitted::default();
        if list.is_empty() {
            return admitted;
        }
        let base = self.log().open_block(records.clone(), capacity);
        if report == Report::Fates {
            return self.admit_for_fates(&list, &extras, base);
        }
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
                    if let Some(consumer) = fast_path::consumer_for(queue, publish, cx) {
                        taken = fast_path::deliver(queue, consumer, rest.iter().step_by(stride), &records, cx);
                    } else {
                        let status = if extras.is_none() && !is_topic_send {
                            admit(queue, publish, None, base, cx)
                        } else {
                            let placed = is_topic_send.then_some(&mut admitted.placed);
                            admit_with_extras(queue, publish, extras, placed, base, cx)
                        };
                        admitted.needs_fsync |=
                            status == PublishStatus::AcceptedAfterFsync && publish.status != UNCONFIRMED;
                        if let Some(worst) = statuses.get_mut(publish.status as usize) {
                            *worst = status.max(*worst);
                        }
                    }
                } else if is_topic_send {
                    admitted.placed.push(Placed::NoTopic);
                } else if self.tombstones.contains(publish.queue.id)
                    && let Some(status) = statuses.get_mut(publish.status as usize)
                {
                    *status = PublishStatus::Refused;
                }
                next += taken * stride;
            }
        }
        self.log().drop_block_if_unused();
        admitted
    }

    #[cold]
    fn admit_for_fates(&mut self, list: &[Publish], extras: &[Extras], base: Position) -> Admitted {
        let mut admitted = Admitted::default();
        let mut extras = extras.iter();
        for publish in list {
            let extras = if publish.has_extras { extras.next() } else { None };
            let Some(queue) = self.queues.get_mut(publish.queue) else {
                admitted.placed.push(Placed::NoTopic);
                continue;
            };
            let held = |queue: &Queue| queue.lanes.get(DELAYED).filter(|_| queue.is_stream()).map_or(0, Lane::end);
            let (duplicates, held_before) = (queue.counters.duplicates, held(queue));
            let status = admit_with_extras(queue, publish, extras, None, base, &mut self.cx);
            admitted.needs_fsync |= status == PublishStatus::AcceptedAfterFsync;
            admitted.placed.push(match status {
                PublishStatus::Refused => Placed::Refused,
                _ if queue.counters.duplicates > duplicates => Placed::Duplicate,
                _ if held(queue) > held_before => Placed::At(DELAYED, held_before),
                _ => Placed::At(0, 0),
            });
        }
        self.log().drop_block_if_unused();
        admitted
    }
}

/// With `placed`, the stream becomes a topic, and where the message went is added there.
fn admit_with_extras(
    queue: &mut Queue,
    publish: &Publish,
    extras: Option<&Extras>,
    mut placed: Option<&mut Vec<Placed>>,
    base: Position,
    cx: &mut Context,
) -> PublishStatus {
    if let Some(placed) = &mut placed
        && publish.partition != ANY_PARTITION
        && !partition::exists(queue, publish.partition, cx)
    {
        placed.push(Placed::NoPartition);
        return PublishStatus::Accepted;
    }
    if let Some(numbering @ Numbering { publisher, id, .. }) = extras.and_then(|extras| extras.numbering) {
        match queue.novelty_of(&numbering) {
            Novelty::New if numbering.is_last => queue.log_and_apply(Command::Published { publisher, id }, cx),
            Novelty::New => {}
            Novelty::AfterGap => return PublishStatus::Refused,
            // The original may not be synced yet, so this one waits as well.
            Novelty::Repeat => {
                queue.counters.duplicates += 1;
                return PublishStatus::AcceptedAfterFsync;
            }
        }
    }
    let seq = queue.lane(0).end();
    let held =
        extras.filter(|_| queue.is_stream()).and_then(|extras| hold::append_held(queue, publish, extras, base, cx));
    let status = match held {
        // Whatever the topic's flush setting: a handle to a message that a crash has lost would name the next one.
        Some(_) => PublishStatus::AcceptedAfterFsync,
        None => admit(queue, publish, extras.and_then(Extras::dedup_id), base, cx),
    };
    if let Some(placed) = placed {
        topic::open(queue, cx);
        placed.push(held.unwrap_or_else(|| match (queue.lane(0).get(seq), queue.partitions()) {
            (Some(&Entry { partition, .. }), Some(all)) => {
                Placed::InPartition(seq, partition, all.last_offset(partition))
            }
            (Some(_), None) => Placed::At(0, seq),
            (None, _) => Placed::Duplicate,
        }));
    }
    status
}

/// Logs a new entry, whose record is in the frame that starts at `base`.
#[inline(always)]
pub(crate) fn append(queue: &mut Queue, lane_id: LaneId, entry: Entry, base: Position, cx: &mut Context) -> Seq {
    queue.mark_reader_dirty(MAIN, cx);
    queue.log_and_apply(Command::Append { lane_id, entry }, cx);
    let lane = &mut queue.lanes[lane_id];
    let seq = lane.end() - 1;
    if lane.last_frame != base {
        lane.last_frame = base;
        cx.write_cache.open_spans.push(Span { queue: queue.key, lane_id, seqs: seq..seq });
    }
    seq
}

#[inline]
pub(crate) fn admit(
    queue: &mut Queue,
    publish: &Publish,
    id: Option<u128>,
    base: Position,
    cx: &mut Context,
) -> PublishStatus {
    queue.mark_reader_dirty(MAIN, cx);
    let survives_restart =
        publish.persistent || queue.config.kind != QueueKind::Classic || cx.journal.replication.is_some();
    let waits = survives_restart && cx.journal.durable && queue.config.flush == Flush::Sync;
    let taken = if waits { PublishStatus::AcceptedAfterFsync } else { PublishStatus::Accepted };
    if id.is_some_and(|id| dedup::accepted_at(queue, id, cx).is_some()) {
        // The original may not be synced yet, so this one waits as well.
        queue.counters.duplicates += 1;
        queue.trace_publish((publish, base), None, || TraceEvent::Duplicate, cx);
        return taken;
    }
    // A stream's limits are its retention, which makes room in any case.
    let must_fit = publish.room == Room::Required && !queue.is_stream();
    let overflow = if must_fit { Overflow::Reject } else { queue.config.overflow };
    let refused =
        overflow != Overflow::DropHead && publish.room != Room::Promised && !make_room_for(queue, publish, cx);
    if refused {
        queue.counters.refused += 1;
        if overflow == Overflow::Reject || !queue.config.forwards() {
            queue.trace_publish((publish, base), None, || TraceEvent::Refused, cx);
            if publish.status == UNCONFIRMED {
                queue.report(MAIN, Cause::Refused, 1, cx);
            }
            return PublishStatus::Refused;
        }
    }

    let ttl = match (publish.ttl, queue.config.message_ttl) {
        _ if queue.is_stream() => None,
        (Some(own), Some(queues)) => Some(own.min(queues)),
        (own, queues) => own.or(queues),
    };
    let entry = Entry {
        position: base.plus(publish.offset as usize),
        arrival: cx.clock.now(),
        deadline: ttl.and_then(|ttl| NonZeroU64::new(cx.clock.now().saturating_add(ttl))),
        record_len: publish.record_len,
        body_len: publish.body_len,
        key: publish.key,
        transient: cx.journal.durable && !survives_restart,
        partition: if queue.is_stream() { partition::choose(queue, publish, base, cx) } else { 0 },
    };
    let lane_id = queue.config.lane_for(publish.priority);
    let message_ref = entry.message_ref(lane_id, append(queue, lane_id, entry, base, cx));
    let what = || if refused { TraceEvent::Refused } else { TraceEvent::Published };
    queue.trace_publish((publish, base), Some(message_ref), what, cx);
    if refused {
        queue.delivery_state_mut(MAIN, lane_id).take(message_ref);
        remove::discard(queue, MAIN, message_ref, Reason::Overflowed, cx);
        return PublishStatus::Refused;
    }
    if let Some(id) = id {
        dedup::remember(queue, id, entry.transient, cx);
    }
    queue.counters.published += 1;
    taken
}

impl InspectView<'_> {
    /// Whether a queue exists, and would take so many more messages.
    pub(crate) fn has_room(&self, key: QueueKey, messages: u64, bytes: u64) -> bool {
        self.shard.queues.get(key).is_some_and(|queue| {
            let (ready, ready_bytes) = queue.ready();
            queue.config.overflow == Overflow::DropHead
                || !queue.config.exceeded_by(ready + messages, ready_bytes + bytes)
        })
    }
}

/// Whether the message fits. Consumers may first take what arrived earlier in the same batch.
fn make_room_for(queue: &mut Queue, publish: &Publish, cx: &mut Context) -> bool {
    let fits = |queue: &Queue| {
        let (messages, bytes) = queue.ready();
        !queue.config.exceeded_by(messages + 1, bytes + u64::from(publish.body_len))
    };
    fits(queue) || {
        dispatch::dispatch(queue, MAIN, cx);
        fits(queue)
    }
}
