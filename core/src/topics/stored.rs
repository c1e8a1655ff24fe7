use serde::{Deserialize, Serialize};

use super::DEAD_LETTERS_OF;
use crate::broker::Broker;
use crate::message::{Message, Properties};
use crate::shard::{QueueId, Seq, Settings};

/// A message that a topic holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stored {
    pub offset: u64,
    /// In milliseconds since the Unix epoch.
    pub arrived_at: u64,
    pub message: Message,
    pub(crate) topic: QueueId,
}

/// Where a group's dead letter came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Origin {
    pub topic: String,
    pub group: String,
    pub offset: u64,
    pub(crate) topic_id: QueueId,
}

impl Origin {
    /// `source` is what a topic tells the forwarder about one of its groups.
    pub(crate) fn of(source: &Settings, offset: Seq) -> Option<Self> {
        let group = source.dead_letter.as_ref()?.routing_key.as_ref()?.strip_prefix(DEAD_LETTERS_OF)?.to_owned();
        Some(Self { topic: source.name.to_string(), group, offset, topic_id: source.queue_id })
    }
}

impl Stored {
    /// As the sender gave them. A message without an id gets one, which it keeps as a dead letter.
    pub fn properties(&self, broker: &Broker) -> Properties {
        let mut properties = broker.properties(&self.message);
        if properties.message_id.as_ref().is_none_or(String::is_empty) {
            let origin = self.origin().map(|origin| (origin.topic_id, origin.offset));
            properties.message_id = Some(made_up_id(origin.unwrap_or((self.topic, self.offset))));
        }
        properties
    }

    pub fn origin(&self) -> Option<Origin> {
        self.message.parts().annotations()?.origin
    }
}

pub(crate) fn made_up_id((topic, offset): (QueueId, Seq)) -> String {
    format!("{topic:016X}{offset:016X}")
}

/// The offset for which [`made_up_id`] gives `id`.
pub(super) fn offset_in_id(topic: QueueId, id: &str) -> Option<Seq> {
    u64::from_str_radix(id.get(16..)?, 16).ok().filter(|&offset| made_up_id((topic, offset)) == id)
}
