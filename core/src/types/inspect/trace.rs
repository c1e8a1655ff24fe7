//! The events of a message trace, and the choice of what to trace.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::position::MessagePosition;
use crate::types::error::Result;
use crate::types::message::Message;
use crate::types::pattern::Pattern;
use crate::types::time::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TraceEvent {
    Published,
    /// The queue was full.
    Refused,
    Duplicate,
    /// The consumer has no name if it fetched the message.
    Delivered {
        consumer: Arc<str>,
        redelivered: bool,
    },
    Acked {
        automatically: bool,
    },
    /// It was requeued: at the consumer's request if `asked`, or else because the consumer left or timed out.
    Requeued {
        asked: bool,
    },
    Retrying {
        delay: u64,
    },
    /// For one of the reasons of a [`Death`](super::browsed::Death). With a dead-letter exchange, `DeadLettered` follows.
    Discarded {
        reason: String,
        exchange: Option<String>,
    },
    /// A topic sends it on to `topic`: a group has failed at it, or no check has decided it. `DeadLettered` follows.
    GivenUp {
        reason: String,
        topic: String,
    },
    /// The time of a topic's delayed message has come.
    Due,
    /// It was dead-lettered. Unless `arrived` is set, no queue took it and it is gone.
    DeadLettered {
        arrived: bool,
    },
    /// An operator deleted or moved it.
    Removed,
    Purged {
        messages: u64,
    },
}

/// One thing that happened to one message in one queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TraceRecord {
    /// When it happened, in milliseconds since the Unix epoch.
    pub time: u64,
    pub queue: Arc<str>,
    /// The consumer group to which it happened, if not to all.
    pub group: Option<String>,
    pub position: Option<MessagePosition>,
    pub what: TraceEvent,
    /// The message, only in the event of its arrival. Its body is truncated, and `body_len` has the full size.
    pub message: Option<Message>,
    pub body_len: usize,
}

impl TraceRecord {
    pub(crate) fn cost(&self) -> usize {
        2 * size_of::<Self>() + self.message.as_ref().map_or(0, Message::size)
    }
}

/// What a shard needs to know of a trace.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TraceSpec {
    pub id: u64,
    pub vhost: Arc<str>,
    pub truncate: usize,
    pub ends_at: Timestamp,
    pub scope: Scope,
    #[serde(skip)]
    pub pattern: Arc<OnceLock<Pattern>>,
}

impl TraceSpec {
    /// Blocks for as long as the pattern takes to compile.
    pub(crate) fn prepare(&self) -> Result<()> {
        if let Scope::Pattern(source) = &self.scope {
            let _ = self.pattern.set(Pattern::new("pattern", source)?);
        }
        Ok(())
    }

    pub(crate) fn wants(&self, queue: &str) -> bool {
        match &self.scope {
            Scope::Queue(name) => name == queue,
            Scope::Pattern(_) => self.pattern.get().is_some_and(|pattern| pattern.matches(queue)),
        }
    }
}

/// Which queues a trace follows, including those that are declared while it runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Scope {
    Queue(String),
    /// A regular expression, as in a policy.
    Pattern(String),
}
