//! A shovel's place in a stream. A stream keeps none for a consumer without a group, and RabbitMQ has no groups.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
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
    /// Of that last message. Each connection reads it again, to know that the stream has not been declared anew.
    fingerprint: u64,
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
        Self { start, next: None, fingerprint: 0, open: BTreeSet::new(), is_unfiltered, expected: None }
    }

    /// The consumer's argument for a new connection.
    pub(crate) fn resume(&mut self) -> Value {
        self.expected = self.open.first().copied().or(self.next.map(|next| next - 1));
        self.expected.map_or_else(|| self.start.clone(), |offset| Value::Int(offset as i64))
    }

    /// Whether a new connection must get a message at once, unless the stream is empty.
    pub(crate) fn has_begun(&self) -> bool {
        self.next.is_some()
    }

    /// Returns the error with which the link subscribes anew.
    pub(crate) fn start_over(&mut self) -> anyhow::Error {
        *self = Self::new("first".into(), self.is_unfiltered);
        anyhow!("the stream has been declared anew, so it is read from its first message")
    }

    pub(super) fn open_count(&self) -> usize {
        self.open.len()
    }

    /// Returns false for a message that the destination has already.
    pub(super) fn take(&mut self, offset: u64, fingerprint: u64, attempt: &Attempt) -> Result<bool> {
        match self.expected {
            _ if self.next == Some(offset + 1) && fingerprint != self.fingerprint => return Err(self.start_over()),
            Some(expected) if offset < expected => return Err(self.start_over()),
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
            self.fingerprint = fingerprint;
            self.open.insert(offset);
        }
        Ok(self.open.contains(&offset))
    }

    pub(super) fn settle(&mut self, offset: u64) {
        self.open.remove(&offset);
    }
}
