//! Takes a consistent copy of the data folder while the broker runs.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, io};

use tokio::runtime::Handle;
use tokio::sync::OwnedMutexGuard;

use super::Admin;
use crate::broker::BrokerState;
use crate::engine::Engine;
use crate::shard::Position;
use crate::store::DataDir;
use crate::types::error::{Error, Resource, Result};
use crate::types::host;

/// A complete data folder inside the broker's own. Most of its files are hard links to the broker's. It is removed on
/// drop.
pub struct Backup {
    path: PathBuf,
    lock: Option<OwnedMutexGuard<()>>,
}

impl Backup {
    /// The backup's folder. Do not write to its files, because the broker shares them.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// Blocks while it removes the files.
impl Drop for Backup {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
        self.lock = None;
    }
}

impl Admin {
    /// Takes a backup that holds everything confirmed before the call. Only one can exist at a time.
    pub async fn backup(&self) -> Result<Backup> {
        let refusal = |state| Error::WrongState { resource: Resource::global("node", "this"), state };
        let lock = self.0.admin.backup.clone().try_lock_owned();
        let lock = lock.map_err(|_| refusal("is busy with another backup"))?;
        let shared = self.0.clone();
        if let Some(cluster) = shared.shards.cluster() {
            let folder = shared.options.data_dir.clone();
            let path = host::blocking(move || DataDir::new_copy(&folder)).await;
            let backup = Backup { path: path.map_err(|error| Error::Storage(error.to_string()))?, lock: Some(lock) };
            return cluster.back_up_to(backup.path.clone()).await.map(|()| backup);
        }
        let work = tokio::task::spawn_blocking(move || -> io::Result<_> {
            let engines = shared.shards.engines().into_iter().map(|(_, engine)| engine);
            let engines: Vec<_> = engines.filter(|engine| engine.is_durable()).collect();
            if !shared.has_room_to_copy(&engines)? {
                return Ok(None);
            }
            let backup = Backup { path: DataDir::new_copy(&shared.options.data_dir)?, lock: Some(lock) };
            copy(&engines, &backup.path).map(|()| Some(backup))
        });
        let made = work.await.unwrap_or_else(|error| Err(error.into()));
        let made = made.map_err(|error| Error::Storage(format!("cannot make a backup: {error}")))?;
        made.ok_or_else(|| refusal("has too little disk space for the copy of its index that a backup needs"))
    }
}

impl BrokerState {
    fn has_room_to_copy(&self, engines: &[Arc<Engine>]) -> io::Result<bool> {
        let needed = engines.iter().map(|engine| engine.store().copy_bytes()).sum::<io::Result<u64>>()?;
        Ok(self.environment.health.free_bytes.load(Relaxed) > needed.saturating_add(self.options.disk_free_floor))
    }
}

fn copy(engines: &[Arc<Engine>], to: &Path) -> io::Result<()> {
    let pinned = engines.iter().map(|engine| engine.store().pin()).collect::<io::Result<Vec<_>>>()?;
    let mut ends = Vec::new();
    collect_log_ends(engines, &mut ends);
    let mut linked = Vec::new();
    for (number, ((engine, pinned), end)) in engines.iter().zip(pinned).zip(ends).enumerate() {
        Handle::current().block_on(engine.synced(end)).map_err(io::Error::other)?;
        linked.push(pinned.link(end, &to.join(DataDir::shard_name(number)))?);
    }
    linked.into_iter().try_for_each(|shard| shard.finish())
}

/// Records where each log ends while all shards are locked, so that a message that moves between shards cannot be
/// missed. This cannot deadlock, because nothing else holds two shards' locks.
fn collect_log_ends(engines: &[Arc<Engine>], ends: &mut Vec<Position>) {
    if let Some((first, rest)) = engines.split_first() {
        first.with(|shard| {
            ends.push(shard.log().dispatch_and_request_fsync(None));
            collect_log_ends(rest, ends);
        });
    }
}
