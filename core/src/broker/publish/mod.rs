//! The write path, from a routed message to its confirm.
//!
//! `buffer` copies messages into log records, `outbox` submits a client's batches, `atomic` ties those for several shards
//! together, and `confirms` waits for their fsyncs. A topic's send, in `topic`, submits one batch and waits for it.

mod atomic;
mod buffer;
mod confirms;
mod outbox;
mod partial;
mod topic;

pub(crate) use self::buffer::PublishBuffer;
pub(crate) use self::outbox::Outbox;
pub(crate) use self::partial::PartialPublishes;
