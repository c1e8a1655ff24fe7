//! The write path, from a routed message to its confirm.
//!
//! `buffer` copies messages into log records, `batch` is what one shard gets, `outbox` submits a client's batches, and
//! `confirms` waits for their fsyncs. A topic's send, in `topic`, submits the same kind of batch and waits for it.

mod batch;
mod buffer;
mod confirms;
mod outbox;
mod partial;
mod topic;

pub(crate) use self::batch::{BatchOutcome, ShardBatch};
pub(crate) use self::buffer::PublishBuffer;
pub(crate) use self::outbox::Outbox;
pub(crate) use self::partial::PartialPublishes;
