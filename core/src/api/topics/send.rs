//! Sending a batch to a topic.

use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::api::topics::Topics;
use crate::broker::auth::Right;
use crate::broker::publish::PublishBuffer;
use crate::broker::topology::Hop;
use crate::shard::{DELAYED, Hold, Placed};
use crate::types::codec;
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::key_bucket;
use crate::types::message::{Draft, Properties, Value};
use crate::types::time::{LONGEST, millis};
use crate::types::topic::{DELIVER_AT, time_in, write_handle};

/// A batch is taken in one hold of its shard's lock. One message may be as large as any other.
const MAX_BATCH_LEN: usize = 100_000;
const MAX_BATCH_BYTES: usize = 64 << 20;

/// A message for a topic. Its [`Labels`](super::Labels) are among the properties.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outgoing {
    pub properties: Properties,
    pub body: Bytes,
    pub half: Option<Half>,
    /// Holds it back for this long, whatever the wall clock does. Otherwise its delivery time does, if it has one.
    pub delay: Option<Duration>,
}

/// Keeps a message from consumers until its transaction is committed.
#[derive(Clone, Debug, Default)]
pub struct Half {
    /// The producer that gets the transaction check first, by the name given to [`Topics::await_checks`].
    pub producer: String,
    /// The time until the first check, if not the broker's.
    pub check_after: Option<Duration>,
}

/// What became of a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sent {
    /// The message is stored at this offset.
    Stored(u64),
    /// The message is delayed. This is the handle for [`Topics::recall`].
    Delayed(String),
    /// The message awaits its commit. This is the id for [`Topics::end_transaction`].
    Half(String),
    /// The message was dropped, because the topic has already seen its id.
    Duplicate,
}

impl Outgoing {
    pub fn new(properties: Properties, body: Bytes) -> Self {
        Self { properties, body, half: None, delay: None }
    }
}

pub(super) fn hash_of_producer(name: &str) -> u32 {
    key_bucket(Value::from(name).into_order_key())
}

impl Topics<'_> {
    /// Sends all of the messages or none, and returns once they are as safe as the topic promises. It takes the
    /// permission to write to the topic's name.
    pub async fn send(self, topic: &str, messages: &[Outgoing]) -> Result<Vec<Sent>> {
        let found = self.client.authorize(|_| self.client.locate_topic(Right::Write, topic)).await?;
        self.client.await_memory().await?;
        let buffer = self.stage_batch(topic, &Hop::to_topic(found.addr, found.config), messages)?;
        if messages.is_empty() {
            return Ok(Vec::new());
        }
        let shared = &self.client.broker().0;
        let since = Instant::now();
        self.require_disk_space(topic)?;
        let placed = shared
            .send_to_topic(self.client.session().id, found.addr, buffer.finish(&shared.environment.budget))
            .await?;
        self.client.count_sent(messages.iter().map(|message| message.body.len()), since);
        let id = found.addr.key.id;
        let describe = |(placed, message): (Placed, &Outgoing)| match placed {
            Placed::At(0, offset) | Placed::InPartition(offset, ..) => Sent::Stored(offset),
            Placed::At(DELAYED, seq) => Sent::Delayed(write_handle(
                id,
                DELAYED,
                seq,
                message.properties.message_id.as_deref().unwrap_or_default(),
            )),
            Placed::At(lane_id, seq) => Sent::Half(write_handle(id, lane_id, seq, "tx")),
            Placed::Duplicate | Placed::DelayedAt(..) | Placed::NoPartition | Placed::NoTopic | Placed::Refused => {
                Sent::Duplicate
            }
        };
        Ok(placed.into_iter().zip(messages).map(describe).collect())
    }

    #[inline]
    pub(super) fn require_disk_space(self, topic: &str) -> Result<()> {
        let shared = &self.client.broker().0;
        if shared.environment.health.disk_is_low() {
            let resource = Resource::in_vhost("topic", topic, self.client.vhost());
            return Err(Error::LimitReached {
                what: "free disk space",
                limit: shared.options.disk_free_floor,
                resource,
            });
        }
        Ok(())
    }

    fn stage_batch(self, topic: &str, hop: &Hop, messages: &[Outgoing]) -> Result<PublishBuffer> {
        if messages.len() > MAX_BATCH_LEN {
            return Err(Error::invalid("messages", format!("a batch may have at most {MAX_BATCH_LEN}")));
        }
        let shared = &self.client.broker().0;
        let first_check = shared.options.topics.first_check;
        let latest = shared.environment.clock.date().saturating_add(LONGEST);
        let mut buffer = PublishBuffer::default();
        let mut encoded = Vec::new();
        for (index, Outgoing { properties, body, half, delay }) in messages.iter().enumerate() {
            self.client.check_size(body.len() as u64)?;
            properties.user_id.iter().try_for_each(|claimed| self.client.check_user_id(claimed))?;
            if properties.header(DELIVER_AT).is_some_and(|time| time_in(time).is_none_or(|time| time > latest)) {
                let problem = "it must be milliseconds since the Unix epoch, and at most ten years ahead";
                return Err(Error::invalid("delivery time", problem));
            }
            encoded.clear();
            codec::encode_into(properties, &mut encoded);
            let mut draft = Draft::new(b"", topic.as_bytes(), body);
            draft.properties = &encoded;
            draft.persistent = true;
            let hold = match half {
                Some(half) => Some(Hold::Half {
                    producer: hash_of_producer(&half.producer).into(),
                    check_after: millis(half.check_after.unwrap_or(first_check)).min(LONGEST),
                }),
                None => delay.map(|delay| Hold::For(millis(delay).min(LONGEST))),
            };
            buffer.push(hop, &draft, 1, hold, &shared.environment.dialects)?;
            let count = hop.config.as_ref().map_or(0, |config| config.partition_count());
            if buffer.newest_partition().is_some_and(|partition| partition >= count) {
                return Err(Error::no_partition(count));
            }
            if self.client.is_traced() {
                self.client.firehose().copy_publish(&draft, vec![topic.to_owned()]);
            }
            if index > 0 && buffer.size().0 > MAX_BATCH_BYTES {
                return Err(Error::TooLong { what: "a batch", limit: MAX_BATCH_BYTES });
            }
        }
        Ok(buffer)
    }
}
