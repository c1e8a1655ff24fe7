//! A shovel's place in a stream. A stream keeps none for a consumer without a group, and RabbitMQ has no groups.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use crossdock_amqp::client::Message;
use crossdock_core::Value;
use serde::{Deserialize, Serialize};

use crate::link::Attempt;

/// The name of the consumer's argument, and of the header of each delivery.
pub(crate) const OFFSET: &str = "x-stream-offset";

#[derive(Serialize, Deserialize)]
pub(crate) struct StreamPosition {
    /// Where to start as long as no message has come.
    start: Value,
    /// The offset after the last that was received.
    next: Option<u64>,
    /// Those below `next` that the destination does not have.
    open: BTreeSet<u64>,
    /// Whether the consumer gets all messages, so that a gap means a loss.
    is_unfiltered: bool,
    /// The least offset that can come next on this connection.
    #[serde(skip)]
    expected: Option<u64>,
}

pub(super) fn offset_of(message: &Message) -> Option<u64> {
    message.header(OFFSET)?.as_int()?.try_into().ok()
}

impl StreamPosition {
    pub(crate) fn new(start: Value, is_unfiltered: bool) -> Self {
        Self { start, next: None, open: BTreeSet::new(), is_unfiltered, expected: None }
    }

    /// The consumer's argument for a new connection.
    pub(crate) fn resume(&mut self) -> Value {
        self.expected = self.open.first().copied().or(self.next);
        self.expected.map_or_else(|| self.start.clone(), |offset| Value::Int(offset as i64))
    }

    pub(super) fn open_count(&self) -> usize {
        self.open.len()
    }

    /// Returns false for a message that the destination has already.
    pub(super) fn take(&mut self, offset: u64, attempt: &Attempt) -> Result<bool> {
        match self.expected {
            Some(expected) if offset < expected => {
                *self = Self::new("first".into(), self.is_unfiltered);
                bail!("the stream's offsets have started again, so it is read from its first message");
            }
            Some(expected) if offset > expected => {
                let lost_open = self.open.extract_if(expected..offset, |_| true).count() as u64;
                let lost_unread =
                    self.next.filter(|_| self.is_unfiltered).map_or(0, |next| offset.saturating_sub(next));
                if lost_open + lost_unread > 0 {
                    let count = lost_open + lost_unread;
                    attempt
                        .warn("a link has missed messages", &format!("{count} left the stream before they were moved"));
                }
            }
            _ => {}
        }
        self.expected = Some(offset + 1);
        if self.next.is_none_or(|next| offset >= next) {
            self.next = Some(offset + 1);
            self.open.insert(offset);
        }
        Ok(self.open.contains(&offset))
    }

    pub(super) fn settle(&mut self, offset: u64) {
        self.open.remove(&offset);
    }
}
