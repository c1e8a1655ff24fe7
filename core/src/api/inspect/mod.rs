//! Browsing, deleting, moving and tracing messages: see [`Client::messages`](crate::Client::messages) and
//! [`Client::traces`](crate::Client::traces).
//!
//! Each call does a bounded share of the work and returns a [`Cursor`] to go on from, so a long search is cancelled by
//! not asking again.

mod trace;

pub use self::trace::TraceRecords;
pub use self::trace::Traces;
pub use super::client::inspect::Messages;
pub use crate::broker::rpc::selection::{BrowseQuery, Selection};
pub use crate::broker::traces::Trace;
pub use crate::types::inspect::browsed::{Action, BrowsedMessage, Death, Page};
pub use crate::types::inspect::position::{AsOf, Cursor, MessagePosition};
pub use crate::types::inspect::state::{MessageState, SkipReason};
pub use crate::types::inspect::trace::{Scope, TraceEvent, TraceRecord};

/// What holds the messages.
#[derive(Clone, Copy, Debug)]
pub enum BrowseSource<'a> {
    /// A queue or a stream.
    Queue(&'a str),
    /// The messages that wait in this delayed exchange.
    Delayed(&'a str),
    /// The messages that wait for their time in this topic.
    DelayedInTopic(&'a str),
}

impl<'a> BrowseSource<'a> {
    pub fn name(self) -> &'a str {
        let (Self::Queue(name) | Self::Delayed(name) | Self::DelayedInTopic(name)) = self;
        name
    }
}

/// One step of [`Messages::count`].
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Counted {
    pub matched: u64,
    pub scanned: u64,
    /// `None` at the end.
    pub next: Option<Cursor>,
    pub as_of: AsOf,
}

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ActionResult {
    pub done: u64,
    pub scanned: u64,
    /// `None` at the end. It remembers where the queue ended at the first call, so that no message is taken twice.
    pub next: Option<Cursor>,
    pub(crate) skipped: [u64; SkipReason::ALL.len()],
}

impl ActionResult {
    pub fn skipped(&self, why: SkipReason) -> u64 {
        self.skipped[why as usize]
    }

    pub(crate) fn count(&mut self, outcome: Result<(), SkipReason>) {
        match outcome {
            Ok(()) => self.done += 1,
            Err(why) => self.skipped[why as usize] += 1,
        }
    }
}
