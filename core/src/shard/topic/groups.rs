//! Creating, resetting and deleting a topic's consumer groups.

use std::sync::Arc;

use super::polls::PollRequest;
use super::{GroupConfig, HALF, TopicCommand};
use crate::filter::Filter;
use crate::shard::consumer::subscribe;
use crate::shard::context::Context;
use crate::shard::log::entry::{MAIN, ReaderId};
use crate::shard::queue::Queue;
use crate::shard::queue::publish::Publishes;
use crate::shard::queue::stream;
use crate::shard::queue::stream::{StreamOptions, StreamStart};
use crate::shard::reader::ReaderRole;
use crate::shard::topic;
use crate::shard::views::TopicView;
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::{LaneId, QueueKey, Seq};
use crate::types::names::{dead_letter_topic, undecided_topic};
use crate::types::queue_config::{DeadLetterRoute, QueueConfig};

/// Every group is looked at whenever new messages become visible in its topic.
const MAX_GROUPS: usize = 10_000;

/// Tells a group from its own past, and from the group that had its place before. Timers add small counts to it.
fn new_epoch() -> u32 {
    fastrand::u32(1..1 << 31)
}

impl TopicView<'_> {
    pub(super) fn topic_or_gone(&mut self, key: QueueKey) -> Result<(&mut Queue, &mut Context)> {
        self.topic(key).ok_or_else(Error::topic_gone)
    }

    fn group(&mut self, key: QueueKey, name: &str) -> Result<(&mut Queue, ReaderId, &mut Context)> {
        let (queue, cx) = self.topic_or_gone(key)?;
        let reader = queue.readers.group_named(name).ok_or_else(|| Error::NotFound(group_resource(queue, name)))?;
        Ok((queue, reader, cx))
    }

    /// Creates the group at `start` if it is new, and returns whether it is. A group's own configuration
    /// replaces any other. The broker's default replaces only an earlier default.
    pub(crate) fn open_group(
        &mut self,
        key: QueueKey,
        name: &str,
        start: StreamStart,
        config: &GroupConfig,
    ) -> Result<bool> {
        let (queue, cx) = self.topic_or_gone(key)?;
        open_group(queue, name, start, config, cx).map(|(_, is_new)| is_new)
    }

    pub(crate) fn change_group(&mut self, key: QueueKey, name: &str, config: GroupConfig) -> Result<()> {
        let (queue, reader, cx) = self.group(key, name)?;
        if queue.readers[reader].group.as_ref().is_none_or(|group| group.config != config) {
            topic::log_and_apply(queue, TopicCommand::ConfigureGroup { reader, config, epoch: new_epoch() }, cx);
        }
        Ok(())
    }

    pub(crate) fn filter_of_group(&self, key: QueueKey, name: &str) -> Option<Arc<Filter>> {
        let queue = self.shard.queues.get(key)?;
        queue.readers[queue.readers.group_named(name)?].filter.clone()
    }

    /// Adds a poll to a group that exists, and makes its filter the group's.
    pub(crate) fn poll(
        &mut self,
        key: QueueKey,
        name: &str,
        filter: Option<Arc<Filter>>,
        request: PollRequest,
    ) -> Result<()> {
        let (queue, reader, cx) = self.group(key, name)?;
        stream::set_filter(queue, reader, filter)?;
        queue.subscribers.mark_used(cx.clock.now());
        if let Some(group) = &mut queue.readers[reader].group {
            group.polls.push(request);
        }
        queue.mark_reader_dirty(reader, cx);
        Ok(())
    }

    /// Moves the group, and returns where to. It forgets what it was given, so its leases and receipts are void.
    pub(crate) fn reset_group(&mut self, key: QueueKey, name: &str, start: StreamStart) -> Result<Seq> {
        let (queue, reader, cx) = self.group(key, name)?;
        let start = stream::offset_of(queue, start);
        revoke_leases(queue, reader, cx);
        topic::log_and_apply(queue, TopicCommand::Reset { reader, start, epoch: new_epoch() }, cx);
        // A copy, so that filter results on their way are not taken for the new position's.
        let filter = &mut queue.readers[reader].filter;
        *filter = filter.as_deref().cloned().map(Arc::new);
        queue.mark_reader_dirty(reader, cx);
        Ok(start)
    }

    pub(crate) fn delete_group(&mut self, key: QueueKey, name: &str) -> Result<()> {
        let (queue, reader, cx) = self.group(key, name)?;
        if !queue.readers[reader].members.is_empty() {
            return Err(Error::WrongState { resource: group_resource(queue, name), state: "in use" });
        }
        revoke_leases(queue, reader, cx);
        let left = consumers_of(queue, reader, cx);
        queue.subscribers.returning.retain(|slot| !left.contains(slot));
        for slot in left {
            subscribe::detach(queue, slot, cx);
        }
        topic::log_and_apply(queue, TopicCommand::DropGroup { reader }, cx);
        queue.mark_reader_dirty(MAIN, cx);
        Ok(())
    }

    /// Appends a copy of the message that was at offset `original`, for this group alone or with none for all. It does
    /// nothing while an earlier copy is still waiting.
    pub(crate) fn resend(&mut self, key: QueueKey, group: Option<&str>, original: Seq, copy: Publishes) -> Result<()> {
        let reader = group.map_or(Ok(MAIN), |name| self.group(key, name).map(|(_, reader, _)| reader))?;
        let (queue, _) = self.topic_or_gone(key)?;
        let seq = queue.lane(0).end();
        let readers = &queue.readers;
        let is_waiting = |reader: ReaderId, copy: Seq| {
            readers[reader].delivery_states.get(0).is_some_and(|delivery_state| !delivery_state.acks.is_settled(copy))
        };
        let copies = &mut queue.topic.get_or_insert_default().resent_copies;
        if copies.get(&(reader, original)).is_some_and(|&copy| is_waiting(reader, copy)) {
            return Ok(());
        }
        if copies.len() == copies.capacity() {
            copies.retain(|&(reader, _), &mut copy| is_waiting(reader, copy));
            copies.reserve(copies.len());
        }
        copies.insert((reader, original), seq);
        self.shard.admit(copy, &mut []);
        if reader != MAIN {
            let (queue, cx) = self.topic_or_gone(key)?;
            topic::log_and_apply(queue, TopicCommand::Resend { reader, seq }, cx);
        }
        Ok(())
    }
}

pub(crate) fn group_resource(queue: &Queue, name: &str) -> Resource {
    Resource::in_vhost("group", &format!("{name}' of topic '{}", queue.config.name), &queue.config.vhost)
}

pub(crate) fn open_group(
    queue: &mut Queue,
    name: &str,
    start: StreamStart,
    config: &GroupConfig,
    cx: &mut Context,
) -> Result<(ReaderId, bool)> {
    let known = queue.readers.group_named(name);
    let reader = match known {
        Some(reader) => reader,
        None if queue.readers.group_count() >= MAX_GROUPS => {
            return Err(Error::LimitReached { what: "group", limit: MAX_GROUPS as u64, resource: queue.resource() });
        }
        None => stream::open_reader(
            queue,
            StreamOptions { start, group: Some(name.to_owned()), filter: None, redelivers: true },
            cx,
        )?,
    };
    let current = queue.readers[reader].group.as_ref().map(|group| &group.config);
    if current.is_none_or(|current| current != config && (config.is_own || !current.is_own)) {
        topic::log_and_apply(
            queue,
            TopicCommand::ConfigureGroup { reader, config: config.clone(), epoch: new_epoch() },
            cx,
        );
    }
    Ok((reader, known.is_none()))
}

fn consumers_of(queue: &Queue, reader: ReaderId, cx: &Context) -> Vec<usize> {
    queue.subscribers.attached.iter().copied().filter(|&slot| cx.consumers.slots[slot].reader == reader).collect()
}

fn revoke_leases(queue: &mut Queue, reader: ReaderId, cx: &mut Context) {
    if let Some(group) = &mut queue.readers[reader].group {
        group.dead_letters.waiting.clear();
    }
    for slot in consumers_of(queue, reader, cx) {
        let consumer = &mut cx.consumers.slots[slot];
        let in_flight = std::mem::take(&mut consumer.in_flight);
        if let Some(credit) = &consumer.config.shared_credit {
            credit.release(in_flight.len());
            cx.wakers.extend(consumer.config.mailbox.notify());
        }
        subscribe::mark_ready(queue, slot, cx);
        subscribe::detach_if_done(queue, slot, cx);
    }
}

/// What the forwarder is told about the source of a reader's messages.
pub(crate) fn dead_letter_config(queue: &Queue, reader: ReaderId, lane_id: LaneId) -> Arc<QueueConfig> {
    let target = match &queue.readers[reader].role {
        ReaderRole::Group(name) => dead_letter_topic(name),
        _ if queue.is_stream() && lane_id == HALF => undecided_topic(&queue.config.name),
        _ => return queue.config.clone(),
    };
    let route = DeadLetterRoute { exchange: String::new(), routing_key: Some(target), at_least_once: true };
    Arc::new(QueueConfig { dead_letter: Some(route), ..(*queue.config).clone() })
}
