//! Data folders on which no broker runs: one that is being checked, and one that is being filled as a backup.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use super::cluster::CLUSTER;
use super::{DataDir, FORMAT_FILE, SCRATCH, check_stamp, lock};
use crate::store::damaged;
use crate::store::disk::Disk;
use crate::store::disk::folder::Folder;
use crate::store::disk::os::{OsDisk, create_private_directory};
use crate::store::disk::overlay::Overlay;

impl DataDir {
    pub(crate) fn shard_name(number: usize) -> String {
        format!("shard-{number}")
    }

    /// Locks an existing folder, and returns its durable shards. Unless `may_write` is set, changes to them stay in
    /// memory.
    pub(crate) fn for_check(path: &Path, may_write: bool) -> io::Result<(fs::File, Vec<Folder>)> {
        let lock = lock(path)?;
        match fs::read_to_string(path.join(FORMAT_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(damaged("it has no FORMAT file")),
            stamp => check_stamp(&stamp?)?,
        };
        if path.join(CLUSTER).exists() {
            let problem = "it belongs to a cluster's node, which is repaired by replacing it with an empty one";
            return Err(io::Error::new(io::ErrorKind::Unsupported, problem));
        }
        let disk: Arc<dyn Disk> = if may_write { Arc::new(OsDisk::new(path)) } else { Arc::new(Overlay::default()) };
        let paths = (0..).map(|number| path.join(Self::shard_name(number))).take_while(|path| path.exists());
        let shards: Vec<_> = paths.map(|path| Folder { disk: disk.clone(), path, durable: true }).collect();
        if shards.is_empty() {
            Err(damaged("shard-0 is missing: restore it, or give up all that it held by making it as an empty folder"))
        } else {
            Ok((lock, shards))
        }
    }

    /// Creates a data folder without shards inside the one at `path`, for a backup. The next start removes it.
    pub(crate) fn new_copy(path: &Path) -> io::Result<PathBuf> {
        let copy = path.join(SCRATCH).join(format!("backup-{}", uuid::Uuid::new_v4()));
        create_private_directory(&copy)?;
        fs::copy(path.join(FORMAT_FILE), copy.join(FORMAT_FILE)).map(|_| copy)
    }
}
