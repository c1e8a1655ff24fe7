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
        require_stamp(path)?;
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

    /// Locks a stopped node's folder, and changes nothing in it. Returns `None` if it is a single node's.
    pub(crate) fn of_stopped_node(path: &Path) -> io::Result<Option<Self>> {
        let lock = Some(lock(path)?);
        require_stamp(path)?;
        let disk = Arc::new(OsDisk::new(path));
        let root = Self { folder: Folder { disk: disk.clone(), path: path.to_owned(), durable: true }, disk, lock };
        Ok(root.has(CLUSTER).then_some(root))
    }

    /// Makes a copy of a stopped node's folder inside it, and returns its path.
    pub(crate) fn copy_of_node(&self) -> io::Result<PathBuf> {
        let copy = Self::new_copy(&self.folder.path)?;
        self.copy_cluster_to(&copy).inspect_err(|_| drop(self.disk.remove_directory(&copy))).map(|()| copy)
    }

    /// Makes this node's folder a single node's, with the shards of the data folder at `from`. Its `cluster` directory
    /// is renamed last, so after a crash the folder is still a node's. Returns that directory's new path.
    pub(crate) fn take_shards_from(&self, from: &Path) -> io::Result<PathBuf> {
        let path = &self.folder.path;
        for name in (0..).map(Self::shard_name).take_while(|name| from.join(name).exists()) {
            self.disk.remove_directory(&path.join(&name))?;
            self.disk.rename(&from.join(&name), &path.join(&name))?;
        }
        self.stamp()?;
        let aside = (1..).map(|number| path.join(format!("{CLUSTER}.old-{number}"))).find(|aside| !aside.exists());
        let aside = aside.ok_or(io::ErrorKind::AlreadyExists)?;
        self.disk.rename(&path.join(CLUSTER), &aside)?;
        self.folder.fsync_directory().map(|()| aside)
    }

    /// The directory of one shard in the data folder at `path`, which is on this folder's disk.
    pub(crate) fn shard_in(&self, path: &Path, number: usize) -> Folder {
        Folder { path: path.join(Self::shard_name(number)), ..self.folder.clone() }
    }

    /// Creates a data folder without shards inside the one at `path`, for a backup. The next start removes it.
    pub(crate) fn new_copy(path: &Path) -> io::Result<PathBuf> {
        let copy = path.join(SCRATCH).join(format!("backup-{}", uuid::Uuid::new_v4()));
        create_private_directory(&copy)?;
        fs::copy(path.join(FORMAT_FILE), copy.join(FORMAT_FILE)).map(|_| copy)
    }
}

fn require_stamp(path: &Path) -> io::Result<()> {
    match fs::read_to_string(path.join(FORMAT_FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(damaged("it has no FORMAT file")),
        stamp => check_stamp(&stamp?).map(drop),
    }
}
