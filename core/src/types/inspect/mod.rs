//! The data types for browsing, moving and tracing the messages in a queue.

pub(crate) mod browsed;
pub(crate) mod position;
pub(crate) mod state;
pub(crate) mod trace;

pub(crate) use self::browsed::{Action, BrowsedMessage, Page};
pub(crate) use self::position::{AsOf, Cursor, MessagePosition};
pub(crate) use self::state::{MessageState, SkipReason};
pub(crate) use self::trace::{Scope, TraceEvent, TraceRecord, TraceSpec};
