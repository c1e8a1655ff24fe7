//! Publishing to a topic. Requests that arrive together are merged, so that they share one fsync.

use crossdock_core::Client;
use crossdock_core::topics::{self, Half, Outgoing};

use super::fault::{about_message, invalid, refusal, required};
use super::{Result, message, time};
use crate::v1::sent::Outcome;
use crate::v1::{Message, PublishRequest, PublishResponse, Sent, Transaction};

/// Requests are sent together up to this many bytes, with each message counted as at least [`MIN_MESSAGE_BYTES`].
const MAX_BATCH_BYTES: usize = 1 << 20;
const MIN_MESSAGE_BYTES: usize = 128;

/// The messages of one or more requests, which the topic takes all or none of.
pub(super) struct TopicBatch {
    topic: String,
    messages: Vec<Outgoing>,
    /// For each request, how many messages it has and whether it wants a response.
    requests: Vec<(usize, bool)>,
    bytes: usize,
}

impl TopicBatch {
    pub(super) fn new(sender: &Client, topic: String, request: PublishRequest) -> Result<Self> {
        let half = request.transaction.map(half).transpose()?;
        let count = request.messages.len();
        let requests = vec![(request.messages.len(), !request.one_way)];
        let mut this = Self { topic, messages: Vec::with_capacity(count), requests, bytes: MIN_MESSAGE_BYTES };
        for (index, message) in request.messages.into_iter().enumerate() {
            this.add(sender, message, half.clone()).map_err(|status| about_message(index, &status))?;
        }
        Ok(this)
    }

    fn add(&mut self, sender: &Client, mut message: Message, half: Option<Half>) -> Result<()> {
        if message.time_to_live.is_some() {
            return Err(invalid("'time_to_live' is for queues: a topic keeps messages for its retention"));
        }
        sender.check_size(message.body.len() as u64).map_err(refusal)?;
        let mut properties = Default::default();
        let delay = message.delay(sender.broker())?;
        if message.has_properties() {
            properties = message.take_properties(sender)?;
            self.bytes += message::encode(&properties)?.len();
        }
        self.bytes += message.body.len().max(MIN_MESSAGE_BYTES);
        let mut outgoing = Outgoing::new(properties, message.body);
        outgoing.half = half;
        outgoing.delay = delay;
        self.messages.push(outgoing);
        Ok(())
    }

    /// Returns `next` if it cannot join this batch.
    pub(super) fn try_merge(&mut self, next: Self) -> Option<Self> {
        if next.topic != self.topic || self.bytes + next.bytes > MAX_BATCH_BYTES {
            return Some(next);
        }
        self.messages.extend(next.messages);
        self.requests.extend(next.requests);
        self.bytes += next.bytes;
        None
    }

    pub(super) async fn send(self, sender: &Client) -> Result<Vec<PublishResponse>> {
        let mut all = sender.topics().send(&self.topic, &self.messages).await.map_err(refusal)?.into_iter().map(sent);
        let answer = |(count, is_wanted): (usize, bool)| {
            let sent = all.by_ref().take(count).collect();
            is_wanted.then_some(PublishResponse { sent, ..PublishResponse::default() })
        };
        Ok(self.requests.into_iter().filter_map(answer).collect())
    }
}

fn half(Transaction { producer, check_after }: Transaction) -> Result<Half> {
    Ok(Half {
        producer: required("producer", producer)?,
        check_after: time::optional_duration("check_after", check_after)?,
    })
}

fn sent(sent: topics::Sent) -> Sent {
    let outcome = match sent {
        topics::Sent::Stored(offset) => Outcome::Offset(offset),
        topics::Sent::Delayed(handle) => Outcome::RecallHandle(handle),
        topics::Sent::Half(id) => Outcome::TransactionId(id),
        topics::Sent::Duplicate => Outcome::Duplicate(true),
    };
    Sent { outcome: Some(outcome) }
}
