//! What happens when a consumer is done with a message, or goes away holding it.

use super::ConsumerState;
use crate::shard::Shard;
use crate::shard::consumer::{dispatch, subscribe};
use crate::shard::context::Context;
use crate::shard::flow::turns;
use crate::shard::log::command::Command;
use crate::shard::log::entry::ReaderId;
use crate::shard::partition::retries;
use crate::shard::queue::Queue;
use crate::shard::queue::dead_letters;
use crate::shard::queue::remove;
use crate::shard::reader::ReaderRole;
use crate::shard::topic::leases;
use crate::types::delivery::{Lease, Outcome};
use crate::types::ids::MessageRef;
use crate::types::inspect::TraceEvent;
use crate::types::message::{Amendment, Reason};
use crate::types::queue_config::QueueKind;
use crate::types::time::Timestamp;

impl Shard {
    /// Sets headers on a message that a consumer holds. A lone reader of a stream never sees it again.
    pub(crate) fn amend(&mut self, lease: Lease, amendments: Vec<Amendment>) {
        let cx = &mut self.cx;
        let Some(consumer) = cx.consumers.get_mut(lease.consumer) else { return };
        let Some(queue) = self.queues.get_mut(consumer.queue) else { return };
        let Some(in_flight) = consumer.in_flight.get(lease.number) else { return };
        let (reader, MessageRef { lane_id, seq, .. }) = (consumer.reader, in_flight.message_ref);
        if queue.readers[reader].role != ReaderRole::Private {
            queue.log_and_apply(Command::Amend { reader, lane_id, seq, amendments }, cx);
        }
    }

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
        let auto_ack = consumer.config.auto_ack;
        let outcome =
            if outcome == Outcome::Requeue && !consumer.config.counts_attempts { Outcome::Release } else { outcome };

        if is_forwarder && matches!(outcome, Outcome::Ack | Outcome::Reject) {
            // The forwarder rejects what no queue took.
            dead_letters::finish(queue, reader, in_flight.message_ref, outcome == Outcome::Ack, cx);
        } else if auto_ack {
            dispatch::auto_acknowledge(queue, reader, in_flight.message_ref, cx);
        } else {
            apply_outcome(queue, reader, in_flight.message_ref, in_flight.deadline, outcome, cx);
        }
        turns::end_holding(queue, in_flight.message_ref, cx.clock.now());
        if holds_nothing {
            subscribe::finish_handover(queue, lease.consumer.slot(), cx);
        }
        if !wants_more {
            subscribe::detach_if_done(queue, lease.consumer.slot(), cx);
        } else if !is_in_round_robin {
            subscribe::mark_ready(queue, lease.consumer.slot(), cx);
        }
        queue.mark_reader_dirty(reader, cx);
    }
}

/// Carries out the outcome of a message that is out. Every acknowledgement ends here, by lease or by receipt.
#[inline]
pub(crate) fn apply_outcome(
    queue: &mut Queue,
    reader: ReaderId,
    message_ref: MessageRef,
    deadline: Timestamp,
    outcome: Outcome,
    cx: &mut Context,
) {
    match outcome {
        Outcome::Ack => {
            queue.counters.acked += 1;
            queue.trace(reader, message_ref, cx, |_, _| TraceEvent::Acked { automatically: false });
            remove::settle(queue, reader, message_ref, cx);
        }
        Outcome::Reject => remove::discard(queue, reader, message_ref, Reason::Rejected, cx),
        Outcome::Requeue | Outcome::Release if queue.readers[reader].skips_returned => {
            remove::settle(queue, reader, message_ref, cx)
        }
        Outcome::Requeue => requeue(queue, reader, message_ref, deadline, true, cx),
        Outcome::Release => release(queue, reader, message_ref, deadline, cx),
    }
}

/// Makes a message ready again, with all the attempts that it had.
fn release(queue: &mut Queue, reader: ReaderId, message_ref: MessageRef, deadline: Timestamp, cx: &mut Context) {
    if deadline <= cx.clock.now() {
        return remove::discard(queue, reader, message_ref, Reason::Expired, cx);
    }
    queue.trace(reader, message_ref, cx, |_, _| TraceEvent::Requeued { asked: false });
    let delivery_state = queue.delivery_state_mut(reader, message_ref.lane_id);
    delivery_state.take_back(message_ref);
    delivery_state.make_ready(message_ref.seq);
    retries::note_ready(queue, reader, message_ref.seq);
}

/// Only a requeue that the consumer `asked` for backs off: a consumer that restarts has not failed at all it held.
fn requeue(
    queue: &mut Queue,
    reader: ReaderId,
    message_ref: MessageRef,
    deadline: Timestamp,
    asked: bool,
    cx: &mut Context,
) {
    if queue.readers[reader].group.is_some() {
        return leases::fail(queue, reader, message_ref, asked, cx);
    }
    let delivery_state = queue.delivery_state(reader, message_ref.lane_id);
    if deadline <= cx.clock.now() {
        return remove::discard(queue, reader, message_ref, Reason::Expired, cx);
    }
    let failures = delivery_state.acks.attempts.get(message_ref.seq);
    let config = &queue.config;
    let delays = config.retry_delays.as_ref().filter(|_| asked);
    let delay = delays.and_then(|delays| delays.get(failures as usize));
    let limit = config.delivery_limit;
    if limit.is_some_and(|limit| u64::from(failures) >= limit) || (delays.is_some() && delay.is_none()) {
        return remove::discard(queue, reader, message_ref, Reason::DeliveryLimit, cx);
    }

    // A back-off ends early at the deadline, so that the message is found and expires on time.
    let due = delay.filter(|&&delay| delay > 0).map(|&delay| cx.clock.now().saturating_add(delay).min(deadline));
    if limit.is_some() || delay.is_some() || config.kind == QueueKind::Quorum {
        queue.log_and_apply_for(reader, Command::Fail { reader, message_ref, due }, cx);
    }
    queue.trace(reader, message_ref, cx, |_, cx| match due {
        Some(due) => TraceEvent::Retrying { delay: due - cx.clock.now() },
        None => TraceEvent::Requeued { asked },
    });
    let delivery_state = queue.delivery_state_mut(reader, message_ref.lane_id);
    delivery_state.take_back(message_ref);
    if due.is_none() {
        delivery_state.make_ready(message_ref.seq);
    }
}

/// Returns what abandoned consumers held, a slice at a time. Nothing is dispatched until this returns true, so
/// that the messages regain their places.
pub(crate) fn return_in_flight(queue: &mut Queue, cx: &mut Context) -> bool {
    while let Some(&slot) = queue.subscribers.returning.last() {
        let reader = cx.consumers.slots[slot].reader;
        if queue.readers[reader].role != ReaderRole::Private {
            while !cx.consumers.slots[slot].in_flight.is_empty() {
                if !cx.run_queue.spend_work() {
                    return false;
                }
                let consumer = &mut cx.consumers.slots[slot];
                let Some((_, in_flight)) = consumer.in_flight.pop_through(u64::MAX) else { break };
                if consumer.config.counts_attempts {
                    requeue(queue, reader, in_flight.message_ref, in_flight.deadline, false, cx);
                } else {
                    release(queue, reader, in_flight.message_ref, in_flight.deadline, cx);
                }
                turns::end_holding(queue, in_flight.message_ref, cx.clock.now());
            }
        }
        if !cx.run_queue.spend_work() {
            return false;
        }
        queue.subscribers.returning.pop();
        subscribe::detach(queue, slot, cx);
    }
    true
}
