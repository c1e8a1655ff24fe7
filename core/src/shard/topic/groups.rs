//! A topic's groups coming, moving and going.

use std::sync::Arc;

use super::polls::PollRequest;
use super::{GroupConfig, HALF, TopicCommand};
use crate::filter::Filter;
use crate::shard::Shard;
use crate::shard::context::Context;
use crate::shard::log::entry::{MAIN, ReaderId};
use crate::shard::queue::Queue;
use crate::shard::queue::publish::Publishes;
use crate::shard::queue::stream::{StreamOptions, StreamStart};
use crate::shard::reader::ReaderRole;
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::{LaneId, QueueKey, Seq};
use crate::types::names::{dead_letter_topic, undecided_topic};
use crate::types::queue_config::{DeadLetterRoute, QueueConfig};

/// Each is looked at whenever its topic is served.
const MAX_GROUPS: usize = 10_000;

/// Tells a group from its own past, and from the group that had its place before. Timers add small counts to it.
fn new_epoch() -> u32 {
    fastrand::u32(1..1 << 31)
}

impl Shard {
    pub(super) fn topic_or_gone(&mut self, key: QueueKey) -> Result<(&mut Queue, &mut Context)> {
        self.topic(key).ok_or_else(Error::topic_gone)
    }

    fn group(&mut self, key: QueueKey, name: &str) -> Result<(&mut Queue, ReaderId, &mut Context)> {
        let (queue, cx) = self.topic_or_gone(key)?;
        let reader = queue.group_named(name).ok_or_else(|| Error::NotFound(queue.group_resource(name)))?;
        Ok((queue, reader, cx))
    }

    /// Creates the group at `start` if it is new, and returns whether it is. Rules of its own replace any; the
    /// broker's replace only the broker's.
    pub(crate) fn open_group(
        &mut self,
        key: QueueKey,
        name: &str,
        start: StreamStart,
        rules: &GroupConfig,
    ) -> Result<bool> {
        let (queue, cx) = self.topic_or_gone(key)?;
        queue.open_group(name, start, rules, cx).map(|(_, is_new)| is_new)
    }

    pub(crate) fn filter_of_group(&self, key: QueueKey, name: &str) -> Option<Arc<Filter>> {
        let queue = self.queues.get(key)?;
        queue.reader(queue.group_named(name)?).filter.clone()
    }

    /// Adds a poll to a group that exists, and makes its filter the group's.
    pub(crate) fn poll(
        &mut self,
        key: QueueKey,
        name: &str,
        filter: Option<Arc<Filter>>,
        wanted: PollRequest,
    ) -> Result<()> {
        let (queue, reader, cx) = self.group(key, name)?;
        queue.set_filter(reader, filter)?;
        queue.last_used = cx.now;
        queue.reader_mut(reader).group.iter_mut().zip([wanted]).for_each(|(it, wanted)| it.polls.push(wanted));
        queue.mark_dirty(cx);
        Ok(())
    }

    /// Moves the group, and returns where to. It forgets what it was given, so its leases and receipts are void.
    pub(crate) fn reset_group(&mut self, key: QueueKey, name: &str, start: StreamStart) -> Result<Seq> {
        let (queue, reader, cx) = self.group(key, name)?;
        let start = queue.offset_of(start);
        queue.revoke_leases(reader, cx);
        queue.log_topic_command(TopicCommand::Reset { reader, start, epoch: new_epoch() }, cx);
        // A copy, so that verdicts on their way are not taken for the new position's.
        let filter = &mut queue.reader_mut(reader).filter;
        *filter = filter.as_deref().cloned().map(Arc::new);
        queue.mark_dirty(cx);
        Ok(start)
    }

    pub(crate) fn delete_group(&mut self, key: QueueKey, name: &str) -> Result<()> {
        let (queue, reader, cx) = self.group(key, name)?;
        if !queue.reader(reader).members.is_empty() {
            return Err(Error::WrongState { resource: queue.group_resource(name), state: "in use" });
        }
        queue.revoke_leases(reader, cx);
        let left = queue.consumers_of(reader, cx);
        queue.returning.retain(|slot| !left.contains(slot));
        left.into_iter().for_each(|slot| queue.detach(slot, cx));
        queue.log_topic_command(TopicCommand::DropGroup { reader }, cx);
        Ok(())
    }

    /// Appends a copy of the message that was at offset `original`, for this group alone or with none for all. It does
    /// nothing while an earlier copy is still waiting.
    pub(crate) fn resend(&mut self, key: QueueKey, group: Option<&str>, original: Seq, copy: Publishes) -> Result<()> {
        let reader = group.map_or(Ok(MAIN), |name| self.group(key, name).map(|(_, reader, _)| reader))?;
        let (queue, _) = self.topic_or_gone(key)?;
        let (seq, readers) = (queue.lane(0).end(), &queue.readers);
        let is_waiting = |reader: ReaderId, copy: Seq| {
            readers[reader as usize]
                .delivery_states
                .first()
                .is_some_and(|delivery_state| !delivery_state.acks.is_settled(copy))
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
        self.admit(copy, &mut []);
        if reader != MAIN {
            let (queue, cx) = self.topic_or_gone(key)?;
            queue.log_topic_command(TopicCommand::Resend { reader, seq }, cx);
        }
        Ok(())
    }
}

impl Queue {
    fn group_resource(&self, name: &str) -> Resource {
        Resource::in_vhost("group", &format!("{name}' of topic '{}", self.settings.name), &self.settings.vhost)
    }

    fn open_group(
        &mut self,
        name: &str,
        start: StreamStart,
        rules: &GroupConfig,
        cx: &mut Context,
    ) -> Result<(ReaderId, bool)> {
        let known = self.group_named(name);
        let reader = match known {
            Some(reader) => reader,
            None if self.readers.iter().filter(|reader| reader.group.is_some()).count() >= MAX_GROUPS => {
                return Err(Error::LimitReached { what: "group", limit: MAX_GROUPS as u64, resource: self.resource() });
            }
            None => self.open_reader(StreamOptions { start, group: Some(name.to_owned()), filter: None }, cx)?,
        };
        let current = self.reader(reader).group.as_ref().map(|group| &group.rules);
        if current.is_none_or(|current| current != rules && (rules.is_own || !current.is_own)) {
            self.log_topic_command(
                TopicCommand::ConfigureGroup { reader, rules: rules.clone(), epoch: new_epoch() },
                cx,
            );
        }
        Ok((reader, known.is_none()))
    }

    fn consumers_of(&self, reader: ReaderId, cx: &Context) -> Vec<usize> {
        self.attached.iter().copied().filter(|&slot| cx.consumers.slots[slot].reader == reader).collect()
    }

    fn revoke_leases(&mut self, reader: ReaderId, cx: &mut Context) {
        self.reader_mut(reader).group.iter_mut().for_each(|group| group.dead_letters.line.clear());
        for slot in self.consumers_of(reader, cx) {
            let consumer = &mut cx.consumers.slots[slot];
            let in_flight = std::mem::take(&mut consumer.in_flight);
            if let Some(credit) = &consumer.config.shared_credit {
                credit.release(in_flight.len());
                cx.wakers.extend(consumer.config.mailbox.notify());
            }
            self.mark_ready(slot, cx);
            self.detach_if_done(slot, cx);
        }
    }

    /// What the forwarder is told about the source of a reader's messages.
    pub(in crate::shard) fn dead_letter_config(&self, reader: ReaderId, lane_id: LaneId) -> Arc<QueueConfig> {
        let target = match &self.reader(reader).role {
            ReaderRole::Group(name) => dead_letter_topic(name),
            _ if self.is_stream() && lane_id == HALF => undecided_topic(&self.settings.name),
            _ => return self.settings.clone(),
        };
        let route = DeadLetterRoute { exchange: String::new(), routing_key: Some(target), at_least_once: true };
        Arc::new(QueueConfig { dead_letter: Some(route), ..(*self.settings).clone() })
    }
}
