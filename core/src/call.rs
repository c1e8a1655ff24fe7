//! Asking a shard something outside the flow of messages.
//!
//! A call is plain data, so that in a cluster it can travel to the node that leads the shard. If that node fails
//! before it answers, the call runs again on the next leader, so running twice must do no harm.

use std::io;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::broker::Shared;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::shard::QueueKey;
use crate::topology::Place;

pub(crate) trait Call: Serialize + DeserializeOwned + Send + 'static {
    type Answer: Serialize + DeserializeOwned + Send + 'static;

    fn run(self, at: Venue) -> impl Future<Output = Result<Self::Answer>> + Send;
}

/// Where a call runs.
pub(crate) struct Venue {
    pub shared: Arc<Shared>,
    pub engine: Arc<Engine>,
    pub queue: QueueKey,
}

impl Venue {
    /// Runs work that reads files, off the workers.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Engine, QueueKey) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (engine, queue) = (self.engine.clone(), self.queue);
        let outcome = tokio::task::spawn_blocking(move || read(&engine, queue)).await;
        outcome.unwrap_or_else(|error| Err(error.into())).map_err(|error| Error::Storage(error.to_string()))
    }

    /// Waits until all changes to the shard so far are as safe as it can make them.
    pub(crate) async fn sync(&self) -> Result<()> {
        if self.engine.is_durable() {
            self.engine.synced(self.engine.with(|shard| shard.sync(None))).await?;
        }
        Ok(())
    }
}

impl Shared {
    pub(crate) async fn ask<C: Call>(self: &Arc<Self>, place: Place, call: C) -> Result<C::Answer> {
        call.run(Venue { shared: self.clone(), engine: self.shards.get(place.shard).clone(), queue: place.key }).await
    }
}
