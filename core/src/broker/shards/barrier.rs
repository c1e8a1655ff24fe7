//! What a confirm waits for.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::broker::cluster::BatchAck;
use crate::broker::publish::BatchOutcome;
use crate::engine::Engine;
use crate::shard::Position;
use crate::types::error::Result;
use crate::types::mailbox::Mailbox;

/// Passed once a batch is as safe as its shard makes it. The client's mailbox is then notified.
pub(crate) enum Barrier {
    /// A local shard's log is fsynced up to this position.
    Fsync(Arc<Engine>, Position),
    /// The shard's leader has answered, which it does once a majority has the batch.
    Ack(Arc<BatchAck>),
}

pub(crate) type Barriers = SmallVec<[Barrier; 2]>;

impl Barrier {
    pub(super) fn request_fsync(engine: &Arc<Engine>, mailbox: &Arc<Mailbox>) -> Self {
        Self::Fsync(engine.clone(), engine.with(|shard| shard.log().dispatch_and_request_fsync(Some(mailbox))))
    }

    pub(super) fn is_fsync_of(&self, engine: &Arc<Engine>) -> bool {
        matches!(self, Self::Fsync(own, _) if Arc::ptr_eq(own, engine))
    }

    pub(crate) fn is_passed(&self) -> bool {
        match self {
            Self::Fsync(engine, end) => engine.is_synced(*end),
            Self::Ack(ack) => ack.outcome().is_some(),
        }
    }

    /// Whether the batch's outcome arrives with this barrier, because it was unknown when the batch was submitted.
    pub(crate) fn brings_outcome(&self) -> bool {
        matches!(self, Self::Ack(_))
    }

    /// The outcome that a passed barrier has brought.
    pub(crate) fn outcome(&self) -> Option<&BatchOutcome> {
        match self {
            Self::Fsync(..) => None,
            Self::Ack(ack) => ack.outcome(),
        }
    }

    /// Fails if the batch may not have been applied.
    pub(crate) async fn wait(&self) -> Result<()> {
        match self {
            Self::Fsync(engine, end) => engine.synced(*end).await,
            Self::Ack(ack) => ack.wait().await,
        }
    }
}
