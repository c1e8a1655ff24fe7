//! Long polls. What a poll takes is held by no consumer: it is hidden for a time, and that is logged.

use std::collections::VecDeque;
use std::mem;

use futures_channel::oneshot;
use serde::{Deserialize, Serialize};

use super::TopicCommand;
use crate::shard::consumer::dispatch;
use crate::shard::consumer::dispatch::Found;
use crate::shard::context::Context;
use crate::shard::log::entry::{Entry, ReaderId};
use crate::shard::queue::Queue;
use crate::shard::topic;
use crate::types::ids::MessageRef;
use crate::types::inspect::TraceEvent;
use crate::types::message::Message;
use crate::types::time::{Millis, Timestamp};
use crate::types::topic::Receipt;

/// One answer holds no more than this, unless it is one message.
const MAX_BYTES: usize = 1 << 20;

/// What one poll asks for.
pub(crate) struct PollRequest {
    pub most: usize,
    pub hide_for: Millis,
    /// Whether it waits if there is nothing.
    pub waits: bool,
    /// Whether a timeout counts as a failure only once the messages are confirmed to have reached the caller.
    pub is_provisional: bool,
    /// The hash of a producer's name.
    pub caller: u32,
    pub reply: oneshot::Sender<Vec<PolledMessage>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PolledMessage {
    pub receipt: Receipt,
    pub arrival: Timestamp,
    pub message: Message,
}

pub(super) struct Waiter {
    pub request: PollRequest,
    taken: Vec<PolledMessage>,
    bytes: usize,
}

impl Waiter {
    pub(super) fn has_any(&self) -> bool {
        !self.taken.is_empty()
    }

    /// If the caller has just gone, its messages come back when their time is up.
    pub(super) fn answer(self) {
        let _ = self.request.reply.send(self.taken);
    }
}

/// The longest waiting first.
#[derive(Default)]
pub(super) struct Polls {
    pub waiting: VecDeque<Waiter>,
    has_non_waiting: bool,
}

impl Polls {
    pub(super) fn push(&mut self, request: PollRequest) {
        if self.waiting.len() == self.waiting.capacity() {
            self.drop_closed();
            self.waiting.reserve(self.waiting.len());
        }
        self.has_non_waiting |= !request.waits;
        self.waiting.push_back(Waiter { request, taken: Vec::new(), bytes: 0 });
    }

    pub(super) fn drop_closed(&mut self) {
        self.waiting.retain(|waiter| !waiter.request.reply.is_canceled());
    }

    pub(super) fn open(&self) -> usize {
        self.waiting.iter().filter(|waiter| !waiter.request.reply.is_canceled()).count()
    }

    pub(super) fn answer_where(&mut self, is_done: impl Fn(&Waiter) -> bool) {
        for waiter in mem::take(&mut self.waiting) {
            if is_done(&waiter) { waiter.answer() } else { self.waiting.push_back(waiter) }
        }
    }
}

pub(crate) fn answer_polls(queue: &mut Queue, reader: ReaderId, cx: &mut Context) {
    let Some(group) = &mut queue.readers[reader].group else { return };
    let mut polls = mem::take(&mut group.polls);
    while let Some(waiter) = polls.waiting.front_mut() {
        let wants_more = !waiter.request.reply.is_canceled()
            && match if queue.is_paused(reader) { Found::None } else { dispatch::next_in_lane(queue, reader, 0, cx) } {
                Found::Some(found) => add_to_poll(queue, reader, waiter, found, cx),
                _ if waiter.has_any() => false,
                Found::None if mem::take(&mut polls.has_non_waiting) => {
                    polls.answer_where(|waiter| !waiter.request.waits);
                    break;
                }
                Found::None | Found::Later => break,
            };
        if !wants_more && let Some(waiter) = polls.waiting.pop_front() {
            waiter.answer();
        }
    }
    if let Some(group) = &mut queue.readers[reader].group {
        group.polls = polls;
    }
}

/// Gives the waiter a ready message if it fits, and returns whether there is room for more.
pub(super) fn add_to_poll(
    queue: &mut Queue,
    reader: ReaderId,
    waiter: &mut Waiter,
    (message_ref, entry, message): (MessageRef, Entry, Message),
    cx: &mut Context,
) -> bool {
    waiter.bytes += message.size();
    if waiter.bytes > MAX_BYTES && waiter.has_any() {
        return false;
    }
    if !waiter.request.is_provisional {
        queue.delivery_state_mut(reader, message_ref.lane_id).leased.insert(message_ref.seq);
    }
    let receipt = lease(queue, reader, message_ref, waiter.request.hide_for, cx);
    waiter.taken.push(PolledMessage { receipt, arrival: cx.clock.date_of(entry.arrival), message });
    waiter.taken.len() < waiter.request.most
}

/// Hides a ready entry for a time, and counts it as delivered.
pub(crate) fn lease(
    queue: &mut Queue,
    reader: ReaderId,
    message_ref: MessageRef,
    time: Millis,
    cx: &mut Context,
) -> Receipt {
    let delivery_state = queue.delivery_state_mut(reader, message_ref.lane_id);
    delivery_state.take(message_ref);
    delivery_state.take_back(message_ref);
    let due = cx.clock.now().saturating_add(time);
    topic::log_and_apply(queue, TopicCommand::Lease { reader, message_ref, due }, cx);
    let acks = &queue.delivery_state(reader, message_ref.lane_id).acks;
    let counts = (acks.attempts.get(message_ref.seq) + 1, acks.polled.get(message_ref.seq));
    let receipt = Receipt::new(queue.key.id, acks.epoch, message_ref.seq, counts, message_ref.key);
    if message_ref.lane_id == 0 {
        queue.counters.fetched += 1;
        queue.trace(reader, message_ref, cx, |_, _| TraceEvent::Delivered {
            consumer: "long poll".into(),
            redelivered: receipt.attempt > 1,
        });
        queue.counters.redelivered += u64::from(receipt.attempt > 1);
    }
    receipt
}
