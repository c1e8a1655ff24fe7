//! Assigning ready messages to consumers. If consumers pulled instead, the first to wake would take everything.

use std::mem;

use super::ConsumerState;
use crate::shard::context::Context;
use crate::shard::log::entry::{Entry, MAIN, ReaderId};
use crate::shard::log::loading::LoadKind;
use crate::shard::queue::Queue;
use crate::shard::reader::order_keys::Claim;
use crate::types::delivery::{Delivery, Event, Fetched};
use crate::types::error::{Error, Result};
use crate::types::ids::{LaneId, MessageRef, Seq};
use crate::types::inspect::TraceEvent;
use crate::types::message::{Message, Reason};

/// The outcome of looking for a message.
pub(crate) enum Found<T> {
    Some(T),
    None,
    /// It is being read from the disk, or this hold of the lock has done its share. The queue is served again.
    Later,
}

impl Queue {
    pub(crate) fn dispatch(&mut self, reader: ReaderId, cx: &mut Context) {
        if self.is_stream() && reader != MAIN {
            self.skip_what_retention_dropped(reader, cx);
            self.answer_polls(reader, cx);
        }
        while let Some(consumer) = self.next_consumer(reader, cx) {
            match self.next_message(reader, cx) {
                Found::Some((slot, ..)) if !self.may_deliver(reader, slot, cx) => {
                    return self.reserve_in_every_lane(reader, cx);
                }
                Found::Some((slot, entry, message)) => self.deliver(consumer, slot, &entry, message, cx),
                Found::None => return self.reply_empty(reader, cx),
                Found::Later if self.fault.is_some() => return self.fail_fetchers(reader, cx),
                Found::Later => return,
            }
        }
    }

    #[inline]
    fn next_consumer(&mut self, reader: ReaderId, cx: &mut Context) -> Option<usize> {
        let reader = self.reader_mut(reader);
        if let Some(&fetcher) = reader.fetchers.front() {
            return Some(fetcher);
        }
        loop {
            let slot = reader.round_robin.first()?;
            let consumer = &mut cx.consumers.slots[slot];
            if consumer.has_room() {
                return Some(slot);
            }
            consumer.is_in_round_robin = false;
            reader.round_robin.drop_first();
        }
    }

    #[inline]
    fn next_message(&mut self, reader: ReaderId, cx: &mut Context) -> Found<(MessageRef, Entry, Message)> {
        let normal_is_owed = self.reader(reader).high_streak >= 2;
        for lane_id in normal_is_owed.then_some(0).into_iter().chain(self.lane_ids()) {
            match self.next_in_lane(reader, lane_id, cx) {
                Found::None => {}
                found => return found,
            }
        }
        Found::None
    }

    #[inline]
    pub(crate) fn next_in_lane(
        &mut self,
        reader: ReaderId,
        lane_id: LaneId,
        cx: &mut Context,
    ) -> Found<(MessageRef, Entry, Message)> {
        loop {
            let Some(seq) = self.next_seq(reader, lane_id) else { return Found::None };
            if !cx.spend_work() {
                return Found::Later;
            }
            let mut is_rejected = false;
            if self.reader(reader).filter.is_some() {
                if seq >= self.delivery_state(reader, lane_id).filtered_below {
                    self.load_filter_results(reader, seq, cx);
                    return Found::Later;
                }
                // While a message group is busy, a rejected entry may belong to it, and is then not reached yet.
                if self.reader(reader).keys.is_idle() && self.skip_rejected(reader, seq, cx) {
                    continue;
                }
                is_rejected = self.delivery_state(reader, lane_id).rejected.contains(seq);
            }
            let Some(entry) = self.entry(lane_id, seq, cx) else {
                self.load_upcoming(reader, lane_id, seq, LoadKind::Bodies, cx);
                return Found::Later;
            };
            let slot = entry.message_ref(lane_id, seq);
            if self.pass_deferred(reader, slot) {
                continue;
            }
            if entry.deadline() < cx.now {
                self.delivery_state_mut(reader, lane_id).take(slot);
                self.discard(reader, slot, Reason::Expired, cx);
                continue;
            }
            if slot.key != 0 && self.orders_by_key(reader) {
                match self.reader_mut(reader).keys.claim(slot) {
                    Claim::Granted => {}
                    Claim::Queued => {
                        self.delivery_state_mut(reader, lane_id).wait_for_key(seq);
                        continue;
                    }
                    Claim::NoRoomToWait => return Found::None,
                }
            }
            if is_rejected {
                let delivery_state = self.delivery_state_mut(reader, lane_id);
                delivery_state.rejected.remove(seq);
                delivery_state.take(slot);
                self.settle_entry(reader, slot, cx);
                continue;
            }
            if self.topic.is_some() && self.is_exhausted(reader, slot) {
                self.delivery_state_mut(reader, lane_id).take(slot);
                self.discard(reader, slot, Reason::DeliveryLimit, cx);
                continue;
            }
            return match self.message(slot, &entry, cx) {
                Some(message) => Found::Some((slot, entry, message)),
                None => {
                    self.load_upcoming(reader, lane_id, seq, LoadKind::Bodies, cx);
                    Found::Later
                }
            };
        }
    }

    /// The next entry to deliver, or a deferred one for [`Self::pass_deferred`].
    #[inline]
    pub(crate) fn next_seq(&mut self, reader: ReaderId, lane_id: LaneId) -> Option<Seq> {
        let end = self.visible_end(reader, lane_id);
        let keyed = self.settings.order_key.is_some() && self.orders_by_key(reader);
        let delivery_state = self.delivery_state_mut(reader, lane_id);
        delivery_state.returned.min().or_else(|| Some(delivery_state.advance(keyed)).filter(|&seq| seq < end))
    }

    /// A stream's other readers get its messages as they lie.
    #[inline]
    fn orders_by_key(&self, reader: ReaderId) -> bool {
        !self.is_stream() || self.reader(reader).group.is_some()
    }

    /// After a restart the cursor meets entries that are backing off. Each still holds its order key.
    #[inline]
    pub(crate) fn pass_deferred(&mut self, reader: ReaderId, slot: MessageRef) -> bool {
        let deferred = self.delivery_state(reader, slot.lane_id).acks.deferred.contains(slot.seq);
        if deferred {
            self.delivery_state_mut(reader, slot.lane_id).cursor = slot.seq + 1;
            if slot.key != 0 && self.orders_by_key(reader) {
                self.reader_mut(reader).keys.claim(slot);
            }
        }
        deferred
    }

    /// An offset that a reader has seen must never name another message, so streams show only what is synced.
    #[inline]
    pub(crate) fn visible_end(&self, reader: ReaderId, lane_id: LaneId) -> Seq {
        if reader == MAIN { self.lane(lane_id).end() } else { self.lane(lane_id).synced_end }
    }

    #[inline]
    fn deliver(&mut self, to: usize, slot: MessageRef, entry: &Entry, message: Message, cx: &mut Context) {
        let consumer = &mut cx.consumers.slots[to];
        let (reader, auto_ack) = (consumer.reader, consumer.config.auto_ack);
        if consumer.config.shared_credit.as_ref().is_some_and(|credit| !credit.acquire(consumer.id)) {
            consumer.is_in_round_robin = false;
            return self.reader_mut(reader).round_robin.drop_first();
        }
        let delivery_state = self.delivery_state_mut(reader, slot.lane_id);
        let delivery = Delivery {
            lease: consumer.lease(slot, entry.deadline(), cx.now),
            message,
            redelivered: delivery_state.take(slot) || delivery_state.acks.polled.get(slot.seq) > 0,
            sequence: slot.seq,
            deadline: entry.deadline.and_then(|_| entry.with_dates(&cx.clock).deadline),
            attempts: delivery_state.acks.attempts.get(slot.seq),
            queue_kind: self.settings.kind,
            forwarding: None,
        };
        let redelivered = delivery.redelivered;
        self.counters.redelivered += u64::from(redelivered);
        if self.settings.shares_between_priorities() {
            let streak = &mut self.reader_mut(reader).high_streak;
            *streak = if slot.lane_id == 0 { 0 } else { streak.saturating_add(1) };
        }
        if reader == MAIN {
            cx.read_ahead.forget((self.key.id, slot.lane_id, slot.seq));
        }

        self.trace(slot, cx, |_, cx| TraceEvent::Delivered {
            consumer: cx.consumers.slots[to].config.name.clone(),
            redelivered,
        });
        let consumer = &cx.consumers.slots[to];
        if matches!(consumer.state, ConsumerState::Subscribed) {
            cx.wakers.extend(consumer.config.mailbox.push(Event::Delivery(delivery)));
            self.reader_mut(reader).round_robin.rotate();
            *(if auto_ack { &mut self.counters.delivered_auto_ack } else { &mut self.counters.delivered }) += 1;
        } else {
            *(if auto_ack { &mut self.counters.fetched_auto_ack } else { &mut self.counters.fetched }) += 1;
            let fetched = Fetched { delivery, remaining: self.ready().0 };
            self.reply_to_fetcher(reader, Ok(Some(fetched)), cx);
        }
        if auto_ack {
            self.trace(slot, cx, |_, _| TraceEvent::Acked { automatically: true });
            self.settle_entry(reader, slot, cx);
        }
    }

    fn reply_empty(&mut self, reader: ReaderId, cx: &mut Context) {
        while !self.reader(reader).fetchers.is_empty() {
            self.counters.fetched_empty += 1;
            self.reply_to_fetcher(reader, Ok(None), cx);
        }
    }

    /// A queue that cannot read its next message is not empty.
    fn fail_fetchers(&mut self, reader: ReaderId, cx: &mut Context) {
        while !self.reader(reader).fetchers.is_empty() {
            let problem = self.fault.as_ref().map_or("", |fault| &fault.problem);
            let error = Error::Unavailable(format!("{} cannot read its next message: {problem}", self.resource()));
            self.reply_to_fetcher(reader, Err(error), cx);
        }
    }

    fn reply_to_fetcher(&mut self, reader: ReaderId, answer: Result<Option<Fetched>>, cx: &mut Context) {
        let Some(fetcher) = self.reader_mut(reader).fetchers.pop_front() else { return };
        if let ConsumerState::Fetching(reply) =
            mem::replace(&mut cx.consumers.slots[fetcher].state, ConsumerState::Draining)
        {
            // If nobody listens any more, the message returns when the client goes.
            let _ = reply.send(answer);
        }
        self.detach_if_done(fetcher, cx);
    }
}
