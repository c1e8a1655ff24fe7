//! Long polls. What a poll takes is held by no consumer: it is hidden for a time, and that is logged.

use std::collections::VecDeque;
use std::mem;

use futures_channel::oneshot;
use serde::{Deserialize, Serialize};

use super::TopicCommand;
use crate::shard::consumer::dispatch::Found;
use crate::shard::context::Context;
use crate::shard::log::entry::{Entry, ReaderId};
use crate::shard::queue::Queue;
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
    pub is_patient: bool,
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
    pub wanted: PollRequest,
    taken: Vec<PolledMessage>,
    bytes: usize,
}

impl Waiter {
    pub(super) fn has_any(&self) -> bool {
        !self.taken.is_empty()
    }

    /// If the caller has just gone, its messages come back when their time is up.
    pub(super) fn answer(self) {
        let _ = self.wanted.reply.send(self.taken);
    }
}

/// The longest waiting first.
#[derive(Default)]
pub(super) struct Polls {
    pub line: VecDeque<Waiter>,
    has_impatient: bool,
}

impl Polls {
    pub(super) fn push(&mut self, wanted: PollRequest) {
        if self.line.len() == self.line.capacity() {
            self.drop_closed();
            self.line.reserve(self.line.len());
        }
        self.has_impatient |= !wanted.is_patient;
        self.line.push_back(Waiter { wanted, taken: Vec::new(), bytes: 0 });
    }

    pub(super) fn drop_closed(&mut self) {
        self.line.retain(|waiter| !waiter.wanted.reply.is_canceled());
    }

    pub(super) fn open(&self) -> usize {
        self.line.iter().filter(|waiter| !waiter.wanted.reply.is_canceled()).count()
    }

    pub(super) fn answer_where(&mut self, is_done: impl Fn(&Waiter) -> bool) {
        for waiter in mem::take(&mut self.line) {
            if is_done(&waiter) { waiter.answer() } else { self.line.push_back(waiter) }
        }
    }
}

impl Queue {
    pub(in crate::shard) fn answer_polls(&mut self, reader: ReaderId, cx: &mut Context) {
        let Some(group) = &mut self.reader_mut(reader).group else { return };
        let mut polls = mem::take(&mut group.polls);
        while let Some(waiter) = polls.line.front_mut() {
            let wants_more = !waiter.wanted.reply.is_canceled()
                && match self.next_in_lane(reader, 0, cx) {
                    Found::Some(found) => self.add_to_poll(reader, waiter, found, cx),
                    _ if waiter.has_any() => false,
                    Found::None if mem::take(&mut polls.has_impatient) => {
                        polls.answer_where(|waiter| !waiter.wanted.is_patient);
                        break;
                    }
                    Found::None | Found::Later => break,
                };
            if !wants_more {
                polls.line.pop_front().into_iter().for_each(Waiter::answer);
            }
        }
        if let Some(group) = &mut self.reader_mut(reader).group {
            group.polls = polls;
        }
    }

    /// Gives the waiter a ready message if it fits, and returns whether there is room for more.
    pub(super) fn add_to_poll(
        &mut self,
        reader: ReaderId,
        waiter: &mut Waiter,
        (slot, entry, message): (MessageRef, Entry, Message),
        cx: &mut Context,
    ) -> bool {
        waiter.bytes += message.size();
        if waiter.bytes > MAX_BYTES && waiter.has_any() {
            return false;
        }
        let delivery_state = self.delivery_state_mut(reader, slot.lane_id);
        delivery_state.take(slot);
        delivery_state.take_back(slot);
        delivery_state.leased.insert(slot.seq);
        self.log_topic_command(
            TopicCommand::Lease { reader, slot, due: cx.now.saturating_add(waiter.wanted.hide_for) },
            cx,
        );
        let acks = &self.delivery_state(reader, slot.lane_id).acks;
        let counts = (acks.attempts.get(slot.seq) + 1, acks.polled.get(slot.seq));
        let receipt = Receipt::new(self.key.id, acks.epoch, slot.seq, counts, slot.key);
        if slot.lane_id == 0 {
            self.counters.fetched += 1;
            self.trace(slot, cx, |_, _| TraceEvent::Delivered {
                consumer: "long poll".into(),
                redelivered: receipt.attempt > 1,
            });
            self.counters.redelivered += u64::from(receipt.attempt > 1);
        }
        waiter.taken.push(PolledMessage { receipt, arrival: cx.clock.date_of(entry.arrival), message });
        waiter.taken.len() < waiter.wanted.most
    }
}
