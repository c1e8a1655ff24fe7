//! Assigning ready messages to consumers. If consumers pulled instead, the first to wake would take everything.

use std::mem;

use super::consumer::State;
use super::keys::Claim;
use super::loading::Need;
use super::{Context, Entry, Level, MAIN, Queue, ReaderId, Seq, Slot};
use crate::client::{Delivery, Event, Fetched};
use crate::error::{Error, Result};
use crate::inspect::Happening;
use crate::message::{Message, Reason};

/// The outcome of looking for a message.
pub(super) enum Found<T> {
    Some(T),
    None,
    /// It is being read from the disk, or this hold of the lock has done its share. The queue is served again.
    Later,
}

impl Queue {
    pub(super) fn dispatch(&mut self, reader: ReaderId, cx: &mut Context) {
        if self.is_stream() && reader != MAIN {
            self.skip_what_retention_dropped(reader, cx);
            self.answer_polls(reader, cx);
        }
        while let Some(consumer) = self.next_consumer(reader, cx) {
            match self.next_message(reader, cx) {
                Found::Some((slot, ..)) if !self.may_deliver(reader, slot, cx) => {
                    return self.reserve_in_every_lane(reader, cx);
                }
                Found::Some((slot, entry, message)) => self.hand_over(consumer, slot, &entry, message, cx),
                Found::None => return self.disappoint_fetchers(reader, cx),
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
            let slot = reader.turns.first()?;
            let consumer = &mut cx.consumers.slots[slot];
            if consumer.has_room() {
                return Some(slot);
            }
            consumer.in_turn = false;
            reader.turns.drop_first();
        }
    }

    #[inline]
    fn next_message(&mut self, reader: ReaderId, cx: &mut Context) -> Found<(Slot, Entry, Message)> {
        let normal_is_owed = self.reader(reader).high_streak >= 2;
        for level in normal_is_owed.then_some(0).into_iter().chain(self.levels()) {
            match self.next_in_lane(reader, level, cx) {
                Found::None => {}
                found => return found,
            }
        }
        Found::None
    }

    #[inline]
    pub(super) fn next_in_lane(
        &mut self,
        reader: ReaderId,
        level: Level,
        cx: &mut Context,
    ) -> Found<(Slot, Entry, Message)> {
        loop {
            let Some(seq) = self.next_seq(reader, level) else { return Found::None };
            if !cx.spend_work() {
                return Found::Later;
            }
            let mut is_rejected = false;
            if self.reader(reader).filter.is_some() {
                if seq >= self.track(reader, level).screened {
                    self.load_verdicts(reader, seq, cx);
                    return Found::Later;
                }
                // While a message group is busy, a rejected entry may belong to it, and is then not reached yet.
                if self.reader(reader).keys.is_idle() && self.skip_rejected(reader, seq, cx) {
                    continue;
                }
                is_rejected = self.track(reader, level).rejected.contains(seq);
            }
            let Some(entry) = self.entry(level, seq, cx) else {
                self.load_upcoming(reader, level, seq, Need::Bodies, cx);
                return Found::Later;
            };
            let slot = entry.slot(level, seq);
            if self.pass_deferred(reader, slot) {
                continue;
            }
            if entry.deadline() < cx.now {
                self.track_mut(reader, level).take(slot);
                self.discard(reader, slot, Reason::Expired, cx);
                continue;
            }
            if slot.key != 0 && self.heeds_keys(reader) {
                match self.reader_mut(reader).keys.claim(slot) {
                    Claim::Granted => {}
                    Claim::Queued => {
                        self.track_mut(reader, level).hold_back(seq);
                        continue;
                    }
                    Claim::NoRoomToWait => return Found::None,
                }
            }
            if is_rejected {
                let track = self.track_mut(reader, level);
                track.rejected.remove(seq);
                track.take(slot);
                self.finish(reader, slot, cx);
                continue;
            }
            if self.topic.is_some() && self.is_exhausted(reader, slot) {
                self.track_mut(reader, level).take(slot);
                self.discard(reader, slot, Reason::DeliveryLimit, cx);
                continue;
            }
            return match self.message(slot, &entry, cx) {
                Some(message) => Found::Some((slot, entry, message)),
                None => {
                    self.load_upcoming(reader, level, seq, Need::Bodies, cx);
                    Found::Later
                }
            };
        }
    }

    /// The next entry to deliver, or a deferred one for [`Self::pass_deferred`].
    #[inline]
    pub(super) fn next_seq(&mut self, reader: ReaderId, level: Level) -> Option<Seq> {
        let end = self.visible_end(reader, level);
        let keyed = self.settings.order_key.is_some() && self.heeds_keys(reader);
        let track = self.track_mut(reader, level);
        track.returned.min().or_else(|| Some(track.advance(keyed)).filter(|&seq| seq < end))
    }

    /// A stream's other readers get its messages as they lie.
    #[inline]
    fn heeds_keys(&self, reader: ReaderId) -> bool {
        !self.is_stream() || self.reader(reader).managed.is_some()
    }

    /// After a restart the cursor meets entries that are backing off. Each still holds its order key.
    #[inline]
    pub(super) fn pass_deferred(&mut self, reader: ReaderId, slot: Slot) -> bool {
        let deferred = self.track(reader, slot.level).progress.deferred.contains(slot.seq);
        if deferred {
            self.track_mut(reader, slot.level).cursor = slot.seq + 1;
            if slot.key != 0 && self.heeds_keys(reader) {
                self.reader_mut(reader).keys.claim(slot);
            }
        }
        deferred
    }

    /// An offset that a reader has seen must never name another message, so streams show only what is synced.
    #[inline]
    pub(super) fn visible_end(&self, reader: ReaderId, level: Level) -> Seq {
        if reader == MAIN { self.lane(level).end() } else { self.lane(level).synced_end }
    }

    #[inline]
    fn hand_over(&mut self, to: usize, slot: Slot, entry: &Entry, message: Message, cx: &mut Context) {
        let consumer = &mut cx.consumers.slots[to];
        let (reader, auto_ack) = (consumer.reader, consumer.demand.auto_ack);
        if consumer.demand.shared_credit.as_ref().is_some_and(|credit| !credit.acquire(consumer.id)) {
            consumer.in_turn = false;
            return self.reader_mut(reader).turns.drop_first();
        }
        let track = self.track_mut(reader, slot.level);
        let delivery = Delivery {
            lease: consumer.lease(slot, entry.deadline(), cx.now),
            message,
            redelivered: track.take(slot) || track.progress.polled.get(slot.seq) > 0,
            sequence: slot.seq,
            deadline: entry.deadline.and_then(|_| entry.with_dates(&cx.clock).deadline),
            attempts: track.progress.attempts.get(slot.seq),
            queue_kind: self.settings.kind,
            exit: None,
        };
        let redelivered = delivery.redelivered;
        self.counters.redelivered += u64::from(redelivered);
        if self.settings.shares_between_priorities() {
            let streak = &mut self.reader_mut(reader).high_streak;
            *streak = if slot.level == 0 { 0 } else { streak.saturating_add(1) };
        }
        if reader == MAIN {
            cx.read_ahead.forget((self.key.id, slot.level, slot.seq));
        }

        self.trace(slot, cx, |_, cx| Happening::Delivered {
            consumer: cx.consumers.slots[to].demand.name.clone(),
            redelivered,
        });
        let consumer = &cx.consumers.slots[to];
        if matches!(consumer.state, State::Subscribed) {
            cx.wakers.extend(consumer.demand.mailbox.push(Event::Delivery(delivery)));
            self.reader_mut(reader).turns.rotate();
            *(if auto_ack { &mut self.counters.delivered_auto_ack } else { &mut self.counters.delivered }) += 1;
        } else {
            *(if auto_ack { &mut self.counters.fetched_auto_ack } else { &mut self.counters.fetched }) += 1;
            let fetched = Fetched { delivery, remaining: self.ready().0 };
            self.answer_fetcher(reader, Ok(Some(fetched)), cx);
        }
        if auto_ack {
            self.trace(slot, cx, |_, _| Happening::Acked { automatically: true });
            self.finish(reader, slot, cx);
        }
    }

    fn disappoint_fetchers(&mut self, reader: ReaderId, cx: &mut Context) {
        while !self.reader(reader).fetchers.is_empty() {
            self.counters.fetched_empty += 1;
            self.answer_fetcher(reader, Ok(None), cx);
        }
    }

    /// A queue that cannot read its next message is not empty.
    fn fail_fetchers(&mut self, reader: ReaderId, cx: &mut Context) {
        while !self.reader(reader).fetchers.is_empty() {
            let problem = self.fault.as_ref().map_or("", |fault| &fault.problem);
            let error = Error::Unavailable(format!("{} cannot read its next message: {problem}", self.resource()));
            self.answer_fetcher(reader, Err(error), cx);
        }
    }

    fn answer_fetcher(&mut self, reader: ReaderId, answer: Result<Option<Fetched>>, cx: &mut Context) {
        let Some(fetcher) = self.reader_mut(reader).fetchers.pop_front() else { return };
        if let State::Fetching(reply) = mem::replace(&mut cx.consumers.slots[fetcher].state, State::Draining) {
            // If nobody listens any more, the message returns when the client goes.
            let _ = reply.send(answer);
        }
        self.detach_if_done(fetcher, cx);
    }
}
