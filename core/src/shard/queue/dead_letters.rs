//! Handing dead letters and due messages to the forwarder, which is a consumer like any other.

use super::{DeadLetterBuffer, Queue};
use crate::shard::consumer::{ConsumerConfig, ConsumerState};
use crate::shard::context::Context;
use crate::shard::log::entry::{MAIN, ReaderId};
use crate::shard::topic::HALF;
use crate::types::delivery::{Delivery, Event};
use crate::types::ids::FORWARDER;
use crate::types::time::NEVER;

/// How many of one queue's messages the forwarder may hold.
const PREFETCH: u32 = 4096;

impl Queue {
    pub(crate) fn feed_forwarder(&mut self, reader: ReaderId, cx: &mut Context) {
        let mut sources = [None, None];
        while let Some(&(slot, reason)) = self.dead_letters_of(reader).line.front() {
            if !cx.spend_work() {
                return;
            }
            // A policy may have taken the dead-letter exchange away, or retention the message.
            let is_void = if self.is_stream() {
                self.delivery_state(MAIN, slot.lane_id).acks.is_settled(slot.seq)
            } else {
                !self.settings.forwards()
            };
            if is_void {
                self.dead_letters_of(reader).line.pop_front();
                self.settle_entry(reader, slot, cx);
                continue;
            }
            let forwarder = self.forwarder(reader, cx);
            if !cx.consumers.slots[forwarder].has_room() {
                return;
            }
            let Some(message) = self.entry(slot.lane_id, slot.seq, cx).and_then(|entry| self.message(slot, &entry, cx))
            else {
                return self.load_dead_letters(reader, cx);
            };
            self.dead_letters_of(reader).line.pop_front();
            cx.read_ahead.forget((self.key.id, slot.lane_id, slot.seq));
            let consumer = &mut cx.consumers.slots[forwarder];
            let source = sources[usize::from(slot.lane_id == HALF)]
                .get_or_insert_with(|| self.dead_letter_config(reader, slot.lane_id));
            let delivery = Delivery {
                lease: consumer.lease(slot, NEVER, cx.now),
                message,
                redelivered: false,
                sequence: slot.seq,
                deadline: None,
                attempts: 0,
                queue_kind: self.settings.kind,
                forwarding: Some(Box::new((reason, source.clone()))),
            };
            cx.wakers.extend(consumer.config.mailbox.push(Event::Delivery(delivery)));
        }
        if self.dead_letters_of(reader).line.capacity() > PREFETCH as usize {
            self.dead_letters_of(reader).line.shrink_to_fit();
        }
    }

    /// A topic's groups have one each.
    #[inline]
    pub(crate) fn dead_letters_of(&mut self, reader: ReaderId) -> &mut DeadLetterBuffer {
        self.readers[reader as usize].group.as_mut().map_or(&mut self.dead_letters, |group| &mut group.dead_letters)
    }

    fn forwarder(&mut self, reader: ReaderId, cx: &mut Context) -> usize {
        if let Some(slot) = self.dead_letters_of(reader).forwarder {
            return slot;
        }
        let config = ConsumerConfig {
            client: FORWARDER,
            alias: None,
            mailbox: cx.forwarder.clone(),
            name: "".into(),
            prefetch: PREFETCH,
            auto_ack: false,
            exclusive: false,
            priority: 0,
            timeout: None,
            counts_attempts: false,
            shared_credit: None,
        };
        let slot = cx.consumers.add(self.key, reader, config, ConsumerState::Forwarding).slot();
        self.attached.insert(slot);
        *self.dead_letters_of(reader).forwarder.insert(slot)
    }
}
