//! Sending to topics without waiting, for a protocol whose every send wants to hear where its messages went.

use std::collections::VecDeque;
use std::time::Duration;

use crate::api::client::Client;
use crate::broker::auth::Right;
use crate::broker::members::hash_of_producer_group;
use crate::broker::meters::Count;
use crate::broker::publish::PublishBuffer;
use crate::broker::shards::barrier::{Barrier, Barriers};
use crate::broker::topology::Hop;
use crate::shard::{BatchOutcome, DELAYED, Hold, Placed};
use crate::types::error::{Error, Result};
use crate::types::ids::{PartitionId, QueueId};
use crate::types::message::record::Draft;
use crate::types::shard_id::ShardId;
use crate::types::time::{LONGEST, millis};
use crate::types::topic::{MessageNumber, write_handle};

/// This much is submitted without waiting for a flush, which keeps each hold of a lock short.
const MAX_STAGED: (usize, usize) = (1 << 20, 2048);

/// When a message enters its topic.
#[derive(Clone, Copy, Debug)]
pub enum When<'a> {
    /// At once, unless it has a delivery time among its headers.
    Now,
    /// In milliseconds since the Unix epoch.
    At(u64),
    After(Duration),
    /// When its transaction is committed. Only a producer of this group is asked about it.
    Committed {
        producer_group: &'a str,
        check_after: Option<Duration>,
    },
}

/// Where the messages of one send went.
pub struct Accepted<'a> {
    topic: QueueId,
    placed: &'a [Placed],
}

impl Accepted<'_> {
    /// The number of each message. That of a duplicate names none.
    pub fn numbers(&self) -> impl Iterator<Item = MessageNumber> {
        self.placed.iter().map(|placed| match *placed {
            Placed::InPartition(seq, ..) => MessageNumber::new(self.topic, 0, seq),
            Placed::At(lane_id, seq) => MessageNumber::new(self.topic, lane_id, seq),
            _ => MessageNumber::of_nothing(self.topic),
        })
    }

    /// The partition and the offset of the first message that has entered the topic.
    pub fn place(&self) -> Option<(u16, u64)> {
        self.placed.iter().find_map(|placed| match *placed {
            Placed::InPartition(_, partition, offset) => Some((partition, offset)),
            _ => None,
        })
    }

    /// If the first message is delayed, its handle for [`Topics::recall`](super::Topics::recall), which returns `id`.
    pub fn recall_handle(&self, id: &str) -> Option<String> {
        let Placed::At(DELAYED, seq) = *self.placed.first()? else { return None };
        Some(write_handle(self.topic, DELAYED, seq, id))
    }
}

/// One client's sends that have no outcome yet. Each has a token of the adapter's, which comes back with the outcome.
///
/// [Stage](Self::stage) all that a read has brought, [flush](Self::flush), and [take the outcomes](Self::take_outcomes)
/// after each [`Client::poll_events`]. Stop staging while the client is throttled, or while [many](Self::len) are open.
pub struct Sends<T> {
    /// One for each shard, so that a shard that is out of reach holds up no outcomes of the others.
    lines: Vec<Line<T>>,
    len: usize,
}

struct Line<T> {
    shard: ShardId,
    buffer: PublishBuffer,
    staged: Vec<Send<T>>,
    /// The size of the last buffer, which is likely that of the next.
    expected: (usize, usize),
    submitted: VecDeque<(Barriers, Vec<Placed>, Vec<Send<T>>)>,
}

struct Send<T> {
    token: T,
    topic: QueueId,
    partitions: PartitionId,
    messages: usize,
}

impl<T> Default for Sends<T> {
    fn default() -> Self {
        Self { lines: Vec::new(), len: 0 }
    }
}

impl<T> Sends<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Stages all of the messages or none. It takes the permission to write to the topic's name.
    pub fn stage<'a>(
        &mut self,
        client: &mut Client,
        topic: &str,
        drafts: impl Iterator<Item = Draft<'a>> + Clone,
        when: When<'_>,
        token: T,
    ) -> Result<()> {
        let found = client.locate_topic(Right::Write, topic)?;
        client.topics().require_disk_space(topic)?;
        let hold = hold_for(when, client)?;
        let (shard, partitions) = (found.addr.shard, found.config.partition_count());
        let index = self.lines.iter().position(|line| line.shard == shard).unwrap_or_else(|| {
            let (buffer, staged, expected, submitted) = Default::default();
            self.lines.push(Line { shard, buffer, staged, expected, submitted });
            self.lines.len() - 1
        });
        let line = &mut self.lines[index];
        if line.buffer.is_empty() {
            line.buffer.reserve(line.expected);
        }
        let (hop, before) = (Hop::to_topic(found.addr, found.config), line.buffer.size());
        let pushed = drafts.clone().try_for_each(|draft| {
            client.check_size(draft.body.len() as u64)?;
            line.buffer.push(&hop, &draft, 1, hold, &client.broker().0.environment.dialects)
        });
        pushed.inspect_err(|_| line.buffer.truncate(before))?;
        drafts.for_each(|draft| client.count_staged(&draft, topic));
        let (bytes, publishes) = line.buffer.size();
        line.staged.push(Send { token, topic: hop.addr.key.id, partitions, messages: publishes - before.1 });
        self.len += 1;
        if bytes >= MAX_STAGED.0 || publishes >= MAX_STAGED.1 {
            line.flush(client);
        }
        Ok(())
    }

    /// Hands what is staged to the topics.
    pub fn flush(&mut self, client: &mut Client) {
        self.lines.iter_mut().filter(|line| !line.staged.is_empty()).for_each(|line| line.flush(client));
    }

    /// Gives out the sends whose messages are as safe as their topic promises, and those that have failed.
    pub fn take_outcomes(&mut self, client: &mut Client, mut take: impl FnMut(T, Result<Accepted<'_>>)) {
        for line in &mut self.lines {
            while let Some((barriers, placed, sends)) =
                line.submitted.pop_front_if(|(barriers, ..)| barriers.iter().all(Barrier::is_passed))
            {
                let mut rest = match barriers.first().and_then(Barrier::outcome) {
                    Some(BatchOutcome::Applied { placed, .. }) => &placed[..],
                    Some(_) => &[],
                    None => &placed[..],
                };
                self.len -= sends.len();
                for Send { token, topic, partitions, messages } in sends {
                    let outcome = match rest.split_off(..messages) {
                        Some([Placed::NoTopic, ..]) => Err(Error::topic_gone()),
                        Some([Placed::NoPartition, ..]) => Err(Error::no_partition(partitions)),
                        Some(placed) => Ok(Accepted { topic, placed }),
                        None => Err(Error::Unavailable("the nodes that keep the topic cannot be reached".into())),
                    };
                    client.count_outcome(if outcome.is_ok() { Count::Confirmed } else { Count::Refused }, messages);
                    take(token, outcome);
                }
            }
        }
    }
}

impl<T> Line<T> {
    fn flush(&mut self, client: &mut Client) {
        let (bytes, publishes) = self.buffer.size();
        self.expected = ((bytes + bytes / 8).min(MAX_STAGED.0), publishes.min(MAX_STAGED.1));
        let publishes = std::mem::take(&mut self.buffer).finish(client.broker().memory_budget());
        let (barriers, placed) = client.submit_to_topics(self.shard, publishes);
        self.submitted.push_back((barriers, placed, std::mem::take(&mut self.staged)));
    }
}

#[inline]
fn hold_for(when: When<'_>, client: &Client) -> Result<Option<Hold>> {
    let too_late = || Err(Error::invalid("delivery time", "it must be at most ten years ahead"));
    Ok(Some(match when {
        When::Now => return Ok(None),
        When::At(date) if date > client.broker().date().saturating_add(LONGEST) => return too_late(),
        When::At(date) => Hold::Until(date),
        When::After(delay) if millis(delay) > LONGEST => return too_late(),
        When::After(delay) => Hold::For(millis(delay)),
        When::Committed { producer_group, check_after } => {
            let first_check = client.broker().options().topics.first_check;
            let check_after = millis(check_after.unwrap_or(first_check)).min(LONGEST);
            Hold::Half { producer: hash_of_producer_group(producer_group), check_after }
        }
    }))
}
