//! RPCs on a stream, for protocols that address it as a log.

use serde::{Deserialize, Serialize};

use super::{RpcContext, ShardRpc};
use crate::types::error::Result;

/// The offsets that a stream has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamBounds {
    pub first: u64,
    /// The first of the messages that arrived together with the newest.
    pub last_batch: u64,
    /// The offset that the next message gets.
    pub end: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GetBounds;

impl ShardRpc for GetBounds {
    type Response = StreamBounds;

    async fn run(self, at: RpcContext) -> Result<StreamBounds> {
        at.run_blocking(|engine, stream| {
            let retained = engine.with(|shard| shard.inspect().retained(stream));
            let last_batch = engine.start_of_batch(stream, retained.clone())?;
            Ok(StreamBounds { first: retained.start, last_batch, end: retained.end })
        })
        .await
    }
}

/// The highest id of the named publisher with this hash.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GetHighestId(pub u128);

impl ShardRpc for GetHighestId {
    type Response = Option<u64>;

    async fn run(self, at: RpcContext) -> Result<Option<u64>> {
        let highest = at.engine.with(|shard| shard.inspect().highest_id_of(at.queue, self.0));
        // A publisher sends nothing again that the answer covers.
        at.fsync().await.map(|()| highest)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadRow(pub Vec<u8>);

impl ShardRpc for ReadRow {
    type Response = Option<Vec<u8>>;

    async fn run(self, at: RpcContext) -> Result<Self::Response> {
        let mut keys = self.0.clone()..[&self.0[..], &[0]].concat();
        at.run_blocking(move |engine, queue| Ok(engine.next_rows(queue.id, &mut keys)?.rows.remove(&self.0))).await
    }
}
