//! Explains in words why a binding does or does not match a message.

use super::headers::HeaderMatch;
use super::{HashOn, Matcher, MessageFields};
use crate::types::message::Table;

impl Matcher {
    /// An empty matcher of the same type.
    pub(crate) fn without_bindings(&self) -> Self {
        match self {
            Self::Direct(_) => Self::Direct(Default::default()),
            Self::Fanout(_) => Self::Fanout(Default::default()),
            Self::Random(_) => Self::Random(Default::default()),
            Self::Topic(_) => Self::Topic(Default::default()),
            Self::Headers(_) => Self::Headers(Default::default()),
            Self::Hash(on, _) => Self::Hash(on.clone(), Vec::new()),
        }
    }

    /// `key` and `arguments` are the binding's, and `keys` the message's.
    pub(crate) fn reason(
        &self,
        key: &str,
        arguments: &Table,
        matched: bool,
        keys: &[&[u8]],
        fields: &impl MessageFields,
    ) -> String {
        let mut given = format!("'{}'", String::from_utf8_lossy(keys[0]));
        if keys.len() > 1 {
            given += " or one of its CC and BCC keys";
        }
        match self {
            Self::Direct(_) if matched => format!("the binding's key equals {given}"),
            Self::Direct(_) => format!("the binding's key is '{key}', not {given}"),
            Self::Fanout(_) => "a fanout exchange sends to every binding".into(),
            Self::Random(_) => "the exchange picks one binding by chance for each message".into(),
            Self::Topic(_) if matched => format!("'{key}' matches {given}"),
            Self::Topic(_) => format!("'{key}' does not match {given}"),
            Self::Headers(_) => match HeaderMatch::parse(arguments) {
                Ok(condition) => condition.reason(matched, |name| fields.header(name)),
                Err(problem) => problem,
            },
            Self::Hash(on, _) => {
                let hashed = match on {
                    HashOn::RoutingKey => "the routing key".into(),
                    HashOn::Header(name) => format!("header '{name}'"),
                    HashOn::MessageId => "the message id".into(),
                    HashOn::CorrelationId => "the correlation id".into(),
                    HashOn::Timestamp => "the timestamp".into(),
                };
                format!("the hash of {hashed} picks {} binding", if matched { "this" } else { "another" })
            }
        }
    }
}
