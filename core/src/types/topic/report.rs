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
    pub first_offset: u64,
    pub next_offset: u64,
    /// Of the bodies between those offsets.
    pub bytes: u64,
    pub delayed: u64,
    pub half: u64,
    /// With its policies applied.
    pub retention: Option<Duration>,
    pub max_bytes: Option<u64>,
    pub flush: Flush,
    /// By name.
    pub groups: Vec<GroupReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GroupReport {
    pub name: String,
    /// The oldest message that it is not done with.
    pub offset: u64,
    /// How many it is not done with.
    pub lag: u64,
    /// Those of them that are with a consumer, or wait for a retry.
    pub pending: u64,
    /// Subscribers, and polls that are waiting.
    pub consumers: usize,
    /// How many messages retention has removed before it was done with them, since the broker started.
    pub unread: u64,
    pub filter: Option<String>,
    /// A group that has only been used through `x-group` has none.
    pub policy: Option<RetryPolicy>,
    /// Otherwise it follows the broker's.
    pub has_own_policy: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TopicStats {
    pub offsets: Range<Seq>,
    pub bytes: u64,
    pub delayed: u64,
    pub half: u64,
    pub groups: Vec<GroupReport>,
}
