//! A shard's side of tracing: bounded rings of what happens to the messages of chosen queues. A queue that nobody
//! traces pays one test of a flag.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashSet;

use crate::shard::Shard;
use crate::shard::context::Context;
use crate::shard::log::entry::{Entry, MAIN, Position, ReaderId};
use crate::shard::queue::Queue;
use crate::shard::queue::publish::Publish;
use crate::types::ids::{MessageRef, QueueId};
use crate::types::inspect::{MessagePosition, TraceEvent, TraceRecord, TraceSpec};
use crate::types::message::{Message, Reason};
use crate::types::queue_config::{QueueConfig, QueueKind};
use crate::types::time::Timestamp;

/// What one trace may keep in one shard.
const RING_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct Tracer(Vec<TraceBuffer>);

struct TraceBuffer {
    watch: TraceSpec,
    queues: HashSet<QueueId>,
    ring: VecDeque<TraceRecord>,
    bytes: usize,
    /// The number of the first step in the ring.
    first: u64,
}

impl TraceBuffer {
    fn push(&mut self, step: TraceRecord) {
        self.bytes += step.cost();
        self.ring.push_back(step);
        while self.bytes > RING_BYTES
            && let Some(oldest) = self.ring.pop_front()
        {
            (self.bytes, self.first) = (self.bytes - oldest.cost(), self.first + 1);
        }
    }
}

impl Tracer {
    fn find(&mut self, id: u64) -> Option<&mut TraceBuffer> {
        self.0.iter_mut().find(|tap| tap.watch.id == id)
    }

    /// Returns whether any trace wants this new queue.
    pub(crate) fn offer(&mut self, queue: &QueueConfig) -> bool {
        let interested = self.0.iter_mut().filter(|tap| tap.watch.covers(queue));
        interested.map(|tap| tap.queues.insert(queue.queue_id)).filter(|&is_new| is_new).count() > 0
    }

    pub(crate) fn forget(&mut self, queue: QueueId) {
        self.0.iter_mut().for_each(|tap| _ = tap.queues.remove(&queue));
    }

    pub(crate) fn expire(&mut self, now: Timestamp) {
        self.0.retain(|tap| tap.watch.ends_at >= now);
    }
}

impl Shard {
    /// Puts off the end of a trace, and returns whether the shard has it.
    pub(crate) fn renew_trace(&mut self, watch: &TraceSpec) -> bool {
        self.cx.tracer.find(watch.id).map(|tap| tap.watch.ends_at = watch.ends_at).is_some()
    }

    /// The trace sees the queues that are made from now on, and those that are attached to it.
    pub(crate) fn start_trace(&mut self, watch: TraceSpec) {
        if !self.renew_trace(&watch) {
            let (queues, ring) = Default::default();
            self.cx.tracer.0.push(TraceBuffer { watch, queues, ring, bytes: 0, first: 0 });
        }
    }

    pub(crate) fn stop_trace(&mut self, id: u64) {
        self.cx.tracer.0.retain(|tap| tap.watch.id != id);
    }

    pub(crate) fn attach_trace(&mut self, id: u64, queues: impl Iterator<Item = QueueId>) {
        let Some(tap) = self.cx.tracer.find(id) else { return };
        for id in queues {
            if let Some(queue) = self.queues.by_id_mut(id) {
                queue.is_traced = true;
                tap.queues.insert(id);
            }
        }
    }

    /// The steps from number `from` on that are still kept, and the number of the first of them.
    pub(crate) fn read_trace(&mut self, id: u64, from: u64, most: usize) -> (u64, Vec<TraceRecord>) {
        let Some(tap) = self.cx.tracer.find(id) else { return (from, Vec::new()) };
        // A number beyond the end belongs to an earlier life of the trace.
        let skipped = Some(from.saturating_sub(tap.first)).filter(|&count| count <= tap.ring.len() as u64).unwrap_or(0);
        (tap.first + skipped, tap.ring.range(skipped as usize..).take(most).cloned().collect())
    }

    /// The settings of the queues in these slots, or `None` past the last.
    pub(crate) fn settings_in(&self, slots: std::ops::Range<usize>) -> Option<Vec<Arc<QueueConfig>>> {
        Some(self.queues.in_slots(slots)?.map(|queue| queue.settings.clone()).collect())
    }
}

impl Queue {
    #[inline(always)]
    pub(crate) fn trace(
        &mut self,
        slot: MessageRef,
        cx: &mut Context,
        what: impl FnOnce(&Self, &Context) -> TraceEvent,
    ) {
        if self.is_traced {
            self.note(Some(slot), what(self, cx), None, cx);
        }
    }

    /// `slot` is missing if the queue did not take the message.
    #[inline(always)]
    pub(crate) fn trace_publish(
        &mut self,
        (arrival, base): (&Publish, Position),
        slot: Option<MessageRef>,
        what: impl FnOnce() -> TraceEvent,
        cx: &mut Context,
    ) {
        if self.is_traced {
            let Publish { offset, record_len, body_len, .. } = *arrival;
            let position = base.plus(offset as usize);
            let entry = Entry { position, arrival: 0, deadline: None, record_len, body_len, key: 0, transient: false };
            self.note(slot, what(), cx.write_cache.get(&entry), cx);
        }
    }

    pub(crate) fn discarding(&self, reader: ReaderId, reason: Reason) -> TraceEvent {
        let route = self.settings.dead_letter.as_ref().filter(|_| reader == MAIN);
        TraceEvent::Discarded { reason: reason.name().into(), exchange: route.map(|route| route.exchange.clone()) }
    }

    #[cold]
    pub(crate) fn note(
        &mut self,
        slot: Option<MessageRef>,
        what: TraceEvent,
        message: Option<Message>,
        cx: &mut Context,
    ) {
        self.is_traced = false;
        for tap in cx.tracer.0.iter_mut().filter(|tap| tap.queues.contains(&self.key.id)) {
            self.is_traced = true;
            tap.push(TraceRecord {
                time: cx.clock.date_of(cx.now),
                queue: self.settings.name.clone(),
                position: slot.map(|slot| MessagePosition { lane_id: slot.lane_id, seq: slot.seq }),
                what: what.clone(),
                message: message.as_ref().map(|message| message.truncated(tap.watch.truncate)),
                body_len: message.as_ref().map_or(0, |message| message.parts().body.len()),
            });
        }
    }
}

impl TraceSpec {
    pub(crate) fn covers(&self, queue: &QueueConfig) -> bool {
        queue.vhost == self.vhost && queue.kind != QueueKind::Delay && !queue.exclusive && self.wants(&queue.name)
    }
}
