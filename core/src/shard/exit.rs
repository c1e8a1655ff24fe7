//! Handing dead letters and due messages to the forwarder, which is a consumer like any other.

use super::consumer::{Demand, State};
use super::{Context, MAIN, Queue};
use crate::client::{Delivery, Event};
use crate::time::NEVER;

/// How many of one queue's messages the forwarder may hold.
const PREFETCH: u32 = 4096;

/// The client id of all forwarders. Real clients start above it.
pub(crate) const FORWARDER: u64 = 0;

impl Queue {
    pub(super) fn feed_forwarder(&mut self, cx: &mut Context) {
        while let Some(&(slot, reason)) = self.exit.line.front() {
            if !cx.spend_work() {
                return;
            }
            if !self.settings.forwards() {
                // A policy has taken the dead-letter exchange away.
                self.exit.line.pop_front();
                self.finish(MAIN, slot, cx);
                continue;
            }
            let forwarder = self.forwarder(cx);
            if !cx.consumers.slots[forwarder].has_room() {
                return;
            }
            let Some(message) = self.entry(slot.level, slot.seq, cx).and_then(|entry| self.message(slot, &entry, cx))
            else {
                return self.load_exit_line(cx);
            };
            self.exit.line.pop_front();
            cx.read_ahead.forget((self.key.id, slot.level, slot.seq));
            let consumer = &mut cx.consumers.slots[forwarder];
            let delivery = Delivery {
                lease: consumer.lease(slot, NEVER, cx.now),
                message,
                redelivered: false,
                sequence: slot.seq,
                deadline: None,
                attempts: 0,
                queue_kind: self.settings.kind,
                exit: Some(Box::new((reason, self.settings.clone()))),
            };
            cx.wakers.extend(consumer.demand.mailbox.push(Event::Delivery(delivery)));
        }
        if self.exit.line.capacity() > PREFETCH as usize {
            self.exit.line.shrink_to_fit();
        }
    }

    fn forwarder(&mut self, cx: &mut Context) -> usize {
        *self.exit.forwarder.get_or_insert_with(|| {
            let demand = Demand {
                client: FORWARDER,
                mailbox: cx.forwarder.clone(),
                name: "".into(),
                prefetch: PREFETCH,
                auto_ack: false,
                exclusive: false,
                priority: 0,
                timeout: None,
                shared_credit: None,
            };
            let slot = cx.consumers.add(self.key, MAIN, demand, State::Forwarding).slot();
            self.attached.insert(slot);
            slot
        })
    }
}
