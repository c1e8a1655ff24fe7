//! Assigning ready messages to consumers. If consumers pulled instead, the first to wake would take everything.

use std::mem;
use std::num::NonZeroU64;

use super::ConsumerState;
use crate::shard::consumer::subscribe;
use crate::shard::context::Context;
use crate::shard::flow::{indexing, limits, turns};
use crate::shard::log::entry::{Entry, MAIN, ReaderId};
use crate::shard::log::loading;
use crate::shard::log::loading::LoadKind;
use crate::shard::partition::commits;
use crate::shard::queue::Queue;
use crate::shard::queue::remove;
use crate::shard::queue::stream;
use crate::shard::reader::order_keys;
use crate::shard::reader::reservation;
use crate::shard::topic::polls;
use crate::shard::topic::visibility;
use crate::types::delivery::{Delivery, Event, Fetched};
use crate::types::error::{Error, Result};
use crate::types::ids::{LaneId, MessageRef, Seq};
use crate::types::inspect::TraceEvent;
use crate::types::message::{Message, Reason};
use crate::types::time::NEVER;

/// The most that a consumer is given to hold while queues take too much of the memory budget.
const PREFETCH_WHEN_SHORT_OF_MEMORY: usize = 1024;

/// The outcome of looking for a message.
pub(crate) enum Found<T> {
    Some(T),
    None,
    /// It is being read from the disk, or this hold of the lock has done its share. The queue is served again.
    Later,
}

impl Queue {
    /// An offset that a reader has seen must never name another message, so streams show only what is synced.
    #[inline]
    pub(crate) fn visible_end(&self, reader: ReaderId, lane_id: LaneId) -> Seq {
        if reader == MAIN { self.lane(lane_id).end() } else { self.lane(lane_id).synced_end }
    }
}

pub(crate) fn dispatch(queue: &mut Queue, reader: ReaderId, cx: &mut Context) {
    if queue.is_stopped() || !cx.journal.is_serving() {
        return;
    }
    if queue.is_stream() && reader != MAIN {
        stream::skip_what_retention_dropped(queue, reader, cx);
        if commits::is_pulled(queue, reader, cx) {
            return;
        }
        polls::answer_polls(queue, reader, cx);
    } else if queue.is_fair() {
        indexing::catch_up(queue, cx);
    }
    while let Some(consumer) = next_consumer(queue, reader, cx) {
        match next_message(queue, reader, cx) {
            Found::Some((message_ref, ..)) if !reservation::may_deliver(queue, reader, message_ref, cx) => {
                return reservation::reserve_in_every_lane(queue, reader, cx);
            }
            Found::Some((message_ref, entry, message)) => deliver(queue, consumer, message_ref, &entry, message, cx),
            Found::None => return reply_empty(queue, reader, cx),
            Found::Later if queue.fault.is_some() => return fail_fetchers(queue, reader, cx),
            Found::Later => return,
        }
    }
}

#[inline]
fn next_consumer(queue: &mut Queue, reader: ReaderId, cx: &mut Context) -> Option<usize> {
    let reader = &mut queue.readers[reader];
    if let Some(&fetcher) = reader.fetchers.front() {
        return Some(fetcher);
    }
    loop {
        let slot = reader.round_robin.first()?;
        let consumer = &cx.consumers.slots[slot];
        if cx.memory.pressure.has_much_queue_state && consumer.in_flight.len() >= PREFETCH_WHEN_SHORT_OF_MEMORY {
            cx.consumers.paused.insert(consumer.id);
        } else if consumer.has_room() {
            return Some(slot);
        }
        reader.round_robin.leave(slot, &mut cx.consumers);
    }
}

#[inline]
fn next_message(queue: &mut Queue, reader: ReaderId, cx: &mut Context) -> Found<(MessageRef, Entry, Message)> {
    if queue.flow.is_some() && limits::held_by(queue, reader, cx).is_some() {
        return Found::None;
    }
    if queue.lanes.len() == 1 {
        return next_in_lane(queue, reader, 0, cx);
    }
    let normal_is_owed = queue.readers[reader].high_streak >= 2;
    for lane_id in normal_is_owed.then_some(0).into_iter().chain(queue.lane_ids()) {
        match next_in_lane(queue, reader, lane_id, cx) {
            Found::None => {}
            found => return found,
        }
    }
    Found::None
}

#[inline]
pub(crate) fn next_in_lane(
    queue: &mut Queue,
    reader: ReaderId,
    lane_id: LaneId,
    cx: &mut Context,
) -> Found<(MessageRef, Entry, Message)> {
    if queue.is_fair() {
        return turns::next_in_lane(queue, lane_id, cx);
    }
    loop {
        let awaits_keys = !order_keys::find_next_owners(queue, reader, cx);
        let Some(seq) = next_seq(queue, reader, lane_id) else {
            return if awaits_keys { Found::Later } else { Found::None };
        };
        if !cx.run_queue.spend_work() {
            return Found::Later;
        }
        let mut is_rejected = false;
        if queue.readers[reader].filter.is_some() {
            if seq >= queue.delivery_state(reader, lane_id).filtered_below {
                loading::load_filter_results(queue, reader, seq, cx);
                return Found::Later;
            }
            // While a message group is busy, a rejected entry may belong to it, and is then not reached yet.
            if queue.readers[reader].keys.is_idle() && stream::skip_rejected(queue, reader, seq, cx) {
                continue;
            }
            is_rejected = queue.delivery_state(reader, lane_id).rejected.contains(seq);
        }
        let Some(entry) = queue.entry(lane_id, seq, cx) else {
            // The bodies of entries that only join the wait for their keys are not needed.
            let is_passing =
                queue.readers[reader].keys.is_passing() && seq >= queue.delivery_state(reader, lane_id).cursor;
            let need = if is_passing { LoadKind::Entries } else { LoadKind::Bodies };
            loading::load_upcoming(queue, reader, lane_id, seq, need, cx);
            return Found::Later;
        };
        let message_ref = entry.message_ref(lane_id, seq);
        if pass_deferred(queue, reader, message_ref) {
            continue;
        }
        if reader != MAIN && commits::is_committed(queue, reader, seq, &entry) {
            queue.delivery_state_mut(reader, lane_id).take(message_ref);
            remove::settle(queue, reader, message_ref, cx);
            continue;
        }
        if entry.deadline() < cx.clock.now() {
            queue.delivery_state_mut(reader, lane_id).take(message_ref);
            remove::discard(queue, reader, message_ref, Reason::Expired, cx);
            continue;
        }
        if message_ref.key != 0 && orders_by_key(queue, reader) && !queue.readers[reader].keys.claim(message_ref) {
            queue.delivery_state_mut(reader, lane_id).wait_for_key(seq);
            continue;
        }
        if is_rejected {
            let delivery_state = queue.delivery_state_mut(reader, lane_id);
            delivery_state.rejected.remove(seq);
            delivery_state.take(message_ref);
            remove::settle(queue, reader, message_ref, cx);
            continue;
        }
        if queue.topic.is_some() && visibility::is_exhausted(queue, reader, message_ref, cx) {
            queue.delivery_state_mut(reader, lane_id).take(message_ref);
            remove::discard(queue, reader, message_ref, Reason::DeliveryLimit, cx);
            continue;
        }
        return match queue.message(message_ref, &entry, cx) {
            Some(message) => {
                queue.readers[reader].window.count_use();
                Found::Some((message_ref, entry, message))
            }
            None => {
                loading::load_upcoming(queue, reader, lane_id, seq, LoadKind::Bodies, cx);
                Found::Later
            }
        };
    }
}

/// The next entry to deliver, or a deferred one for [`pass_deferred`].
#[inline(always)]
pub(crate) fn next_seq(queue: &mut Queue, reader: ReaderId, lane_id: LaneId) -> Option<Seq> {
    let end = queue.visible_end(reader, lane_id);
    let keyed = queue.config.order_key.is_some() && orders_by_key(queue, reader);
    let delivery_state = queue.delivery_state_mut(reader, lane_id);
    delivery_state.returned.min().or_else(|| Some(delivery_state.advance(keyed)).filter(|&seq| seq < end))
}

/// In a stream, only a topic's consumer groups keep order by key.
#[inline]
fn orders_by_key(queue: &Queue, reader: ReaderId) -> bool {
    !queue.is_stream() || queue.readers[reader].group.is_some()
}

/// After a restart the cursor meets entries that are backing off. Each still holds its order key.
#[inline]
pub(crate) fn pass_deferred(queue: &mut Queue, reader: ReaderId, message_ref: MessageRef) -> bool {
    let deferred = queue.delivery_state(reader, message_ref.lane_id).acks.deferred.contains(message_ref.seq);
    if deferred {
        queue.delivery_state_mut(reader, message_ref.lane_id).cursor = message_ref.seq + 1;
        if message_ref.key != 0 && orders_by_key(queue, reader) {
            queue.readers[reader].keys.claim(message_ref);
        }
    }
    deferred
}

#[inline]
fn deliver(queue: &mut Queue, to: usize, message_ref: MessageRef, entry: &Entry, message: Message, cx: &mut Context) {
    let consumer = &mut cx.consumers.slots[to];
    let reader = consumer.reader;
    let auto_ack = consumer.config.auto_ack;
    let settles_at_once = consumer.config.settles_at_once();
    if consumer.config.shared_credit.as_ref().is_some_and(|credit| !credit.acquire(consumer.id)) {
        return queue.readers[reader].round_robin.leave(to, &mut cx.consumers);
    }
    let date = if queue.is_stream() { NonZeroU64::new(entry.arrival) } else { entry.deadline };
    let delivery_state = queue.delivery_state_mut(reader, message_ref.lane_id);
    let delivery = Delivery {
        lease: consumer.lease(message_ref, entry.deadline(), cx.clock.now()),
        message,
        redelivered: delivery_state.take(message_ref) || delivery_state.acks.polled.get(message_ref.seq) > 0,
        sequence: message_ref.seq,
        date: date.and_then(|time| NonZeroU64::new(cx.clock.date_of(time.get()))),
        amendments: delivery_state.acks.amendments.get(message_ref.seq),
        attempts: delivery_state.acks.attempts.get(message_ref.seq),
        queue_kind: queue.config.kind,
        forwarding: None,
    };
    if consumer.check_at == NEVER
        && !auto_ack
        && let Some(timeout) = consumer.config.timeout_in(&queue.config)
    {
        cx.consumers.check_timeout_at(to, cx.clock.now() + timeout + 1);
    }
    if queue.flow.is_some() {
        limits::count_delivery(queue, message_ref, !settles_at_once, cx);
    }
    let redelivered = delivery.redelivered;
    queue.counters.redelivered += u64::from(redelivered);
    if queue.config.shares_between_priorities() {
        let streak = &mut queue.readers[reader].high_streak;
        *streak = if message_ref.lane_id == 0 { 0 } else { streak.saturating_add(1) };
    }
    if reader == MAIN {
        cx.read_ahead.forget((queue.key.id, message_ref.lane_id, message_ref.seq));
    }

    queue.trace(reader, message_ref, cx, |_, cx| TraceEvent::Delivered {
        consumer: cx.consumers.slots[to].config.name.clone(),
        redelivered,
    });
    let consumer = &cx.consumers.slots[to];
    if matches!(consumer.state, ConsumerState::Subscribed) {
        cx.wakers.extend(consumer.config.mailbox.push(Event::Delivery(delivery)));
        queue.readers[reader].round_robin.rotate(&cx.consumers);
        *(if auto_ack { &mut queue.counters.delivered_auto_ack } else { &mut queue.counters.delivered }) += 1;
    } else {
        *(if auto_ack { &mut queue.counters.fetched_auto_ack } else { &mut queue.counters.fetched }) += 1;
        let fetched = Fetched { delivery, remaining: queue.ready().0 };
        reply_to_fetcher(queue, reader, Ok(Some(fetched)), cx);
    }
    if settles_at_once {
        auto_acknowledge(queue, reader, message_ref, cx);
    }
}

#[inline]
pub(super) fn auto_acknowledge(queue: &mut Queue, reader: ReaderId, message_ref: MessageRef, cx: &mut Context) {
    queue.trace(reader, message_ref, cx, |_, _| TraceEvent::Acked { automatically: true });
    remove::settle(queue, reader, message_ref, cx);
}

fn reply_empty(queue: &mut Queue, reader: ReaderId, cx: &mut Context) {
    while !queue.readers[reader].fetchers.is_empty() {
        queue.counters.fetched_empty += 1;
        reply_to_fetcher(queue, reader, Ok(None), cx);
    }
}

/// A queue that cannot read its next message is not empty.
fn fail_fetchers(queue: &mut Queue, reader: ReaderId, cx: &mut Context) {
    while !queue.readers[reader].fetchers.is_empty() {
        let problem = queue.fault.as_ref().map_or("", |fault| &fault.problem);
        let error = Error::Unavailable(format!("{} cannot read its next message: {problem}", queue.resource()));
        reply_to_fetcher(queue, reader, Err(error), cx);
    }
}

fn reply_to_fetcher(queue: &mut Queue, reader: ReaderId, answer: Result<Option<Fetched>>, cx: &mut Context) {
    let Some(fetcher) = queue.readers[reader].fetchers.pop_front() else { return };
    if let ConsumerState::Fetching(reply) =
        mem::replace(&mut cx.consumers.slots[fetcher].state, ConsumerState::Draining)
    {
        // If nobody listens any more, the message returns when the client goes.
        let _ = reply.send(answer);
    }
    subscribe::detach_if_done(queue, fetcher, cx);
}
