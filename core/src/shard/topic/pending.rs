//! Delayed and half messages, until they are released or withdrawn.

use serde::{Deserialize, Serialize};

use super::polls::PollRequest;
use super::{DELAYED, HALF, TopicCommand};
use crate::shard::consumer::dispatch::Found;
use crate::shard::context::Context;
use crate::shard::log::entry::MAIN;
use crate::shard::queue::Queue;
use crate::shard::queue::damage;
use crate::shard::queue::expiry;
use crate::shard::queue::publish::Publishes;
use crate::shard::topic;
use crate::shard::topic::visibility;
use crate::shard::views::TopicView;
use crate::types::ids::{LaneId, MessageRef, QueueKey, Seq};
use crate::types::message::Reason;

/// The state of a delayed or half message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum PendingState {
    Pending,
    Released,
    Withdrawn,
    Unknown,
}

impl TopicView<'_> {
    pub(crate) fn pending_state(&mut self, key: QueueKey, lane_id: LaneId, seq: Seq) -> PendingState {
        self.topic(key).map_or(PendingState::Unknown, |(queue, _)| pending_state(queue, lane_id, seq))
    }

    /// Recalls or rolls back a message if it is still pending. Returns what has become of it.
    pub(crate) fn withdraw(&mut self, key: QueueKey, lane_id: LaneId, seq: Seq) -> PendingState {
        let Some((queue, cx)) = self.topic(key) else { return PendingState::Unknown };
        if pending_state(queue, lane_id, seq) == PendingState::Pending {
            damage::restore(queue, held(lane_id, seq));
            topic::log_and_apply(queue, TopicCommand::Withdraw { lane_id, seq }, cx);
            visibility::settle_hidden_or_ready(queue, MAIN, held(lane_id, seq), cx);
        }
        pending_state(queue, lane_id, seq)
    }

    /// Exchanges a half message that is still pending for its `copy`, in one frame. Returns what has become of it.
    pub(crate) fn release_half(&mut self, key: QueueKey, seq: Seq, copy: Publishes) -> PendingState {
        if let Some((queue, cx)) =
            self.topic(key).filter(|(queue, _)| pending_state(queue, HALF, seq) == PendingState::Pending)
        {
            damage::restore(queue, held(HALF, seq));
            visibility::settle_hidden_or_ready(queue, MAIN, held(HALF, seq), cx);
            self.shard.admit(copy, &mut []);
        }
        self.pending_state(key, HALF, seq)
    }

    /// The producer is given the half messages that are due for a check.
    pub(crate) fn await_checks(&mut self, key: QueueKey, request: PollRequest) {
        if let Some((queue, cx)) = self.topic(key) {
            queue.topic.get_or_insert_default().checks.polls.push(request);
            queue.mark_reader_dirty(MAIN, cx);
        }
    }
}

/// The size is left at zero, since nothing reads the byte counts of the delayed and half lanes.
pub(super) fn held(lane_id: LaneId, seq: Seq) -> MessageRef {
    MessageRef { lane_id, seq, body_len: 0, key: 0, transient: false }
}

fn pending_state(queue: &Queue, lane_id: LaneId, seq: Seq) -> PendingState {
    if !(topic::remembered_from(queue, lane_id)..queue.lane(lane_id).end()).contains(&seq) {
        PendingState::Unknown
    } else if queue.topic.as_ref().is_some_and(|it| it.withdrawn[usize::from(lane_id - DELAYED)].contains(seq)) {
        PendingState::Withdrawn
    } else if visibility::is_hidden_or_ready(queue, MAIN, lane_id, seq)
        || queue.delivery_state(MAIN, lane_id).damaged.contains(seq)
    {
        PendingState::Pending
    } else {
        PendingState::Released
    }
}

/// A half message whose producers never answer waits no longer than the topic's retention.
pub(crate) fn expire_half_messages(queue: &mut Queue, cx: &mut Context) {
    let Some(age) = queue.config.max_age else { return };
    while let Found::Some((message_ref, entry)) = expiry::head_of(queue, HALF, cx) {
        let deadline = entry.arrival.saturating_add(age);
        if deadline >= cx.clock.now() {
            return queue.wake_at(deadline.saturating_add(1), cx);
        }
        expiry::discard_ready(queue, message_ref, Reason::Expired, cx);
    }
}
