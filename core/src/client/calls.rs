//! What clients ask of a queue's shard.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::call::{Call, Venue};
use crate::error::Result;
use crate::shard::Seq;
use crate::stats::QueueStats;
use crate::time::Timestamp;

/// Puts off the queue's expiry.
#[derive(Serialize, Deserialize)]
pub(crate) struct Visit;

impl Call for Visit {
    type Answer = QueueStats;

    async fn run(self, at: Venue) -> Result<Self::Answer> {
        Ok(at.engine.with(|shard| {
            shard.mark_used(at.queue);
            shard.queue_stats(at.queue).unwrap_or_default()
        }))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Purge;

impl Call for Purge {
    type Answer = u64;

    async fn run(self, at: Venue) -> Result<u64> {
        let purged = at.engine.with(|shard| shard.purge(at.queue));
        at.sync().await.map(|()| purged)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ReadRows;

impl Call for ReadRows {
    type Answer = BTreeMap<Vec<u8>, Vec<u8>>;

    async fn run(self, at: Venue) -> Result<Self::Answer> {
        at.read(|engine, queue| engine.rows(queue.id)).await
    }
}

/// The offset of a stream's first message that arrived at this time or later.
#[derive(Serialize, Deserialize)]
pub(crate) struct OffsetAt(pub Timestamp);

impl Call for OffsetAt {
    type Answer = Seq;

    async fn run(self, at: Venue) -> Result<Seq> {
        at.read(move |engine, stream| engine.offset_at(stream, self.0)).await
    }
}
