//! Work that grows with the broker's contents, such as a listing. Only a few such jobs run at once, to bound memory.

use std::ops::Deref;
use std::sync::Arc;

use crossdock_core::admin::Admin;
use tokio::sync::OwnedSemaphorePermit;

use crate::caller::Caller;
use crate::error::{ApiError, Result};

/// A caller whose turn it is. The turn ends once this is dropped and its blocking work is done.
pub(crate) struct Job(Arc<(Caller, OwnedSemaphorePermit)>);

impl Caller {
    /// Waits for a turn. Call this before collecting rows from other nodes.
    pub(crate) async fn begin_job(self) -> Result<Job> {
        let permit = self.node.heavy_jobs.clone().acquire_owned().await.map_err(ApiError::internal)?;
        Ok(Job(Arc::new((self, permit))))
    }

    /// Runs a listing of the core as one step of a longer request.
    pub(crate) async fn read_blocking<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Admin) -> crossdock_core::Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.node.heavy_jobs.clone().acquire_owned().await.map_err(ApiError::internal)?;
        let admin = self.admin.clone();
        let reading = tokio::task::spawn_blocking(move || (read(&admin), permit).0);
        Ok(reading.await.map_err(ApiError::internal)??)
    }

    /// Runs a job that is all blocking work.
    pub(crate) async fn run_blocking<T: Send + 'static>(
        self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.begin_job().await?.blocking(work).await
    }
}

impl Job {
    /// Runs `work` on a blocking thread.
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Caller) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let job = Self(self.0.clone());
        tokio::task::spawn_blocking(move || work(&job)).await.map_err(ApiError::internal)?
    }
}

impl Deref for Job {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.0.0
    }
}
