//! Reports on a topic and its consumer groups.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::options::{Flush, RetryPolicy};
use crate::types::ids::Seq;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TopicReport {
    pub vhost: Arc<str>,
    pub name: Arc<str>,
    /// Tells the topic from earlier and later ones of the same name.
    pub id: u64,
    pub first_offset: u64,
    pub next_offset: u64,
    /// The total body size of the messages between those offsets.
    pub bytes: u64,
    pub delayed: u64,
    pub half: u64,
    /// The topic's retention, with its policies applied.
    pub retention: Option<Duration>,
    pub max_bytes: Option<u64>,
    pub flush: Flush,
    /// How many partitions take new messages.
    pub partitions: u16,
    /// Whether it was declared with a count of partitions, or a client has used them.
    pub is_partitioned: bool,
    /// Whether the whole topic is paused, for all its groups and subscribers.
    pub is_paused: bool,
    /// The topic's consumer groups, sorted by name.
    pub groups: Vec<GroupReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GroupReport {
    pub name: String,
    /// The offset of the oldest message that the group has not settled.
    pub offset: u64,
    /// How many messages the group has not settled.
    pub lag: u64,
    /// How many of those are with a consumer, or wait for a retry.
    pub pending: u64,
    /// Subscribers, members that pull, and polls that are waiting.
    pub consumers: usize,
    /// How many messages retention has removed before the group settled them, since the broker started.
    pub unread: u64,
    pub filter: Option<String>,
    /// The retry policy. A group that has been used only through `x-group` has none.
    pub policy: Option<RetryPolicy>,
    /// Whether `policy` is the group's own, and not the broker's default.
    pub has_own_policy: bool,
    /// Whether the group itself is paused. It also gets nothing while its topic is.
    pub is_paused: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TopicStats {
    pub offsets: Range<Seq>,
    pub bytes: u64,
    pub delayed: u64,
    pub half: u64,
    pub is_partitioned: bool,
    pub is_paused: bool,
    pub groups: Vec<GroupReport>,
}
