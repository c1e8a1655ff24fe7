//! Handing dead letters and due messages to the forwarder, which is a consumer like any other.

use super::{DeadLetterBuffer, Queue};
use crate::shard::consumer::{ConsumerConfig, ConsumerState};
use crate::shard::context::Context;
use crate::shard::inspect::incidents::Cause;
use crate::shard::log::entry::{MAIN, ReaderId};
use crate::shard::log::loading;
use crate::shard::queue::remove;
use crate::shard::topic::HALF;
use crate::shard::topic::groups;
use crate::shard::views::ConsumerView;
use crate::types::credit::Credit;
use crate::types::delivery::{Delivery, Event, Forwarding, Lease};
use crate::types::ids::{FORWARDER, MessageRef};
use crate::types::inspect::TraceEvent;
use crate::types::message::Reason;
use crate::types::time::NEVER;

/// How many of one queue's messages the forwarder may hold.
const PREFETCH: u32 = 4096;

/// How many it may hold while it has very many that cannot arrive.
const PREFETCH_WHEN_FULL: usize = 16;

impl Queue {
    /// The buffer for a reader's dead letters. Each group of a topic has its own.
    #[inline]
    pub(crate) fn dead_letters_of(&mut self, reader: ReaderId) -> &mut DeadLetterBuffer {
        self.readers[reader].group.as_mut().map_or(&mut self.dead_letters, |group| &mut group.dead_letters)
    }
}

impl ConsumerView<'_> {
    /// Has dead letters delivered to the forwarder again, in this order and before any others. It keeps no bodies of
    /// those that cannot arrive, and asks for them when it tries again.
    pub(crate) fn reload_dead_letters(&mut self, letters: &[(Lease, Reason)]) {
        let cx = &mut self.shard.cx;
        for &(lease, reason) in letters.iter().rev() {
            let Some(consumer) = cx.consumers.get_mut(lease.consumer) else { continue };
            let Some(queue) = self.shard.queues.get_mut(consumer.queue) else { continue };
            let Some(in_flight) = consumer.in_flight.remove(lease.number) else { continue };
            let reader = consumer.reader;
            let buffer = queue.dead_letters_of(reader);
            buffer.waiting.push_front((in_flight.message_ref, reason));
            buffer.reloads += 1;
            queue.mark_reader_dirty(reader, cx);
        }
    }

    pub(crate) fn set_forwarder_full(&mut self, is_full: bool) {
        self.shard.cx.memory.is_forwarder_full = is_full;
    }
}

pub(crate) fn feed_forwarder(queue: &mut Queue, reader: ReaderId, cx: &mut Context) {
    let mut sources = [None, None];
    while let Some(&(message_ref, reason)) = queue.dead_letters_of(reader).waiting.front() {
        if !cx.run_queue.spend_work() {
            return;
        }
        // A policy may have taken the dead-letter exchange away, or retention the message.
        let is_void = if queue.is_stream() {
            queue.delivery_state(MAIN, message_ref.lane_id).acks.is_settled(message_ref.seq)
        } else {
            !queue.config.forwards()
        };
        if is_void {
            queue.dead_letters_of(reader).waiting.pop_front();
            remove::settle(queue, reader, message_ref, cx);
            continue;
        }
        let forwarder = forwarder_slot(queue, reader, cx);
        let consumer = &cx.consumers.slots[forwarder];
        let is_reload = queue.dead_letters_of(reader).reloads > 0;
        if (cx.memory.is_forwarder_full && !is_reload && consumer.in_flight.len() >= PREFETCH_WHEN_FULL)
            || !consumer.has_room()
        {
            return;
        }
        let Some(message) = queue
            .entry(message_ref.lane_id, message_ref.seq, cx)
            .and_then(|entry| queue.message(message_ref, &entry, cx))
        else {
            return loading::load_dead_letters(queue, reader, cx);
        };
        let buffer = queue.dead_letters_of(reader);
        buffer.waiting.pop_front();
        buffer.reloads = buffer.reloads.saturating_sub(1);
        buffer.window.count_use();
        cx.read_ahead.forget((queue.key.id, message_ref.lane_id, message_ref.seq));
        let consumer = &mut cx.consumers.slots[forwarder];
        let source = sources[usize::from(message_ref.lane_id == HALF)]
            .get_or_insert_with(|| groups::dead_letter_config(queue, reader, message_ref.lane_id));
        let delivery = Delivery {
            lease: consumer.lease(message_ref, NEVER, cx.clock.now()),
            message,
            redelivered: false,
            sequence: message_ref.seq,
            date: None,
            amendments: queue.readers[reader]
                .delivery_states
                .get(message_ref.lane_id)
                .and_then(|it| it.acks.amendments.get(message_ref.seq)),
            attempts: 0,
            queue_kind: queue.config.kind,
            forwarding: Some(Box::new(Forwarding { reason, source: source.clone(), reader, message_ref })),
        };
        cx.wakers.extend(consumer.config.mailbox.push(Event::Delivery(delivery)));
    }
    if queue.dead_letters_of(reader).waiting.capacity() > PREFETCH as usize {
        queue.dead_letters_of(reader).waiting.shrink_to_fit();
    }
}

fn forwarder_slot(queue: &mut Queue, reader: ReaderId, cx: &mut Context) -> usize {
    if let Some(slot) = queue.dead_letters_of(reader).forwarder {
        return slot;
    }
    let config = ConsumerConfig {
        client: FORWARDER,
        alias: None,
        mailbox: cx.consumers.forwarder_mailbox(),
        name: "".into(),
        prefetch: PREFETCH,
        credit: Credit::UNLIMITED,
        auto_ack: false,
        settles_on_arrival: false,
        seniority: 0,
        exclusive: false,
        priority: 0,
        timeout: None,
        counts_attempts: false,
        shared_credit: None,
    };
    let slot = cx.consumers.add(queue.key, reader, config, ConsumerState::Forwarding).slot();
    queue.subscribers.attached.insert(slot);
    *queue.dead_letters_of(reader).forwarder.insert(slot)
}

/// Settles a message that the forwarder is done with. It has `arrived` unless no queue took it.
pub(crate) fn finish(queue: &mut Queue, reader: ReaderId, message_ref: MessageRef, arrived: bool, cx: &mut Context) {
    // A topic's main reader forwards only delayed messages that are due.
    if reader != MAIN || !queue.is_stream() {
        queue.counters.dead_lettered += u64::from(arrived);
        queue.counters.dropped += u64::from(!arrived);
        queue.trace(reader, message_ref, cx, |_, _| TraceEvent::DeadLettered { arrived });
    }
    if !arrived {
        queue.report(reader, Cause::NotForwarded, 1, cx);
    }
    queue.dead_letters.last_moved = cx.clock.now();
    remove::settle(queue, reader, message_ref, cx);
}
