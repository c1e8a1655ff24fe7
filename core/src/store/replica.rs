//! A replica's files. Its segments hold bodies only and are never replayed: the group's log has the rest.

use std::path::Path;
use std::{fs, io};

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
    let (checkpoint, mut shard) = recover::restore(&index, number, true, limits, now)?;
    shard.replica().replicate(index.find_meta(REPLICATION_CURSOR)?.unwrap_or_default());
    // A leader may have written frames that were never committed.
    for &later in segments::list(&folder)?.keys().filter(|&&segment| segment > checkpoint.position.segment()) {
        folder.remove(&log_name(later))?;
    }
    folder.remove_unfinished()?;
    Ok((Store { folder, index, segments: Default::default() }, shard))
}

impl Store {
    /// Copies the index and hard-links the segments, which is safe because they are only appended to or removed.
    /// Returns the checkpoint's applied state.
    pub(crate) fn snapshot_files(&self, directory: &Path) -> io::Result<Vec<u8>> {
        let _writes_paused = self.index.pause_writes();
        let (checkpoint, cursor): (CheckpointMeta, ReplicationCursor) =
            (self.index.meta("mark")?, self.index.meta(REPLICATION_CURSOR)?);
        fs::copy(self.folder.path.join(INDEX), directory.join(INDEX))?;
        for &segment in
            segments::list(&self.folder)?.keys().filter(|&&segment| segment <= checkpoint.position.segment())
        {
            for name in [log_name(segment), pack_name(segment)] {
                if self.folder.open(&name)?.is_some() {
                    fs::hard_link(self.folder.path.join(&name), directory.join(&name))?;
                }
            }
        }
        Ok(cursor.applied_state)
    }
}
