//! What becomes of a message that a group was given.

use super::HALF;
use crate::shard::Shard;
use crate::shard::context::Context;
use crate::shard::log::command::Command;
use crate::shard::log::entry::{MAIN, ReaderId};
use crate::shard::queue::Queue;
use crate::types::error::Result;
use crate::types::ids::{MessageRef, QueueKey};
use crate::types::inspect::TraceEvent;
use crate::types::message::Reason;
use crate::types::time::{Millis, millis};
use crate::types::topic::{LONGEST_INVISIBLE, Receipt, Resolution};

impl Shard {
    /// Returns for each receipt whether it was still good.
    pub(crate) fn resolve(&mut self, key: QueueKey, group: &str, all: &[(Receipt, Resolution)]) -> Result<Vec<bool>> {
        let (queue, cx) = self.topic_or_gone(key)?;
        let reader = queue.group_named(group).filter(|&reader| queue.reader(reader).group.is_some());
        let resolve = |&(receipt, how)| reader.is_some_and(|reader| queue.resolve(reader, receipt, how, cx));
        Ok(all.iter().map(resolve).collect())
    }

    /// Takes back checks that never reached their producer.
    pub(crate) fn release_checks(&mut self, key: QueueKey, receipts: impl Iterator<Item = Receipt>) {
        let Some((queue, cx)) = self.topic(key) else { return };
        for Receipt { offset: seq, key, .. } in receipts {
            queue.unhide(MAIN, MessageRef { lane_id: HALF, seq, body_len: 0, key, transient: false }, cx);
        }
    }
}

impl Queue {
    fn resolve(&mut self, reader: ReaderId, receipt: Receipt, how: Resolution, cx: &mut Context) -> bool {
        let (acks, seq) = (&self.delivery_state(reader, 0).acks, receipt.offset);
        if !receipt.is_from(self.key.id, acks.epoch) {
            return false;
        }
        // Those who did not hear the answer ask again.
        if acks.is_settled(seq) {
            return matches!(how, Resolution::Ack | Resolution::DeadLetter);
        }
        let failures = acks.attempts.get(seq);
        if acks.polled.get(seq) != receipt.polled || failures > receipt.attempt {
            return false;
        }
        if !self.is_hidden_or_ready(reader, 0, seq) {
            // It is on its way to the dead-letter topic, unless a subscriber may have it.
            return how == Resolution::DeadLetter && self.reader(reader).members.is_empty();
        }
        // Nothing looks at the weight of a group.
        let slot = MessageRef { lane_id: 0, seq, body_len: 0, key: receipt.key, transient: false };
        let delay = match how {
            Resolution::Ack => {
                self.counters.acked += 1;
                self.trace(slot, cx, |_, _| TraceEvent::Acked { automatically: false });
                self.settle_hidden_or_ready(reader, slot, cx);
                return true;
            }
            Resolution::DeadLetter => {
                self.give_up(reader, slot, Reason::Rejected, cx);
                return true;
            }
            Resolution::Release => {
                if failures < receipt.attempt {
                    self.unhide(reader, slot, cx);
                }
                return true;
            }
            Resolution::Hide(time) => Some(millis(time)),
            Resolution::RetryOrHide(time) if millis(time) > self.policy_delay(reader, receipt.attempt) => {
                Some(millis(time.min(LONGEST_INVISIBLE)))
            }
            Resolution::Retry | Resolution::RetryOrHide(_) => {
                // The lease may have timed out, or this may be a repeat.
                if failures < receipt.attempt {
                    self.delivery_state_mut(reader, 0).leased.remove(seq);
                    self.log_and_apply(Command::Fail { reader, slot, due: None }, cx);
                }
                let delay = self.retry_delay(reader, receipt.attempt);
                if let Some(delay) = delay {
                    self.trace(slot, cx, |_, _| TraceEvent::Retrying { delay });
                }
                delay
            }
        };
        match delay {
            None | Some(0) => self.end_invisibility(reader, slot, cx),
            Some(delay) => self.hide(reader, slot, cx.now.saturating_add(delay), cx),
        }
        true
    }

    fn policy_delay(&self, reader: ReaderId, attempt: u32) -> Millis {
        self.reader(reader).group.as_ref().map_or(0, |group| group.rules.policy.delay_after(attempt))
    }

    /// The wait after this attempt, unless it was the last.
    fn retry_delay(&self, reader: ReaderId, attempt: u32) -> Option<Millis> {
        let policy = &self.reader(reader).group.as_ref()?.rules.policy;
        (attempt < policy.max_attempts).then(|| policy.delay_after(attempt))
    }

    /// Counts a failure of an entry that a subscriber held. It backs off only if the subscriber `asked` for a retry.
    pub(in crate::shard) fn fail(&mut self, reader: ReaderId, slot: MessageRef, asked: bool, cx: &mut Context) {
        let acks = &self.delivery_state(reader, 0).acks;
        if acks.is_settled(slot.seq) {
            return self.delivery_state_mut(reader, 0).take_back(slot);
        }
        let delay = self.retry_delay(reader, acks.attempts.get(slot.seq) + 1);
        let due = delay.filter(|&delay| asked && delay > 0).map(|delay| cx.now.saturating_add(delay));
        self.log_and_apply(Command::Fail { reader, slot, due }, cx);
        if delay.is_none() {
            return self.discard(reader, slot, Reason::DeliveryLimit, cx);
        }
        self.trace(slot, cx, |_, cx| {
            due.map_or(TraceEvent::Requeued { asked }, |due| TraceEvent::Retrying { delay: due - cx.now })
        });
        let delivery_state = self.delivery_state_mut(reader, 0);
        delivery_state.take_back(slot);
        if due.is_none() {
            delivery_state.make_ready(slot.seq);
        }
    }
}
