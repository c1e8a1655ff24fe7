//! RPCs on a topic's partitions.

pub(crate) mod commits;
pub(crate) mod imports;
pub(crate) mod offsets;
pub(crate) mod pull;
pub(crate) mod retries;

use super::RpcContext;
use crate::shard::{Attempt, Loaded, Need, Shard, Stop};
use crate::types::error::Result;

impl RpcContext {
    /// Runs `attempt` under the shard's lock, and again after reading each run of the index that it stops for.
    async fn with_index<T>(&self, mut attempt: impl FnMut(&mut Shard, &Loaded) -> Attempt<T>) -> Result<T> {
        let mut loaded = Loaded::default();
        loop {
            match self.engine.with(|shard| attempt(shard, &loaded)) {
                Ok(done) => return Ok(done),
                Err(Stop::Failed(error)) => return Err(error),
                Err(Stop::Need(need)) => Box::pin(self.load(need, &mut loaded)).await?,
            }
        }
    }

    async fn load(&self, need: Need, loaded: &mut Loaded) -> Result<()> {
        let run = self.run_blocking(move |engine, topic| engine.store().index.partition_run(topic.id, need)).await?;
        loaded.0.push((need, run));
        Ok(())
    }
}
