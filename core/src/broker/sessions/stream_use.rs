//! The publishers and subscriptions of a stream protocol's connection, as operators see them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Each by the number that its client has given it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamUse {
    pub publishers: BTreeMap<u8, StreamPublisher>,
    pub subscriptions: BTreeMap<u8, StreamSubscription>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamPublisher {
    pub stream: String,
    /// Empty unless its repeats are dropped.
    pub name: String,
    pub published: u64,
    pub confirmed: u64,
    pub refused: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamSubscription {
    pub stream: String,
    pub properties: BTreeMap<String, String>,
    /// False while it waits to be the single active consumer.
    pub is_active: bool,
    /// How many chunks it may be sent.
    pub credit: u32,
    pub consumed: u64,
    /// The offset of the last message that it was sent.
    pub offset: Option<u64>,
    /// How many messages the stream had after that one, a moment ago.
    pub lag: u64,
}
