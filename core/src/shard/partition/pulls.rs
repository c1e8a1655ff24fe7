//! Reading one partition from an offset. A pull holds nothing: only a commit moves its group.

use futures_channel::oneshot;
use serde::{Deserialize, Serialize};

use super::commits::{self, Puller, Status};
use super::{Attempt, Loaded, Stop, fences, locks, retries};
use crate::shard::context::Context;
use crate::shard::log::entry::{MAIN, ReaderId};
use crate::shard::log::loading;
use crate::shard::queue::Queue;
use crate::shard::topic::GroupConfig;
use crate::shard::views::PartitionView;
use crate::types::error::{Error, Result};
use crate::types::ids::{PartitionId, QueueKey, Seq};
use crate::types::inspect::TraceEvent;
use crate::types::recent::Recent;
use crate::types::topic::{Pulled, PulledMessage, Stored};

/// One answer holds no more than this, unless it is one message.
const MAX_BYTES: usize = 1 << 20;

/// One pull passes over no more messages that its group is done with.
const MAX_SKIPPED: u64 = 4096;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PullRequest {
    pub partition: PartitionId,
    pub offset: u64,
    pub most: usize,
    pub puller: Option<Puller>,
    pub commit: Option<u64>,
    pub source: PullSource,
}

/// From where a pull may take messages. A client may have very many pulls waiting, and only a few that take new memory.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum PullSource {
    Nowhere,
    Cache,
    Disk,
}

/// What is left to do for a pull.
pub(crate) enum Rest {
    Nothing,
    /// These messages are on the disk. Each is given by its offset, its stream offset and its failed attempts.
    Read(Vec<(u64, Seq, u32)>),
    /// There is no message yet. The receiver ends when there may be.
    Wait(oneshot::Receiver<()>),
    /// The next message must wait for another partition, or for the end of a pause.
    Fenced,
}

impl PartitionView<'_> {
    pub(crate) fn pull(
        &mut self,
        key: QueueKey,
        request: &PullRequest,
        config: impl Fn() -> GroupConfig,
        waits: bool,
        loaded: &Loaded,
    ) -> Attempt<(Pulled, Rest)> {
        let (queue, cx) = self.topic(key)?;
        let &PullRequest { partition, offset, .. } = request;
        let found = queue.started()?.get(partition)?;
        let (first, end, unsynced_end) = (found.known_first, found.visible_end(queue.lane(0).synced_end), found.end);
        let mut pulled = Pulled { messages: Vec::new(), next: offset, offsets: first..end, is_moved: false };

        let reader = attend(queue, request, config, loaded, cx)?;
        let moved_to = match reader {
            Some(reader) if commits::position(queue, reader, partition).status == Status::Reset => {
                Some(commits::next_offset(queue, reader, partition, loaded)?)
            }
            // The member's place is in an earlier topic of this name, and it has had none of these messages.
            Some(reader) if offset > unsynced_end && request.commit.is_some() => {
                Some(commits::next_offset(queue, reader, partition, loaded)?)
            }
            _ if offset > unsynced_end => Some(end),
            _ if offset < end && is_gone(queue, partition, offset, loaded)? => {
                pulled.offsets.start = queue.offset_from(partition, 0, loaded)?;
                if pulled.offsets.start <= offset {
                    return Err(
                        Error::Storage(format!("the index of partition {partition} lacks offset {offset}")).into()
                    );
                }
                Some(pulled.offsets.start)
            }
            _ => None,
        };
        if let Some(next) = moved_to {
            return Ok((Pulled { next, is_moved: true, ..pulled }, Rest::Nothing));
        }
        let group = reader.or_else(|| queue.readers.group_named(&request.puller.as_ref()?.group));
        if queue.is_paused(group.unwrap_or(MAIN)) {
            return Ok((pulled, Rest::Fenced));
        }
        let rest = match queue.partitions_mut() {
            Some(partitions) if offset >= end && waits => Rest::Wait(partitions.list[usize::from(partition)].wait(end)),
            _ => pick(queue, reader, request, &mut pulled, loaded, cx)?,
        };
        count_fetched(queue, reader, pulled.messages.len(), cx);
        Ok((pulled, rest))
    }

    /// Counts the messages that were read for a pull.
    pub(crate) fn count_read(&mut self, key: QueueKey, puller: Option<&Puller>, count: usize) {
        let Some(queue) = self.shard.queues.get_mut(key) else { return };
        let reader = puller.and_then(|puller| queue.readers.group_named(&puller.group));
        count_fetched(queue, reader, count, &self.shard.cx);
    }

    /// How many messages the topic has lately taken, or a group has pulled.
    pub(crate) fn recent(&mut self, key: QueueKey, group: Option<&str>) -> Result<Recent> {
        let (queue, cx) = self.topic(key)?;
        let count = match group {
            None => Some(&queue.started()?.sent),
            Some(name) => {
                queue.readers.group_named(name).and_then(|it| queue.readers[it].pulling()).map(|it| &it.fetched)
            }
        };
        Ok(count.map(|count| count.read(cx.clock.now())).unwrap_or_default())
    }
}

/// Finds the puller's group, and takes its commit.
fn attend(
    queue: &mut Queue,
    request: &PullRequest,
    config: impl Fn() -> GroupConfig,
    loaded: &Loaded,
    cx: &mut Context,
) -> Attempt<Option<ReaderId>> {
    let Some(puller) = &request.puller else { return Ok(None) };
    let reader = match request.commit {
        Some(_) => Some(commits::join(queue, puller, config, cx)?),
        None => commits::attend(queue, puller, cx),
    };
    let Some(reader) = reader else { return Ok(None) };
    if let Some(pulling) = queue.readers[reader].pulling_mut() {
        pulling.commits.get_mut(request.partition).puller = puller.client;
    }
    // A pull from where a reset has put the group shows that the member has gone there.
    let is_reset = commits::position(queue, reader, request.partition).status == Status::Reset;
    if let Some(offset) = if is_reset { Some(request.offset) } else { request.commit } {
        commits::take_commit(queue, (reader, puller), (request.partition, offset), None, loaded, cx)?;
    }
    Ok(Some(reader))
}

fn is_gone(queue: &Queue, partition: PartitionId, offset: u64, loaded: &Loaded) -> Attempt<bool> {
    Ok(queue.started()?.seq_at(partition, offset, loaded)?.is_none_or(|seq| seq < queue.retained_from()))
}

/// Goes through the partition from `pulled.next` on, and takes the messages that are in memory. If the first is not, all
/// are left to be read.
fn pick(
    queue: &mut Queue,
    reader: Option<ReaderId>,
    &PullRequest { partition, offset: start, most, source, .. }: &PullRequest,
    pulled: &mut Pulled,
    loaded: &Loaded,
    cx: &mut Context,
) -> Attempt<Rest> {
    let committed = reader.map_or(0, |reader| commits::position(queue, reader, partition).offset);
    let keeper_of_order = reader.filter(|&reader| locks::owner(queue, reader, partition, cx.clock.now()) != 0);
    let limit = keeper_of_order.map_or(Seq::MAX, |reader| fences::limit(queue, reader, partition));
    let (mut to_read, mut bytes) = (Vec::new(), 0);
    for offset in start..pulled.offsets.end.min(start.saturating_add(most as u64 + MAX_SKIPPED)) {
        let seq = match queue.started()?.seq_at(partition, offset, loaded) {
            Ok(Some(seq)) if seq < limit => seq,
            Ok(Some(_)) if offset == start => return Ok(Rest::Fenced),
            Ok(_) | Err(Stop::Need(_)) => break,
            Err(failed) => return Err(failed),
        };
        let attempts = reader.map_or(0, |reader| queue.delivery_state(reader, 0).acks.attempts.get(seq));
        // A first delivery that another kind of member still hides would come again, as a retry, after this commit.
        let is_hidden = |&reader: &ReaderId| queue.delivery_state(reader, 0).acks.deferred.contains(seq);
        if let Some(reader) = if attempts > 0 { keeper_of_order } else { reader.filter(is_hidden) } {
            retries::take_back_into_partition(queue, reader, seq, cx);
        }
        if is_wanted(queue, reader, seq, offset < committed) {
            let item = loading::item_for(queue, 0, seq, cx);
            match item.entry.zip(item.message).filter(|_| to_read.is_empty() && source != PullSource::Nowhere) {
                Some((entry, message)) => {
                    bytes += message.size();
                    if bytes > MAX_BYTES && !pulled.messages.is_empty() {
                        break;
                    }
                    let delivered = TraceEvent::Delivered { consumer: Default::default(), redelivered: attempts > 0 };
                    queue.trace(reader.unwrap_or(MAIN), entry.message_ref(0, seq), cx, |_, _| delivered);
                    let arrived_at = cx.clock.date_of(entry.arrival);
                    let message = Stored { offset: seq, arrived_at, message, topic: queue.key.id };
                    pulled
                        .messages
                        .reserve_exact(most.min((pulled.offsets.end - start) as usize) - pulled.messages.len());
                    pulled.messages.push(PulledMessage { offset, retries: attempts, message });
                }
                None if pulled.messages.is_empty() => to_read.push((offset, seq, attempts)),
                None => break,
            }
        }
        pulled.next = offset + 1;
        if pulled.messages.len() + to_read.len() >= most || (source != PullSource::Disk && !to_read.is_empty()) {
            break;
        }
    }
    Ok(if to_read.is_empty() { Rest::Nothing } else { Rest::Read(to_read) })
}

/// A group's pull leaves out what is done or is a retry, unless it asks on purpose for what the group has passed.
#[inline]
fn is_wanted(queue: &Queue, reader: Option<ReaderId>, seq: Seq, is_committed: bool) -> bool {
    // A repair leaves holes in a stream.
    if queue.delivery_state(MAIN, 0).acks.is_settled(seq) {
        return false;
    }
    let is_resent = queue.topic.as_ref().is_some_and(|topic| topic.resent.contains(seq));
    match reader.map(|reader| &queue.delivery_state(reader, 0).acks) {
        Some(acks) if is_resent || !(is_committed || seq < acks.ack_floor) => {
            !acks.is_settled(seq) && acks.attempts.get(seq) == 0
        }
        _ => !is_resent,
    }
}

fn count_fetched(queue: &mut Queue, reader: Option<ReaderId>, count: usize, cx: &Context) {
    queue.counters.fetched += count as u64;
    if let Some(pulling) = reader.and_then(|reader| queue.readers[reader].pulling_mut()) {
        pulling.fetched.add(count as u64, cx.clock.now());
    }
}
