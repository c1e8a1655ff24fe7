//! What becomes of a message that a group was given.

use super::HALF;
use crate::shard::consumer::settle;
use crate::shard::context::Context;
use crate::shard::log::command::Command;
use crate::shard::log::entry::{MAIN, ReaderId};
use crate::shard::partition::{commits, retries};
use crate::shard::queue::Queue;
use crate::shard::queue::remove;
use crate::shard::topic::visibility;
use crate::shard::views::TopicView;
use crate::types::delivery::Outcome;
use crate::types::error::Result;
use crate::types::ids::{MessageRef, QueueKey};
use crate::types::inspect::TraceEvent;
use crate::types::message::Reason;
use crate::types::time::{Millis, NEVER, millis};
use crate::types::topic::{LONGEST_INVISIBLE, Receipt, Resolution};

impl TopicView<'_> {
    /// Returns for each receipt whether it was still good.
    pub(crate) fn resolve(&mut self, key: QueueKey, group: &str, all: &[(Receipt, Resolution)]) -> Result<Vec<bool>> {
        let (queue, cx) = self.topic_or_gone(key)?;
        let reader = queue.readers.group_named(group).filter(|&reader| queue.readers[reader].group.is_some());
        let resolve = |&(receipt, how)| reader.is_some_and(|reader| resolve(queue, reader, receipt, how, cx));
        let valid = all.iter().map(resolve).collect();
        // The receipt of a retry that was pulled lacks its order key.
        if let Some(reader) =
            reader.filter(|&reader| queue.readers[reader].pulling().is_some_and(|it| it.has_retries()))
        {
            commits::forget_settled(queue, reader, cx);
        }
        Ok(valid)
    }

    /// From now on, a timeout of these provisional leases counts as a failure.
    pub(crate) fn confirm_polled(&mut self, key: QueueKey, group: &str, receipts: &[Receipt]) {
        let Some(queue) = self.shard.queues.get_mut(key) else { return };
        let Some(reader) = queue.readers.group_named(group) else { return };
        let state = queue.delivery_state_mut(reader, 0);
        for receipt in receipts.iter().filter(|receipt| receipt.is_from(key.id, state.acks.epoch)) {
            let seq = receipt.offset;
            let is_current =
                (state.acks.polled.get(seq), state.acks.attempts.get(seq) + 1) == (receipt.polled, receipt.attempt);
            if is_current && state.acks.deferred.contains(seq) {
                state.leased.insert(seq);
            }
        }
    }

    /// Takes back checks that never reached their producer.
    pub(crate) fn release_checks(&mut self, key: QueueKey, receipts: impl Iterator<Item = Receipt>) {
        let Some((queue, cx)) = self.topic(key) else { return };
        for Receipt { offset: seq, key, .. } in receipts {
            visibility::unhide(queue, MAIN, MessageRef { lane_id: HALF, seq, body_len: 0, key, transient: false }, cx);
        }
    }
}

fn resolve(queue: &mut Queue, reader: ReaderId, receipt: Receipt, how: Resolution, cx: &mut Context) -> bool {
    let acks = &queue.delivery_state(reader, 0).acks;
    let seq = receipt.offset;
    if !receipt.is_from(queue.key.id, acks.epoch) {
        return false;
    }
    // Resolving is idempotent, since a client that missed the answer asks again.
    if acks.is_settled(seq) {
        return matches!(how, Resolution::Ack | Resolution::DeadLetter);
    }
    let failures = acks.attempts.get(seq);
    if acks.polled.get(seq) != receipt.polled || failures > receipt.attempt {
        return false;
    }
    if !visibility::is_hidden_or_ready(queue, reader, 0, seq) {
        // It is on its way to the dead-letter topic, unless a subscriber may have it.
        return how == Resolution::DeadLetter && queue.readers[reader].members.is_empty();
    }
    // The size is left at zero, since nothing reads a group's byte counts.
    let message_ref = MessageRef { lane_id: 0, seq, body_len: 0, key: receipt.key, transient: false };
    // The lease may have timed out, or this may be a repeat. The attempt has then been counted.
    let has_failed = failures == receipt.attempt;
    let outcome = match how {
        Resolution::Ack => Outcome::Ack,
        Resolution::DeadLetter => Outcome::Reject,
        Resolution::Hide(time) => return hide_for(queue, reader, message_ref, millis(time), cx),
        Resolution::RetryOrHide(time) if millis(time) > policy_delay(queue, reader, receipt.attempt) => {
            return hide_for(queue, reader, message_ref, millis(time.min(LONGEST_INVISIBLE)), cx);
        }
        Resolution::Release if has_failed => return true,
        Resolution::Release => Outcome::Release,
        Resolution::Retry | Resolution::RetryOrHide(_) if has_failed => {
            let delay = retry_delay(queue, reader, receipt.attempt);
            if let Some(delay) = delay {
                queue.trace(reader, message_ref, cx, |_, _| TraceEvent::Retrying { delay });
            }
            return hide_for(queue, reader, message_ref, delay.unwrap_or(0), cx);
        }
        Resolution::Retry | Resolution::RetryOrHide(_) => Outcome::Requeue,
    };
    // Settling ends the hidden time as well, so an ack needs no second command in the log.
    if outcome != Outcome::Ack {
        visibility::unhide(queue, reader, message_ref, cx);
    }
    visibility::take_hidden_or_ready(queue, reader, message_ref, cx);
    settle::apply_outcome(queue, reader, message_ref, NEVER, outcome, cx);
    true
}

/// Gives an entry a new hidden time, or with zero ends it. Returns true, as the receipt was good.
fn hide_for(queue: &mut Queue, reader: ReaderId, message_ref: MessageRef, delay: Millis, cx: &mut Context) -> bool {
    match delay {
        0 => visibility::end_invisibility(queue, reader, message_ref, cx),
        delay => visibility::hide(queue, reader, message_ref, cx.clock.now().saturating_add(delay), cx),
    }
    true
}

fn policy_delay(queue: &Queue, reader: ReaderId, attempt: u32) -> Millis {
    queue.readers[reader].group.as_ref().map_or(0, |group| group.config.policy.delay_after(attempt))
}

/// The wait after this attempt, unless it was the last.
fn retry_delay(queue: &Queue, reader: ReaderId, attempt: u32) -> Option<Millis> {
    let policy = &queue.readers[reader].group.as_ref()?.config.policy;
    (attempt < policy.max_attempts).then(|| policy.delay_after(attempt))
}

/// Counts a failure of an entry that is out. It backs off only if its holder `asked` for a retry.
pub(crate) fn fail(queue: &mut Queue, reader: ReaderId, message_ref: MessageRef, asked: bool, cx: &mut Context) {
    let acks = &queue.delivery_state(reader, 0).acks;
    if acks.is_settled(message_ref.seq) {
        return queue.delivery_state_mut(reader, 0).take_back(message_ref);
    }
    let delay = retry_delay(queue, reader, acks.attempts.get(message_ref.seq) + 1);
    let due = delay.filter(|&delay| asked && delay > 0).map(|delay| cx.clock.now().saturating_add(delay));
    queue.log_and_apply(Command::Fail { reader, message_ref, due }, cx);
    if delay.is_none() {
        return remove::discard(queue, reader, message_ref, Reason::DeliveryLimit, cx);
    }
    queue.trace(reader, message_ref, cx, |_, cx| {
        due.map_or(TraceEvent::Requeued { asked }, |due| TraceEvent::Retrying { delay: due - cx.clock.now() })
    });
    let delivery_state = queue.delivery_state_mut(reader, 0);
    delivery_state.take_back(message_ref);
    if due.is_none() {
        delivery_state.make_ready(message_ref.seq);
        retries::note_ready(queue, reader, message_ref.seq);
    }
}
