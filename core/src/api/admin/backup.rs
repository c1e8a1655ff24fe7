//! A data folder as it was at one moment, made while the broker runs.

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
use crate::store::Root;
use crate::types::error::{Error, Resource, Result};

/// A complete data folder inside the broker's own. It shares most of its files with that, and is removed on drop.
pub struct Backup {
    path: PathBuf,
    turn: Option<OwnedMutexGuard<()>>,
}

impl Backup {
    /// Its files must only be read.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// Blocks while it removes the files.
impl Drop for Backup {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
        self.turn = None;
    }
}

impl Admin {
    /// It holds all that was confirmed before the call. There is one at a time.
    pub async fn backup(&self) -> Result<Backup> {
        let refusal = |state| Error::WrongState { resource: Resource::global("node", "this"), state };
        if self.0.shards.cluster().is_some() {
            return Err(refusal("belongs to a cluster, of which only the definitions can be backed up"));
        }
        let turn = self.0.admin.backup.clone().try_lock_owned();
        let turn = turn.map_err(|_| refusal("is busy with another backup"))?;
        let shared = self.0.clone();
        let work = tokio::task::spawn_blocking(move || -> io::Result<_> {
            let engines = shared.shards.engines().into_iter().map(|(_, engine)| engine);
            let engines: Vec<_> = engines.filter(|engine| engine.is_durable()).collect();
            if !shared.has_room_to_copy(&engines)? {
                return Ok(None);
            }
            let backup = Backup { path: Root::new_copy(&shared.options.data_dir)?, turn: Some(turn) };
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
    cut(engines, &mut ends);
    let mut linked = Vec::new();
    for (number, ((engine, pinned), end)) in engines.iter().zip(pinned).zip(ends).enumerate() {
        Handle::current().block_on(engine.synced(end)).map_err(io::Error::other)?;
        linked.push(pinned.link(end, &to.join(Root::shard_name(number)))?);
    }
    linked.into_iter().try_for_each(|shard| shard.finish())
}

/// Notes where each log ends while all shards are locked, so that no message slips between two of them. Nothing else
/// holds two shards' locks.
fn cut(engines: &[Arc<Engine>], ends: &mut Vec<Position>) {
    if let Some((first, rest)) = engines.split_first() {
        first.with(|shard| {
            ends.push(shard.dispatch_and_request_fsync(None));
            cut(rest, ends);
        });
    }
}
