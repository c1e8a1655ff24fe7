//! What becomes of a message that a group was given.

use crate::error::Result;
use crate::inspect::Happening;
use crate::message::Reason;
use crate::shard::{Command, Context, HALF, MAIN, Queue, QueueKey, ReaderId, Shard, Slot};
use crate::time::{Millis, millis};
use crate::topics::receive::LONGEST_INVISIBLE;
use crate::topics::{Receipt, Resolution};

impl Shard {
    /// Returns for each receipt whether it was still good.
    pub(crate) fn resolve(&mut self, key: QueueKey, group: &str, all: &[(Receipt, Resolution)]) -> Result<Vec<bool>> {
        let (queue, cx) = self.topic_or_gone(key)?;
        let reader = queue.group_named(group).filter(|&reader| queue.reader(reader).managed.is_some());
        let resolve = |&(receipt, how)| reader.is_some_and(|reader| queue.resolve(reader, receipt, how, cx));
        Ok(all.iter().map(resolve).collect())
    }

    /// Takes back checks that never reached their producer.
    pub(crate) fn release_checks(&mut self, key: QueueKey, receipts: impl Iterator<Item = Receipt>) {
        let Some((queue, cx)) = self.topic(key) else { return };
        for Receipt { offset: seq, key, .. } in receipts {
            queue.unhide(MAIN, Slot { level: HALF, seq, body_len: 0, key, transient: false }, cx);
        }
    }
}

impl Queue {
    fn resolve(&mut self, reader: ReaderId, receipt: Receipt, how: Resolution, cx: &mut Context) -> bool {
        let (progress, seq) = (&self.track(reader, 0).progress, receipt.offset);
        if !receipt.is_from(self.key.id, progress.epoch) {
            return false;
        }
        // Those who did not hear the answer ask again.
        if progress.is_settled(seq) {
            return matches!(how, Resolution::Ack | Resolution::DeadLetter);
        }
        let failures = progress.attempts.get(seq);
        if progress.polled.get(seq) != receipt.polled || failures > receipt.attempt {
            return false;
        }
        if !self.is_at_rest(reader, 0, seq) {
            // It is on its way to the dead-letter topic, unless a subscriber may have it.
            return how == Resolution::DeadLetter && self.reader(reader).members.is_empty();
        }
        // Nothing looks at the weight of a group.
        let slot = Slot { level: 0, seq, body_len: 0, key: receipt.key, transient: false };
        let delay = match how {
            Resolution::Ack => {
                self.counters.acked += 1;
                self.trace(slot, cx, |_, _| Happening::Acked { automatically: false });
                self.settle_at_rest(reader, slot, cx);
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
                    self.track_mut(reader, 0).leased.remove(seq);
                    self.commit(Command::Fail { reader, slot, due: None }, cx);
                }
                let delay = self.retry_delay(reader, receipt.attempt);
                if let Some(delay) = delay {
                    self.trace(slot, cx, |_, _| Happening::Retrying { delay });
                }
                delay
            }
        };
        match delay {
            None | Some(0) => self.reveal(reader, slot, cx),
            Some(delay) => self.hide(reader, slot, cx.now.saturating_add(delay), cx),
        }
        true
    }

    fn policy_delay(&self, reader: ReaderId, attempt: u32) -> Millis {
        self.reader(reader).managed.as_ref().map_or(0, |managed| managed.rules.policy.delay_after(attempt))
    }

    /// The wait after this attempt, unless it was the last.
    fn retry_delay(&self, reader: ReaderId, attempt: u32) -> Option<Millis> {
        let policy = &self.reader(reader).managed.as_ref()?.rules.policy;
        (attempt < policy.max_attempts).then(|| policy.delay_after(attempt))
    }

    /// Counts a failure of an entry that a subscriber held. It backs off only if the subscriber `asked` for a retry.
    pub(in crate::shard) fn fail(&mut self, reader: ReaderId, slot: Slot, asked: bool, cx: &mut Context) {
        let progress = &self.track(reader, 0).progress;
        if progress.is_settled(slot.seq) {
            return self.track_mut(reader, 0).take_back(slot);
        }
        let delay = self.retry_delay(reader, progress.attempts.get(slot.seq) + 1);
        let due = delay.filter(|&delay| asked && delay > 0).map(|delay| cx.now.saturating_add(delay));
        self.commit(Command::Fail { reader, slot, due }, cx);
        if delay.is_none() {
            return self.discard(reader, slot, Reason::DeliveryLimit, cx);
        }
        self.trace(slot, cx, |_, cx| {
            due.map_or(Happening::Requeued { asked }, |due| Happening::Retrying { delay: due - cx.now })
        });
        let track = self.track_mut(reader, 0);
        track.take_back(slot);
        if due.is_none() {
            track.make_ready(slot.seq);
        }
    }
}
