//! The protocol-neutral form of a message's properties.

use serde::{Deserialize, Serialize};

use super::value::Value;
use crate::types::codec;

/// A message's properties in the form that all protocols share. Persistence and the time to live are fields of the
/// message itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Properties {
    pub content_type: Option<String>,
    pub content_encoding: Option<String>,
    pub priority: Option<u8>,
    pub correlation_id: Option<Vec<u8>>,
    /// Whether the sender's protocol has the correlation id as binary data, even if it reads as text. Never stored.
    #[serde(skip)]
    pub is_correlation_binary: bool,
    /// The name of the queue for replies.
    pub reply_to: Option<String>,
    pub message_id: Option<String>,
    /// Seconds since the Unix epoch.
    pub timestamp: Option<u64>,
    /// The application's name for this type of message.
    pub kind: Option<String>,
    pub user_id: Option<String>,
    pub app_id: Option<String>,
    /// The headers, in the sender's order. A name may repeat.
    pub headers: Vec<(String, Value)>,
}

impl Properties {
    /// The raw properties of a draft in [`DialectId::NATIVE`](crate::DialectId::NATIVE).
    pub fn encode(&self) -> Vec<u8> {
        codec::encode(self)
    }

    pub fn header(&self, name: &str) -> Option<&Value> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| value)
    }

    /// A property by the name that filters have for it.
    pub(crate) fn named(self, name: &str) -> Option<Value> {
        match name {
            "message_id" => self.message_id.map(Value::Text),
            "correlation_id" => self.correlation_id.map(Value::Bytes),
            "user_id" => self.user_id.map(Value::Text),
            "reply_to" => self.reply_to.map(Value::Text),
            "content_type" => self.content_type.map(Value::Text),
            "content_encoding" => self.content_encoding.map(Value::Text),
            "creation_time" => Some(Value::Int(self.timestamp?.checked_mul(1000)?.try_into().ok()?)),
            "group_id" => self.app_id.map(Value::Text),
            _ => None,
        }
    }

    /// Adds headers, in the place of any with the same names.
    pub fn replace_headers(&mut self, headers: Vec<(String, Value)>) {
        self.headers.retain(|(name, _)| headers.iter().all(|(new, _)| new != name));
        self.headers.extend(headers);
    }
}
