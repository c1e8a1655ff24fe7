//! A topic's groups coming, moving and going.

use std::sync::Arc;

use super::{Consignment, HALF, Rules, TopicCommand, Wanted};
use crate::error::{Error, Resource, Result};
use crate::filter::Filter;
use crate::shard::reader::Role;
use crate::shard::{
    Context, DeadLetterRoute, Level, MAIN, Queue, QueueKey, ReaderId, Seq, Settings, Shard, Start, StreamTerms,
};
use crate::topics::{dead_letter_topic, undecided_topic};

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
    pub(crate) fn open_group(&mut self, key: QueueKey, name: &str, start: Start, rules: &Rules) -> Result<bool> {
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
        wanted: Wanted,
    ) -> Result<()> {
        let (queue, reader, cx) = self.group(key, name)?;
        queue.set_filter(reader, filter)?;
        queue.last_used = cx.now;
        queue.reader_mut(reader).managed.iter_mut().zip([wanted]).for_each(|(it, wanted)| it.polls.push(wanted));
        queue.touch(cx);
        Ok(())
    }

    /// Moves the group, and returns where to. It forgets what it was given, so its leases and receipts are void.
    pub(crate) fn reset_group(&mut self, key: QueueKey, name: &str, start: Start) -> Result<Seq> {
        let (queue, reader, cx) = self.group(key, name)?;
        let start = queue.offset_of(start);
        queue.void_leases(reader, cx);
        queue.decide(TopicCommand::Reset { reader, start, epoch: new_epoch() }, cx);
        // A copy, so that verdicts on their way are not taken for the new position's.
        let filter = &mut queue.reader_mut(reader).filter;
        *filter = filter.as_deref().cloned().map(Arc::new);
        queue.touch(cx);
        Ok(start)
    }

    pub(crate) fn delete_group(&mut self, key: QueueKey, name: &str) -> Result<()> {
        let (queue, reader, cx) = self.group(key, name)?;
        if !queue.reader(reader).members.is_empty() {
            return Err(Error::WrongState { resource: queue.group_resource(name), state: "in use" });
        }
        queue.void_leases(reader, cx);
        let left = queue.consumers_of(reader, cx);
        queue.abandoned.retain(|slot| !left.contains(slot));
        left.into_iter().for_each(|slot| queue.detach(slot, cx));
        queue.decide(TopicCommand::DropGroup { reader }, cx);
        Ok(())
    }

    /// Appends a copy of the message that was at offset `original`, for this group alone or with none for all. It does
    /// nothing while an earlier copy is still waiting.
    pub(crate) fn resend(
        &mut self,
        key: QueueKey,
        group: Option<&str>,
        original: Seq,
        copy: Consignment,
    ) -> Result<()> {
        let reader = group.map_or(Ok(MAIN), |name| self.group(key, name).map(|(_, reader, _)| reader))?;
        let (queue, _) = self.topic_or_gone(key)?;
        let (seq, readers) = (queue.lane(0).end(), &queue.readers);
        let is_waiting = |reader: ReaderId, copy: Seq| {
            readers[reader as usize].tracks.first().is_some_and(|track| !track.progress.is_settled(copy))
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
        self.consign(key, copy);
        if reader != MAIN {
            let (queue, cx) = self.topic_or_gone(key)?;
            queue.decide(TopicCommand::Resend { reader, seq }, cx);
        }
        Ok(())
    }
}

impl Queue {
    fn group_resource(&self, name: &str) -> Resource {
        Resource::in_vhost("group", &format!("{name}' of topic '{}", self.settings.name), &self.settings.vhost)
    }

    fn open_group(&mut self, name: &str, start: Start, rules: &Rules, cx: &mut Context) -> Result<(ReaderId, bool)> {
        let known = self.group_named(name);
        let reader = match known {
            Some(reader) => reader,
            None if self.readers.iter().filter(|reader| reader.managed.is_some()).count() >= MAX_GROUPS => {
                return Err(Error::LimitReached { what: "group", limit: MAX_GROUPS as u64, resource: self.resource() });
            }
            None => self.open_reader(StreamTerms { start, group: Some(name.to_owned()), filter: None }, cx)?,
        };
        let current = self.reader(reader).managed.as_ref().map(|managed| &managed.rules);
        if current.is_none_or(|current| current != rules && (rules.is_own || !current.is_own)) {
            self.decide(TopicCommand::SetRules { reader, rules: rules.clone(), epoch: new_epoch() }, cx);
        }
        Ok((reader, known.is_none()))
    }

    fn consumers_of(&self, reader: ReaderId, cx: &Context) -> Vec<usize> {
        self.attached.iter().copied().filter(|&slot| cx.consumers.slots[slot].reader == reader).collect()
    }

    fn void_leases(&mut self, reader: ReaderId, cx: &mut Context) {
        self.reader_mut(reader).managed.iter_mut().for_each(|managed| managed.exit.line.clear());
        for slot in self.consumers_of(reader, cx) {
            let consumer = &mut cx.consumers.slots[slot];
            let held = std::mem::take(&mut consumer.held);
            if let Some(credit) = &consumer.demand.shared_credit {
                credit.release(held.len());
                cx.wakers.extend(consumer.demand.mailbox.nudge());
            }
            self.offer_turn(slot, cx);
            self.detach_if_done(slot, cx);
        }
    }

    /// What the forwarder is told about the source of a reader's messages.
    pub(in crate::shard) fn exit_settings(&self, reader: ReaderId, level: Level) -> Arc<Settings> {
        let target = match &self.reader(reader).role {
            Role::Group(name) => dead_letter_topic(name),
            _ if self.is_stream() && level == HALF => undecided_topic(&self.settings.name),
            _ => return self.settings.clone(),
        };
        let route = DeadLetterRoute { exchange: String::new(), routing_key: Some(target), insist: true };
        Arc::new(Settings { dead_letter: Some(route), ..(*self.settings).clone() })
    }
}
