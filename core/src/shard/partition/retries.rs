//! Retries for members that pull. A failed message stays where it is, with its count of attempts, and commits pass it by.
//! Once it is due, a member takes it under a lease, as a long poll would.

use futures_channel::oneshot;
use serde::{Deserialize, Serialize};

use super::commits::{self, Puller};
use super::index::add_waiter;
use crate::shard::context::Context;
use crate::shard::log::command::Command;
use crate::shard::log::entry::ReaderId;
use crate::shard::queue::seqs::Seqs;
use crate::shard::queue::{Queue, remove};
use crate::shard::topic::{self, GroupConfig, TopicCommand, polls, visibility};
use crate::shard::views::PartitionView;
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::{MessageRef, QueueKey, Seq};
use crate::types::inspect::TraceEvent;
use crate::types::message::Reason;
use crate::types::time::{Millis, millis};
use crate::types::topic::options::MOST_ATTEMPTS;
use crate::types::topic::{DelayLevels, Receipt, SendBack};

/// The level of a first retry's delay, unless the group has a policy of its own.
const FIRST_LEVEL: u32 = 3;

/// So many retries keep their count if they are sent back after their commit.
const REMEMBERED_RETRIES: usize = 1024;

/// What a member that asks for retries gets.
pub(crate) enum DueRetries {
    Some(Vec<Seq>),
    /// The receiver ends when there may be some.
    None(oneshot::Receiver<()>),
    /// Nothing will say when there are some, so ask again in a moment.
    Later,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub puller: Puller,
    pub seq: Seq,
    pub how: SendBack,
}

/// Nothing reads a group's byte counts, and [`commits::forget_settled`] frees the order key.
pub(super) fn message_at(seq: Seq) -> MessageRef {
    MessageRef { lane_id: 0, seq, body_len: 0, key: 0, transient: false }
}

/// Call it when a hidden entry has become ready.
pub(crate) fn note_ready(queue: &mut Queue, reader: ReaderId, seq: Seq) {
    if let Some(pulling) = queue.readers[reader].pulling_mut() {
        pulling.due.iter_mut().for_each(|due| due.insert(seq));
        pulling.retry_waiters.clear();
    }
}

/// Makes a retry an ordinary message again, so that a member that keeps order gets it in its place.
pub(super) fn take_back_into_partition(queue: &mut Queue, reader: ReaderId, seq: Seq, cx: &mut Context) {
    let is_passed = queue.readers[reader].pulling().is_some_and(|pulling| seq < pulling.commits.floor);
    if !is_passed && visibility::is_hidden_or_ready(queue, reader, 0, seq) {
        visibility::unhide(queue, reader, message_at(seq), cx);
        queue.log_and_apply(Command::settle(reader, message_at(seq)), cx);
        topic::log_and_apply(queue, TopicCommand::Revive { reader, seq }, cx);
    }
}

fn is_due(queue: &Queue, reader: ReaderId, seq: Seq) -> bool {
    let state = queue.delivery_state(reader, 0);
    state.acks.attempts.get(seq) > 0 && state.is_ready(seq)
}

impl PartitionView<'_> {
    /// Counts a failure of a message that was pulled, and hides it until its retry or dead-letters it.
    pub(crate) fn send_back(
        &mut self,
        key: QueueKey,
        failure: &Failure,
        levels: &DelayLevels,
        config: impl Fn() -> GroupConfig,
    ) -> Result<()> {
        let &Failure { ref puller, seq, how } = failure;
        let (queue, cx) = self.topic(key)?;
        if !(queue.retained_from()..queue.lane(0).synced_end).contains(&seq) {
            let name = format!("{seq}' of topic '{}", queue.config.name);
            return Err(Error::NotFound(Resource::in_vhost("message", &name, &queue.config.vhost)));
        }
        let reader = commits::join(queue, puller, config, cx)?;
        // Another member may have committed past it.
        if queue.delivery_state(reader, 0).acks.is_settled(seq) {
            topic::log_and_apply(queue, TopicCommand::Revive { reader, seq }, cx);
            queue.delivery_state_mut(reader, 0).make_ready(seq);
            let taken = queue.readers[reader].pulling().and_then(|it| it.taken_retries.iter().rfind(|it| it.0 == seq));
            if let Some(&(_, count)) = taken {
                topic::log_and_apply(queue, TopicCommand::SetFailures { reader, seq, count }, cx);
            }
        }
        // Otherwise it is on its way to the dead-letter topic, or with a member that will settle it.
        if visibility::is_hidden_or_ready(queue, reader, 0, seq) {
            fail(queue, reader, message_at(seq), how, levels, cx);
        }
        Ok(())
    }

    /// The first retries that are due. They are not taken yet.
    pub(crate) fn due_retries(&mut self, key: QueueKey, puller: &Puller, most: usize) -> Result<DueRetries> {
        let queue = self.shard.queues.get_mut(key).ok_or_else(Error::topic_gone)?;
        let cx = &mut self.shard.cx;
        let reader = commits::attend(queue, puller, cx);
        let Some(reader) = reader.filter(|&reader| !queue.is_paused(reader)) else { return Ok(DueRetries::Later) };
        let synced_end = queue.lane(0).synced_end;
        let Some(pulling) = queue.readers[reader].pulling_mut() else { return Ok(DueRetries::Later) };
        // A group that keeps order gets the others in their partitions.
        let end = if pulling.holds_locks(cx.clock.now()) { pulling.commits.floor } else { Seq::MAX };
        // An imported retry cannot be read before it is safe.
        let end = end.min(synced_end);
        let mut due = pulling.due.take().unwrap_or_else(|| {
            let acks = &queue.delivery_state(reader, 0).acks;
            let mut failed = acks.attempts.counted();
            failed.remove_all(&acks.deferred);
            failed
        });
        let mut found = Vec::new();
        let next = |due: &Seqs, found: &[Seq]| due.iter_from(found.last().map_or(0, |last| last + 1)).next();
        while found.len() < most
            && let Some(seq) = next(&due, &found).filter(|&seq| seq < end)
            && cx.run_queue.spend_work()
        {
            if !is_due(queue, reader, seq) {
                due.remove(seq);
            } else if visibility::is_exhausted(queue, reader, message_at(seq), cx) {
                visibility::give_up(queue, reader, message_at(seq), Reason::DeliveryLimit, cx);
            } else {
                found.push(seq);
            }
        }
        let Some(pulling) = queue.readers[reader].pulling_mut() else { return Ok(DueRetries::Later) };
        Ok(match pulling.due.insert(due) {
            _ if !found.is_empty() => DueRetries::Some(found),
            due if due.is_empty() => DueRetries::None(add_waiter(&mut pulling.retry_waiters)),
            _ => DueRetries::Later,
        })
    }

    /// Settles a retry whose message cannot be read any more.
    pub(crate) fn drop_retry(&mut self, key: QueueKey, group: &str, seq: Seq) {
        let Some(queue) = self.shard.queues.get_mut(key) else { return };
        if let Some(reader) = queue.readers.group_named(group).filter(|&reader| is_due(queue, reader, seq)) {
            visibility::settle_hidden_or_ready(queue, reader, message_at(seq), &mut self.shard.cx);
        }
    }

    /// Hides a retry for `lease`, if it is still due. The end of that time counts as no failure.
    pub(crate) fn take_retry(&mut self, key: QueueKey, group: &str, seq: Seq, lease: Millis) -> Option<Receipt> {
        let queue = self.shard.queues.get_mut(key)?;
        let cx = &mut self.shard.cx;
        let reader = queue.readers.group_named(group).filter(|&reader| is_due(queue, reader, seq))?;
        let failures = queue.delivery_state(reader, 0).acks.attempts.get(seq);
        let pulling = queue.readers[reader].pulling_mut()?;
        pulling.fetched.add(1, cx.clock.now());
        if pulling.taken_retries.len() == REMEMBERED_RETRIES {
            pulling.taken_retries.pop_front();
        }
        pulling.taken_retries.push_back((seq, failures));
        Some(polls::lease(queue, reader, message_at(seq), lease, cx))
    }
}

fn fail(
    queue: &mut Queue,
    reader: ReaderId,
    message_ref: MessageRef,
    how: SendBack,
    levels: &DelayLevels,
    cx: &mut Context,
) {
    visibility::unhide(queue, reader, message_ref, cx);
    visibility::take_hidden_or_ready(queue, reader, message_ref, cx);
    queue.log_and_apply(Command::Fail { reader, message_ref, due: None }, cx);
    let SendBack::Retry { delay, max_retries } = how else {
        return remove::discard(queue, reader, message_ref, Reason::Rejected, cx);
    };
    let attempts = queue.delivery_state(reader, 0).acks.attempts.get(message_ref.seq);
    let Some(mut config) = queue.readers[reader].group.as_ref().map(|group| group.config.clone()) else { return };
    // The member's own limit replaces the broker's default, but not a policy that was set for the group.
    let max_attempts = max_retries.map(|retries| retries.saturating_add(1).min(MOST_ATTEMPTS));
    if let Some(max_attempts) = max_attempts.filter(|&max| !config.is_own && max != config.policy.max_attempts) {
        config.policy.max_attempts = max_attempts;
        topic::log_and_apply(queue, TopicCommand::ConfigureGroup { reader, config: config.clone(), epoch: 0 }, cx);
    }
    if attempts >= config.policy.max_attempts.min(max_attempts.unwrap_or(u32::MAX)) {
        return remove::discard(queue, reader, message_ref, Reason::DeliveryLimit, cx);
    }
    let by_level = || levels.at_most(FIRST_LEVEL + attempts - 1).filter(|_| !config.is_own);
    let delay = delay.or_else(by_level).map_or_else(|| config.policy.delay_after(attempts), millis);
    queue.trace(reader, message_ref, cx, |_, _| TraceEvent::Retrying { delay });
    queue.delivery_state_mut(reader, 0).take_back(message_ref);
    // A lease makes the receipts of earlier deliveries void.
    let due = cx.clock.now().saturating_add(delay);
    topic::log_and_apply(queue, TopicCommand::Lease { reader, message_ref, due }, cx);
}
