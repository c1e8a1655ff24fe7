//! The short way through a queue, for a message that would be delivered and settled the moment that it arrived.

use super::consumer::State;
use super::{Arrival, Context, MAIN, Overflow, Queue, QueueKind};
use crate::client::{Delivery, Event};
use crate::message::Message;

impl Queue {
    /// The consumer that takes the next message at once and for good, if nothing else is to be done about it. Only in
    /// a scratch shard, where the long way would not log it either.
    #[inline]
    pub(super) fn express_consumer(&self, arrival: &Arrival, cx: &Context) -> Option<usize> {
        let ([lane], [reader]) = (&self.lanes[..], &self.readers[..]) else { return None };
        let settings = &*self.settings;
        let is_plain = settings.kind == QueueKind::Classic
            && (settings.max_priority, settings.message_ttl, arrival.ttl) == (None, None, None)
            && settings.overflow == Overflow::DropHead
            && !(arrival.has_id || self.is_traced || cx.journal.durable);
        if !is_plain || reader.tracks[0].progress.floor != lane.end() || !reader.fetchers.is_empty() {
            return None;
        }
        let slot = reader.turns.first()?;
        let consumer = &cx.consumers.slots[slot];
        let takes_it = consumer.demand.auto_ack && consumer.demand.shared_credit.is_none();
        (takes_it && matches!(consumer.state, State::Subscribed) && consumer.demand.mailbox.has_room()).then_some(slot)
    }

    #[inline]
    pub(super) fn send_express(&mut self, to: usize, message: Message, cx: &mut Context) {
        let seq = self.lanes[0].skip();
        let reader = self.reader_mut(MAIN);
        reader.turns.rotate();
        let track = &mut reader.tracks[0];
        (track.cursor, track.progress.floor) = (seq + 1, seq + 1);
        self.counters.published += 1;
        self.counters.delivered_auto_ack += 1;

        let consumer = &mut cx.consumers.slots[to];
        let delivery = Delivery {
            lease: consumer.next_lease(),
            message,
            redelivered: false,
            sequence: seq,
            deadline: None,
            attempts: 0,
            queue_kind: QueueKind::Classic,
            exit: None,
        };
        if let Some(waker) = consumer.demand.mailbox.push(Event::Delivery(delivery)) {
            cx.wakers.push(waker);
        }
    }
}
