//! A message as a topic returns it, with its id and its origin.

use serde::{Deserialize, Serialize};

use super::MessageNumber;
use super::labels::{KEYS, each_key};
use crate::types::ids::{QueueId, Seq};
use crate::types::message::{Dialects, Message, Properties, Value};
use crate::types::names::DEAD_LETTERS_OF;
use crate::types::queue_config::QueueConfig;

/// A message that a topic holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stored {
    pub offset: u64,
    /// When it arrived, in milliseconds since the Unix epoch.
    pub arrived_at: u64,
    pub message: Message,
    pub(crate) topic: QueueId,
}

/// Where a group's dead letter, or an undecided transaction, came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Origin {
    pub topic: String,
    /// Empty for an undecided transaction.
    pub group: String,
    pub offset: u64,
    pub(crate) topic_id: QueueId,
}

impl Origin {
    pub fn number(&self) -> MessageNumber {
        MessageNumber::new(self.topic_id, 0, self.offset)
    }

    /// `source` is what a topic tells the forwarder. A message that was resent keeps its `earlier` offset, and so its id.
    pub(crate) fn of(source: &QueueConfig, offset: Seq, earlier: Option<&Self>) -> Option<Self> {
        let target = source.dead_letter.as_ref()?.routing_key.as_ref()?;
        let group = target.strip_prefix(DEAD_LETTERS_OF).unwrap_or_default().to_owned();
        let offset =
            earlier.filter(|earlier| earlier.topic_id == source.queue_id).map_or(offset, |earlier| earlier.offset);
        Some(Self { topic: source.name.to_string(), group, offset, topic_id: source.queue_id })
    }
}

impl Stored {
    /// Its number, unless it is a delayed or a half message.
    #[inline]
    pub fn number(&self) -> MessageNumber {
        MessageNumber::new(self.topic, 0, self.offset)
    }

    /// The properties as the sender gave them. A message without an id gets one, which it keeps as a dead letter.
    pub(crate) fn properties(&self, dialects: &Dialects) -> Properties {
        let parts = self.message.parts();
        let mut properties = dialects.get(parts.dialect).decode(parts.properties);
        if properties.message_id.as_ref().is_none_or(String::is_empty) {
            properties.message_id = Some(stand_in_id(&self.message, (self.topic, self.offset)));
        }
        properties
    }

    /// `None` for a dead letter that has been resent to its own topic.
    #[inline]
    pub fn origin(&self) -> Option<Origin> {
        let annotations = self.message.parts().annotations()?;
        annotations.last_death().is_some().then_some(annotations.origin)?
    }
}

/// Generates the id of a message that has none, from its topic and offset.
fn stand_in_id(message: &Message, place: (QueueId, Seq)) -> String {
    let origin = message.parts().annotations().and_then(|annotations| annotations.origin);
    made_up_id(origin.map_or(place, |origin| (origin.topic_id, origin.offset)))
}

/// What a name in a filter stands for: a header, or else what RocketMQ or AMQP 1.0 means by it.
pub(crate) fn filtered_value(
    message: &Message,
    place: (QueueId, Seq),
    name: &str,
    dialects: &Dialects,
) -> Option<Value> {
    let parts = message.parts();
    let dialect = dialects.get(parts.dialect);
    let added = name.starts_with("x-").then(|| parts.annotations()?.header(name)).flatten();
    added.or_else(|| dialect.header(parts.properties, name)).or_else(|| match name {
        "KEYS" => {
            let mut keys = Vec::new();
            each_key(&dialect.header(parts.properties, KEYS)?, &mut |key| keys.push(key.to_owned()));
            Some(keys.join(" ").into())
        }
        "UNIQ_KEY" => {
            let id = dialect.message_id(parts.properties).filter(|id| !id.is_empty());
            Some(id.unwrap_or_else(|| stand_in_id(message, place)).into())
        }
        _ => match name.split_once('.')? {
            ("header" | "h", "priority") => Some(Value::Int(parts.priority.into())),
            ("header" | "h", "durable") => Some(Value::Bool(parts.persistent)),
            ("properties" | "p", name) => dialect.property(parts.properties, name),
            ("application_properties" | "a", name) => dialect.application_property(parts.properties, name),
            ("message_annotations" | "m", name) => dialect.header(parts.properties, name),
            _ => None,
        },
    })
}

pub(crate) fn made_up_id((topic, offset): (QueueId, Seq)) -> String {
    format!("{topic:016X}{offset:016X}")
}

/// The offset for which [`made_up_id`] gives `id`.
pub(crate) fn offset_in_id(topic: QueueId, id: &str) -> Option<Seq> {
    u64::from_str_radix(id.get(16..)?, 16).ok().filter(|&offset| made_up_id((topic, offset)) == id)
}
