//! A replica's files. Its segments hold bodies only and are never replayed: the group's log has the rest.

use std::io;

use super::disk::Directories;

use super::disk::folder::Folder;
use super::index::{Index, NAME as INDEX};
use super::log::segments;
use super::log::segments::{log_name, pack_name};
use super::{Store, recover};
use crate::shard::{CheckpointMeta, Limits, ReplicationCursor, Shard};
use crate::types::shard_id::ShardId;
use crate::types::time::Now;

pub(super) const REPLICATION_CURSOR: &str = "lineage";

/// The shard as its last checkpoint has it. `index` is given if it is open already.
pub(crate) fn recover_replica(
    folder: Folder,
    index: Option<Index>,
    number: ShardId,
    limits: Limits,
    now: Now,
) -> io::Result<(Store, Shard)> {
    let index = index.map_or_else(|| Index::open(&folder), Ok)?;
    let cursor = index.find_meta(REPLICATION_CURSOR)?.unwrap_or_default();
    let (checkpoint, shard) = recover::restore(&index, number, (true, Some(cursor)), limits, now)?;
    // A leader may have written frames that were never committed.
    for &later in segments::list(&folder)?.keys().filter(|&&segment| segment > checkpoint.position.segment()) {
        folder.remove(&log_name(later))?;
    }
    folder.remove_unfinished()?;
    Ok((Store { folder, index, segments: Default::default() }, shard))
}

/// Copies the files of a replica that is not running. Those that opening it cannot change are hard-linked.
pub(super) fn copy_replica(disk: &dyn Directories, from: &Folder, to: &Folder) -> io::Result<()> {
    if !Index::exists(from)? {
        return Ok(());
    }
    from.copy_to(INDEX, to)?;
    let checkpoint: CheckpointMeta = Index::open(to)?.meta("mark")?;
    for (name, _) in from.list()?.into_iter().filter(|(name, _)| name != INDEX) {
        if name == log_name(checkpoint.position.segment()) {
            from.copy_to(&name, to)?;
        } else {
            disk.hard_link(&from.path.join(&name), &to.path.join(&name))?;
        }
    }
    Ok(())
}

impl Store {
    /// Copies the index and hard-links the segments, which is safe because they are only appended to or removed.
    /// Returns the checkpoint's applied state.
    pub(crate) fn snapshot_files(&self, disk: &dyn Directories, to: &Folder) -> io::Result<Vec<u8>> {
        let _writes_paused = self.index.pause_writes();
        let (checkpoint, cursor): (CheckpointMeta, ReplicationCursor) =
            (self.index.meta("mark")?, self.index.meta(REPLICATION_CURSOR)?);
        self.folder.copy_to(INDEX, to)?;
        for &segment in
            segments::list(&self.folder)?.keys().filter(|&&segment| segment <= checkpoint.position.segment())
        {
            for name in [log_name(segment), pack_name(segment)] {
                if self.folder.open(&name)?.is_some() {
                    disk.hard_link(&self.folder.path.join(&name), &to.path.join(&name))?;
                }
            }
        }
        Ok(cursor.applied_state)
    }
}
