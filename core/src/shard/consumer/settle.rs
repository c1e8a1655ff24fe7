//! What happens when a consumer is done with a message, or goes away holding it.

use super::{ConsumerState, InFlight};
use crate::shard::Shard;
use crate::shard::context::Context;
use crate::shard::inspect::incidents::Cause;
use crate::shard::log::command::Command;
use crate::shard::log::entry::{MAIN, ReaderId};
use crate::shard::queue::Queue;
use crate::shard::reader::ReaderRole;
use crate::types::delivery::{Lease, Outcome};
use crate::types::ids::Seq;
use crate::types::inspect::TraceEvent;
use crate::types::message::Reason;
use crate::types::queue_config::QueueKind;

impl Shard {
    #[inline]
    pub(crate) fn settle(&mut self, lease: Lease, outcome: Outcome) {
        let cx = &mut self.cx;
        let Some(consumer) = cx.consumers.get_mut(lease.consumer) else { return };
        let Some(queue) = self.queues.get_mut(consumer.queue) else { return };
        let Some(in_flight) = consumer.in_flight.remove(lease.number) else { return };
        if let Some(credit) = &consumer.config.shared_credit {
            credit.release(1);
        }
        let reader = consumer.reader;
        let wants_more = matches!(consumer.state, ConsumerState::Subscribed);
        let is_in_round_robin = consumer.is_in_round_robin;
        let is_forwarder = matches!(consumer.state, ConsumerState::Forwarding);
        let holds_nothing = consumer.in_flight.is_empty();
        let outcome =
            if outcome == Outcome::Requeue && !consumer.config.counts_attempts { Outcome::Release } else { outcome };

        match outcome {
            // The forwarder rejects what no queue took.
            Outcome::Ack | Outcome::Reject if is_forwarder => {
                let arrived = outcome == Outcome::Ack;
                // A topic's main reader forwards only delayed messages that are due.
                if reader != MAIN || !queue.is_stream() {
                    *(if arrived { &mut queue.counters.dead_lettered } else { &mut queue.counters.dropped }) += 1;
                    queue.trace(in_flight.slot, cx, |_, _| TraceEvent::DeadLettered { arrived });
                }
                if !arrived {
                    queue.report(reader, Cause::NotForwarded, 1, cx);
                }
                queue.dead_letters.last_moved = cx.now;
                queue.settle_entry(reader, in_flight.slot, cx);
            }
            Outcome::Ack => {
                queue.counters.acked += 1;
                queue.trace(in_flight.slot, cx, |_, _| TraceEvent::Acked { automatically: false });
                queue.settle_entry(reader, in_flight.slot, cx);
            }
            Outcome::Reject => queue.discard(reader, in_flight.slot, Reason::Rejected, cx),
            // As in RabbitMQ: a lone reader of a stream cannot put a message back.
            Outcome::Requeue | Outcome::Release if queue.reader(reader).role == ReaderRole::Private => {
                queue.settle_entry(reader, in_flight.slot, cx)
            }
            Outcome::Requeue => queue.requeue(reader, in_flight, true, cx),
            Outcome::Release => queue.release(reader, in_flight, cx),
        }
        if holds_nothing {
            queue.finish_handover(lease.consumer.slot(), cx);
        }
        if !wants_more {
            queue.detach_if_done(lease.consumer.slot(), cx);
        } else if !is_in_round_robin {
            queue.mark_ready(lease.consumer.slot(), cx);
        }
        queue.mark_dirty(cx);
    }
}

impl Queue {
    /// Makes a message ready again, with all the attempts that it had.
    fn release(&mut self, reader: ReaderId, InFlight { slot, deadline, .. }: InFlight, cx: &mut Context) {
        if deadline <= cx.now {
            return self.discard(reader, slot, Reason::Expired, cx);
        }
        self.trace(slot, cx, |_, _| TraceEvent::Requeued { asked: false });
        let delivery_state = self.delivery_state_mut(reader, slot.lane_id);
        delivery_state.take_back(slot);
        delivery_state.make_ready(slot.seq);
    }

    /// Only a requeue that the consumer `asked` for backs off: a consumer that restarts has not failed at all it held.
    fn requeue(&mut self, reader: ReaderId, in_flight: InFlight, asked: bool, cx: &mut Context) {
        let InFlight { slot, deadline, .. } = in_flight;
        if self.reader(reader).group.is_some() {
            return self.fail(reader, slot, asked, cx);
        }
        let delivery_state = self.delivery_state(reader, slot.lane_id);
        if deadline <= cx.now {
            return self.discard(reader, slot, Reason::Expired, cx);
        }
        let failures = delivery_state.acks.attempts.get(slot.seq);
        let settings = &self.settings;
        let delays = settings.retry_delays.as_ref().filter(|_| asked);
        let delay = delays.and_then(|delays| delays.get(failures as usize));
        let limit = settings.delivery_limit;
        if limit.is_some_and(|limit| u64::from(failures) >= limit) || (delays.is_some() && delay.is_none()) {
            return self.discard(reader, slot, Reason::DeliveryLimit, cx);
        }

        // A back-off ends early at the deadline, so that the message is found and expires on time.
        let due = delay.filter(|&&delay| delay > 0).map(|&delay| cx.now.saturating_add(delay).min(deadline));
        if limit.is_some() || delay.is_some() || settings.kind == QueueKind::Quorum {
            self.log_and_apply_for(reader, Command::Fail { reader, slot, due }, cx);
        }
        self.trace(slot, cx, |_, cx| match due {
            Some(due) => TraceEvent::Retrying { delay: due - cx.now },
            None => TraceEvent::Requeued { asked },
        });
        let delivery_state = self.delivery_state_mut(reader, slot.lane_id);
        delivery_state.take_back(slot);
        if due.is_none() {
            delivery_state.make_ready(slot.seq);
        }
    }

    /// Returns what abandoned consumers held, a slice at a time. Nothing is dispatched until this returns true, so
    /// that the messages regain their places.
    pub(crate) fn return_in_flight(&mut self, cx: &mut Context) -> bool {
        while let Some(&slot) = self.returning.last() {
            let reader = cx.consumers.slots[slot].reader;
            if self.reader(reader).role != ReaderRole::Private {
                while !cx.consumers.slots[slot].in_flight.is_empty() {
                    if !cx.spend_work() {
                        return false;
                    }
                    let consumer = &mut cx.consumers.slots[slot];
                    match consumer.in_flight.pop_through(u64::MAX) {
                        Some((_, in_flight)) if consumer.config.counts_attempts => {
                            self.requeue(reader, in_flight, false, cx)
                        }
                        Some((_, in_flight)) => self.release(reader, in_flight, cx),
                        None => {}
                    }
                }
            }
            self.returning.pop();
            self.detach(slot, cx);
        }
        true
    }

    /// Settles all that is not out, and returns how many messages that was.
    pub(crate) fn purge(&mut self, cx: &mut Context) -> u64 {
        let mut kept = vec![Vec::new(); self.lanes.len()];
        let in_flight = self.attached.iter().flat_map(|&slot| cx.consumers.slots[slot].in_flight.iter());
        for slot in
            in_flight.map(|(_, in_flight)| in_flight.slot).chain(self.dead_letters.line.iter().map(|&(slot, _)| slot))
        {
            kept[usize::from(slot.lane_id)].push(slot);
        }
        let mut purged = 0;
        for (lane_id, kept) in self.lane_ids().zip(kept.into_iter().rev()) {
            let count = self.delivery_state(MAIN, lane_id).acks.unsettled(self.lane(lane_id).end()) - kept.len() as u64;
            if count > 0 {
                purged += count;
                self.log_and_apply(Command::Purge { lane_id, kept }, cx);
                let delivery_state = self.delivery_state_mut(MAIN, lane_id);
                (delivery_state.returned, delivery_state.waiting) = Default::default();
                self.forget_damaged(MAIN, lane_id, Seq::MAX);
            }
        }
        let main = &mut self.readers[MAIN as usize];
        main.keys.retain_owners(|lane_id, seq| !main.delivery_states[usize::from(lane_id)].acks.is_settled(seq));
        if self.is_traced {
            self.note(None, TraceEvent::Purged { messages: purged }, None, cx);
        }
        self.fault = None;
        self.mark_dirty(cx);
        purged
    }
}
