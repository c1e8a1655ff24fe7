//! What a confirm waits for.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::engine::Engine;
use crate::shard::{BatchAck, BatchOutcome, Position};
use crate::types::error::{Error, Result};
use crate::types::mailbox::Mailbox;

/// Passed once a batch is as safe as its shard makes it. The client's mailbox is then notified.
pub(crate) enum Barrier {
    /// A local shard's log is fsynced up to this position.
    Fsync(Arc<Engine>, Position),
    /// The shard's leader has answered, which it does once a majority has the batch, or an intent has ended.
    Ack(Arc<BatchAck>),
}

pub(crate) type Barriers = SmallVec<[Barrier; 2]>;

impl Barrier {
    pub(super) fn request_fsync(engine: &Arc<Engine>, mailbox: &Arc<Mailbox>) -> Self {
        Self::Fsync(engine.clone(), engine.with(|shard| shard.log().dispatch_and_request_fsync(Some(mailbox))))
    }

    /// Has passed already, for a batch that has had no effect.
    pub(crate) fn rejected(mailbox: &Arc<Mailbox>) -> Self {
        let ack = BatchAck::new(mailbox);
        ack.set(BatchOutcome::Rejected);
        Self::Ack(ack)
    }

    pub(super) fn is_fsync_of(&self, engine: &Arc<Engine>) -> bool {
        matches!(self, Self::Fsync(own, _) if Arc::ptr_eq(own, engine))
    }

    pub(crate) fn is_passed(&self) -> bool {
        match self {
            Self::Fsync(engine, end) => engine.is_synced(*end),
            Self::Ack(ack) => ack.get().is_some(),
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
            Self::Ack(ack) => ack.get(),
        }
    }

    /// Fails if the batch may not have been applied.
    pub(crate) async fn wait(&self) -> Result<()> {
        match self {
            Self::Fsync(engine, end) => engine.synced(*end).await,
            Self::Ack(ack) => match ack.wait().await {
                BatchOutcome::Applied { .. } => Ok(()),
                BatchOutcome::Rejected => {
                    Err(Error::Unavailable("the cluster could not do it, and nothing has changed".into()))
                }
                BatchOutcome::Unknown => Err(Error::Unavailable("a queue lost its leader meanwhile".into())),
            },
        }
    }
}
