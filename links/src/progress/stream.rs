//! A shovel's position in a stream. A stream keeps none for a consumer without a group, and RabbitMQ has no groups.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use crossdock_amqp::client::Message;
use crossdock_core::Value;
use serde::{Deserialize, Serialize};

use crate::link::LinkContext;

/// The name of the consumer's argument, and of the header of each delivery.
pub(crate) const OFFSET: &str = "x-stream-offset";

#[derive(Serialize, Deserialize)]
pub(crate) struct StreamPosition {
    /// Where to start as long as no message has come.
    start: Value,
    /// The offset after the last that was received.
    next: Option<u64>,
    /// The fingerprint of the last message. Each connection reads that message again, to detect a stream that was
    /// recreated.
    fingerprint: u64,
    /// The offsets below `next` that the destination has not confirmed.
    unconfirmed: BTreeSet<u64>,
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
        Self { start, next: None, fingerprint: 0, unconfirmed: BTreeSet::new(), is_unfiltered, expected: None }
    }

    /// The value of `x-stream-offset` for a new connection.
    pub(crate) fn resume(&mut self) -> Value {
        self.expected = self.unconfirmed.first().copied().or(self.next.map(|next| next - 1));
        self.expected.map_or_else(|| self.start.clone(), |offset| Value::Int(offset as i64))
    }

    /// Whether a new connection must get a message at once, unless the stream is empty.
    pub(crate) fn has_begun(&self) -> bool {
        self.next.is_some()
    }

    /// Goes back to the start of the stream. Returns the error that makes the link subscribe again.
    pub(crate) fn start_over(&mut self) -> anyhow::Error {
        *self = Self::new("first".into(), self.is_unfiltered);
        anyhow!("the stream has been declared anew, so it is read from its first message")
    }

    pub(super) fn unconfirmed_count(&self) -> usize {
        self.unconfirmed.len()
    }

    /// Returns false for a message that the destination has already.
    pub(super) fn take(&mut self, offset: u64, fingerprint: u64, link: &LinkContext) -> Result<bool> {
        match self.expected {
            _ if self.next == Some(offset + 1) && fingerprint != self.fingerprint => return Err(self.start_over()),
            Some(expected) if offset < expected => return Err(self.start_over()),
            Some(expected) if offset > expected => {
                let lost_unconfirmed = self.unconfirmed.extract_if(expected..offset, |_| true).count() as u64;
                let lost_unread =
                    self.next.filter(|_| self.is_unfiltered).map_or(0, |next| offset.saturating_sub(next));
                if lost_unconfirmed + lost_unread > 0 {
                    let count = lost_unconfirmed + lost_unread;
                    link.warn("a link has missed messages", &format!("{count} left the stream before they were moved"));
                }
            }
            _ => {}
        }
        self.expected = Some(offset + 1);
        if self.next.is_none_or(|next| offset >= next) {
            self.next = Some(offset + 1);
            self.fingerprint = fingerprint;
            self.unconfirmed.insert(offset);
        }
        Ok(self.unconfirmed.contains(&offset))
    }

    pub(super) fn settle(&mut self, offset: u64) {
        self.unconfirmed.remove(&offset);
    }
}
