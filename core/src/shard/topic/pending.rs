//! Delayed and half messages, until they are released or withdrawn.

use serde::{Deserialize, Serialize};

use super::polls::{PollRequest, Waiter};
use super::{DELAYED, HALF, TopicCommand};
use crate::shard::Shard;
use crate::shard::consumer::dispatch::Found;
use crate::shard::context::Context;
use crate::shard::log::entry::MAIN;
use crate::shard::queue::Queue;
use crate::shard::queue::publish::Publishes;
use crate::types::ids::{LaneId, MessageRef, QueueKey, Seq};
use crate::types::message::Reason;
use crate::types::time::Millis;

/// A half message is rolled back, and kept for the operator, once this many checks have not decided it.
pub(super) const MAX_CHECKS: u32 = 15;

/// A producer that was asked this recently counts as present, and its half messages wait for it in these steps.
const COMES_BACK_WITHIN: Millis = 1000;
const WAIT_STEP: Millis = 20;

/// Where a parked message stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum PendingState {
    Pending,
    Released,
    Withdrawn,
    Unknown,
}

impl Shard {
    pub(crate) fn pending_state(&mut self, key: QueueKey, lane_id: LaneId, seq: Seq) -> PendingState {
        self.topic(key).map_or(PendingState::Unknown, |(queue, _)| queue.pending_state(lane_id, seq))
    }

    /// Recalls or rolls back a message if it is still parked. Returns what has become of it.
    pub(crate) fn withdraw(&mut self, key: QueueKey, lane_id: LaneId, seq: Seq) -> PendingState {
        let Some((queue, cx)) = self.topic(key) else { return PendingState::Unknown };
        if queue.pending_state(lane_id, seq) == PendingState::Pending {
            queue.restore_damaged(parked(lane_id, seq));
            queue.log_topic_command(TopicCommand::Withdraw { lane_id, seq }, cx);
            queue.settle_hidden_or_ready(MAIN, parked(lane_id, seq), cx);
        }
        queue.pending_state(lane_id, seq)
    }

    /// Exchanges a half message that is still parked for its `copy`, in one frame. Returns what has become of it.
    pub(crate) fn release_half(&mut self, key: QueueKey, seq: Seq, copy: Publishes) -> PendingState {
        if let Some((queue, cx)) =
            self.topic(key).filter(|(queue, _)| queue.pending_state(HALF, seq) == PendingState::Pending)
        {
            queue.restore_damaged(parked(HALF, seq));
            queue.settle_hidden_or_ready(MAIN, parked(HALF, seq), cx);
            self.admit(copy, &mut []);
        }
        self.pending_state(key, HALF, seq)
    }

    /// The producer is given the half messages that are due for a check.
    pub(crate) fn await_checks(&mut self, key: QueueKey, wanted: PollRequest) {
        if let Some((queue, cx)) = self.topic(key) {
            queue.topic.get_or_insert_default().checkers.push(wanted);
            queue.mark_dirty(cx);
        }
    }
}

/// Nothing looks at the weight of the parking lanes.
fn parked(lane_id: LaneId, seq: Seq) -> MessageRef {
    MessageRef { lane_id, seq, body_len: 0, key: 0, transient: false }
}

impl Queue {
    fn pending_state(&self, lane_id: LaneId, seq: Seq) -> PendingState {
        if !(self.remembered_from(lane_id)..self.lane(lane_id).end()).contains(&seq) {
            PendingState::Unknown
        } else if self.topic.as_ref().is_some_and(|it| it.withdrawn[usize::from(lane_id - DELAYED)].contains(seq)) {
            PendingState::Withdrawn
        } else if self.is_hidden_or_ready(MAIN, lane_id, seq)
            || self.delivery_state(MAIN, lane_id).damaged.contains(seq)
        {
            PendingState::Pending
        } else {
            PendingState::Released
        }
    }

    /// One that no producer is ever there to be asked about waits no longer than the topic's retention.
    pub(super) fn expire_half_messages(&mut self, cx: &mut Context) {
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
    pub(super) fn dispatch_checks(&mut self, cx: &mut Context) {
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
            if !self.add_to_poll(MAIN, waiter, found, cx) {
                checkers.line.remove(index).into_iter().for_each(Waiter::answer);
            }
        }
        checkers.answer_where(Waiter::has_any);
        let topic = self.topic.get_or_insert_default();
        (topic.checkers, topic.lately_asked) = (checkers, asked);
    }
}
