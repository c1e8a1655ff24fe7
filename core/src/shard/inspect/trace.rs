//! A shard's side of tracing: bounded rings of what happens to the messages of chosen queues. A queue that nobody
//! traces pays one test of a flag.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::types::hash::HashSet;

use crate::shard::context::Context;
use crate::shard::log::entry::{Entry, MAIN, Position, ReaderId};
use crate::shard::queue::Queue;
use crate::shard::queue::publish::Publish;
use crate::shard::reader::ReaderRole;
use crate::shard::topic::{DELAYED, HALF};
use crate::shard::views::InspectView;
use crate::types::ids::{LaneId, MessageRef, QueueId};
use crate::types::inspect::{MessagePosition, TraceEvent, TraceRecord, TraceSpec};
use crate::types::message::{Message, Reason};
use crate::types::names::{dead_letter_topic, undecided_topic};
use crate::types::queue_config::{QueueConfig, QueueKind};
use crate::types::time::Timestamp;

/// The bytes of events that one trace may buffer in one shard.
const RING_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct Tracer(Vec<TraceBuffer>);

struct TraceBuffer {
    spec: TraceSpec,
    queues: HashSet<QueueId>,
    ring: VecDeque<TraceRecord>,
    bytes: usize,
    /// The number of the first record in the ring.
    first: u64,
}

impl TraceBuffer {
    fn push(&mut self, record: TraceRecord) {
        self.bytes += record.cost();
        self.ring.push_back(record);
        while self.bytes > RING_BYTES
            && let Some(oldest) = self.ring.pop_front()
        {
            self.bytes -= oldest.cost();
            self.first += 1;
        }
    }
}

impl Tracer {
    fn find(&mut self, id: u64) -> Option<&mut TraceBuffer> {
        self.0.iter_mut().find(|buffer| buffer.spec.id == id)
    }

    /// Returns whether any trace wants this new queue.
    pub(crate) fn offer(&mut self, queue: &QueueConfig) -> bool {
        let interested = self.0.iter_mut().filter(|buffer| buffer.spec.covers(queue));
        interested.map(|buffer| buffer.queues.insert(queue.queue_id)).filter(|&is_new| is_new).count() > 0
    }

    pub(crate) fn forget(&mut self, queue: QueueId) {
        for buffer in self.0.iter_mut() {
            buffer.queues.remove(&queue);
        }
    }

    pub(crate) fn expire(&mut self, now: Timestamp) {
        self.0.retain(|buffer| buffer.spec.ends_at >= now);
    }

    /// Puts off the end of a trace, and returns whether the shard has it.
    pub(crate) fn renew(&mut self, spec: &TraceSpec) -> bool {
        self.find(spec.id).map(|buffer| buffer.spec.ends_at = spec.ends_at).is_some()
    }

    /// The trace sees the queues that are made from now on, and those that are attached to it.
    pub(crate) fn start(&mut self, spec: TraceSpec) {
        if !self.renew(&spec) {
            self.0.push(TraceBuffer { spec, queues: HashSet::default(), ring: VecDeque::new(), bytes: 0, first: 0 });
        }
    }

    pub(crate) fn stop(&mut self, id: u64) {
        self.0.retain(|buffer| buffer.spec.id != id);
    }

    /// The records from number `from` on that are still kept, and the number of the first of them.
    pub(crate) fn read(&mut self, id: u64, from: u64, most: usize) -> (u64, Vec<TraceRecord>) {
        let Some(buffer) = self.find(id) else { return (from, Vec::new()) };
        // A number beyond the end belongs to an earlier life of the trace.
        let skipped =
            Some(from.saturating_sub(buffer.first)).filter(|&count| count <= buffer.ring.len() as u64).unwrap_or(0);
        (buffer.first + skipped, buffer.ring.range(skipped as usize..).take(most).cloned().collect())
    }
}

impl InspectView<'_> {
    pub(crate) fn attach_trace(&mut self, id: u64, queues: impl Iterator<Item = QueueId>) {
        let Some(buffer) = self.shard.cx.tracer.find(id) else { return };
        for id in queues {
            if let Some(queue) = self.shard.queues.by_id_mut(id) {
                queue.is_traced = true;
                buffer.queues.insert(id);
            }
        }
    }

    /// The configurations of the queues in these slots, or `None` past the last.
    pub(crate) fn settings_in(&self, slots: std::ops::Range<usize>) -> Option<Vec<Arc<QueueConfig>>> {
        Some(self.shard.queues.in_slots(slots)?.map(|queue| queue.config.clone()).collect())
    }
}

impl Queue {
    #[inline(always)]
    pub(crate) fn trace(
        &mut self,
        reader: ReaderId,
        message_ref: MessageRef,
        cx: &mut Context,
        what: impl FnOnce(&Self, &Context) -> TraceEvent,
    ) {
        if self.is_traced {
            self.note(reader, Some(message_ref), what(self, cx), None, cx);
        }
    }

    /// `message_ref` is missing if the queue did not take the message.
    #[inline(always)]
    pub(crate) fn trace_publish(
        &mut self,
        (publish, base): (&Publish, Position),
        message_ref: Option<MessageRef>,
        what: impl FnOnce() -> TraceEvent,
        cx: &mut Context,
    ) {
        if self.is_traced {
            let Publish { offset, record_len, body_len, .. } = *publish;
            let position = base.plus(offset as usize);
            let entry = Entry {
                position,
                arrival: 0,
                deadline: None,
                record_len,
                body_len,
                key: 0,
                transient: false,
                partition: 0,
            };
            self.note(MAIN, message_ref, what(), cx.write_cache.get(&entry), cx);
        }
    }

    #[cold]
    pub(crate) fn note(
        &mut self,
        reader: ReaderId,
        message_ref: Option<MessageRef>,
        what: TraceEvent,
        message: Option<Message>,
        cx: &mut Context,
    ) {
        self.is_traced = false;
        for buffer in cx.tracer.0.iter_mut().filter(|buffer| buffer.queues.contains(&self.key.id)) {
            self.is_traced = true;
            buffer.push(TraceRecord {
                time: cx.clock.date_of(cx.clock.now()),
                queue: self.config.name.clone(),
                group: group_of(self, reader).map(str::to_owned),
                position: message_ref
                    .map(|message_ref| MessagePosition { lane_id: message_ref.lane_id, seq: message_ref.seq }),
                what: what.clone(),
                message: message.as_ref().map(|message| message.truncated(buffer.spec.truncate)),
                body_len: message.as_ref().map_or(0, |message| message.parts().body.len()),
            });
        }
    }
}

fn group_of(queue: &Queue, reader: ReaderId) -> Option<&str> {
    if let ReaderRole::Group(name) = &queue.readers[reader].role { Some(name) } else { None }
}

pub(crate) fn discarding(queue: &Queue, reader: ReaderId, lane_id: LaneId, reason: Reason) -> TraceEvent {
    let reason = reason.name().into();
    match (&queue.readers[reader].group, group_of(queue, reader)) {
        (Some(_), Some(group)) => TraceEvent::GivenUp { reason, topic: dead_letter_topic(group) },
        _ if queue.topic.is_some() && lane_id == HALF => {
            TraceEvent::GivenUp { reason: "undecided".into(), topic: undecided_topic(&queue.config.name) }
        }
        _ if queue.topic.is_some() && lane_id == DELAYED => TraceEvent::Due,
        _ => {
            let route = queue.config.dead_letter.as_ref().filter(|_| reader == MAIN);
            TraceEvent::Discarded { reason, exchange: route.map(|route| route.exchange.clone()) }
        }
    }
}

impl TraceSpec {
    pub(crate) fn covers(&self, queue: &QueueConfig) -> bool {
        queue.vhost == self.vhost && queue.kind != QueueKind::Delay && !queue.exclusive && self.wants(&queue.name)
    }
}
