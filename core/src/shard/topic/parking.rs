//! Delayed and half messages, until they are released or withdrawn.

use serde::{Deserialize, Serialize};

use super::polls::Waiter;
use super::{Consignment, DELAYED, HALF, TopicCommand, Wanted};
use crate::message::Reason;
use crate::shard::dispatch::Found;
use crate::shard::{Context, Level, MAIN, Queue, QueueKey, Seq, Shard, Slot};
use crate::time::Millis;

/// A half message is rolled back, and kept for the operator, once this many checks have not decided it.
pub(super) const MAX_CHECKS: u32 = 15;

/// A producer that was asked this recently counts as present, and its half messages wait for it in these steps.
const COMES_BACK_WITHIN: Millis = 1000;
const WAIT_STEP: Millis = 20;

/// Where a parked message stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Fate {
    Parked,
    Released,
    Withdrawn,
    Unknown,
}

impl Shard {
    pub(crate) fn fate(&mut self, key: QueueKey, level: Level, seq: Seq) -> Fate {
        self.topic(key).map_or(Fate::Unknown, |(queue, _)| queue.fate(level, seq))
    }

    /// Recalls or rolls back a message if it is still parked. Returns what has become of it.
    pub(crate) fn withdraw(&mut self, key: QueueKey, level: Level, seq: Seq) -> Fate {
        let Some((queue, cx)) = self.topic(key) else { return Fate::Unknown };
        if queue.fate(level, seq) == Fate::Parked {
            queue.restore_damaged(parked(level, seq));
            queue.decide(TopicCommand::Withdraw { level, seq }, cx);
            queue.settle_at_rest(MAIN, parked(level, seq), cx);
        }
        queue.fate(level, seq)
    }

    /// Exchanges a half message that is still parked for its `copy`, in one frame. Returns what has become of it.
    pub(crate) fn release_half(&mut self, key: QueueKey, seq: Seq, copy: Consignment) -> Fate {
        if let Some((queue, cx)) = self.topic(key).filter(|(queue, _)| queue.fate(HALF, seq) == Fate::Parked) {
            queue.restore_damaged(parked(HALF, seq));
            queue.settle_at_rest(MAIN, parked(HALF, seq), cx);
            self.consign(key, copy);
        }
        self.fate(key, HALF, seq)
    }

    /// The producer is given the half messages that are due for a check.
    pub(crate) fn await_checks(&mut self, key: QueueKey, wanted: Wanted) {
        if let Some((queue, cx)) = self.topic(key) {
            queue.topic.get_or_insert_default().checkers.push(wanted);
            queue.touch(cx);
        }
    }
}

/// Nothing looks at the weight of the parking lanes.
fn parked(level: Level, seq: Seq) -> Slot {
    Slot { level, seq, body_len: 0, key: 0, transient: false }
}

impl Queue {
    fn fate(&self, level: Level, seq: Seq) -> Fate {
        if !(self.remembered_from(level)..self.lane(level).end()).contains(&seq) {
            Fate::Unknown
        } else if self.topic.as_ref().is_some_and(|it| it.withdrawn[usize::from(level - DELAYED)].contains(seq)) {
            Fate::Withdrawn
        } else if self.is_at_rest(MAIN, level, seq) || self.track(MAIN, level).damaged.contains(seq) {
            Fate::Parked
        } else {
            Fate::Released
        }
    }

    /// One that no producer is ever there to be asked about waits no longer than the topic's retention.
    pub(super) fn give_up_old_halves(&mut self, cx: &mut Context) {
        let Some(age) = self.settings.max_age else { return };
        while let Found::Some((slot, entry)) = self.head(HALF, cx) {
            let deadline = entry.arrival.saturating_add(age);
            if deadline >= cx.now {
                return self.wake_at(deadline.saturating_add(1), cx);
            }
            self.discard_ready(slot, Reason::Expired, cx);
        }
    }

    /// Asks the sender of each half message that is due, or if the sender is gone another producer.
    pub(super) fn answer_checkers(&mut self, cx: &mut Context) {
        if self.next_seq(MAIN, HALF).is_none() {
            return;
        }
        let Some(topic) = &mut self.topic else { return };
        let (mut checkers, mut asked) = (std::mem::take(&mut topic.checkers), std::mem::take(&mut topic.lately_asked));
        checkers.drop_closed();
        asked.retain(|_, &mut at| at + COMES_BACK_WITHIN > cx.now);
        while !checkers.line.is_empty()
            && let Found::Some(found @ (slot, ..)) = self.next_in_lane(MAIN, HALF, cx)
        {
            let sender = checkers.line.iter().position(|waiter| waiter.wanted.caller == slot.key);
            if sender.is_none() && asked.contains_key(&slot.key) {
                self.hide(MAIN, slot, cx.now + WAIT_STEP, cx);
                continue;
            }
            let index = sender.unwrap_or(0);
            let waiter = &mut checkers.line[index];
            asked.insert(waiter.wanted.caller, cx.now);
            if !self.hand_out(MAIN, waiter, found, cx) {
                checkers.line.remove(index).into_iter().for_each(Waiter::answer);
            }
        }
        checkers.answer_where(Waiter::has_any);
        let topic = self.topic.get_or_insert_default();
        (topic.checkers, topic.lately_asked) = (checkers, asked);
    }
}
