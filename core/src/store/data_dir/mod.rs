//! The data folder: its lock, its format version, and its shards' directories.

mod cluster;
mod offline;

use std::fs::TryLockError;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use self::cluster::CLUSTER;
use super::disk::folder::Folder;
use super::disk::os::OsDisk;
use super::disk::{Directories, os};
use super::index::NAME;
use super::{FORMAT, check_format, damaged};

const FORMAT_FILE: &str = "FORMAT";
const SCRATCH: &str = "scratch";

/// An empty file that exists until the first start has created its shards. Without it, a missing shard counts as lost.
const NEW_MARKER: &str = "NEW";

/// The data folder, locked against other brokers for as long as this lives.
pub(crate) struct DataDir {
    folder: Folder,
    pub disk: Arc<dyn Directories>,
    /// A simulated disk has none.
    lock: Option<fs::File>,
}

impl DataDir {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        os::create_private_directory(path)?;
        let lock = lock(path)?;
        let root = Self { lock: Some(lock), ..Self::on(Arc::new(OsDisk::new(path)), path)? };
        root.restrict_permissions().map(|()| root)
    }

    pub(crate) fn on(disk: Arc<dyn Directories>, path: &Path) -> io::Result<Self> {
        let folder = Folder { disk: disk.clone(), path: path.to_owned(), durable: true };
        let root = Self { folder, disk, lock: None };
        root.check_or_create_format()?;
        root.disk.remove_directory(&path.join(SCRATCH)).map(|()| root)
    }

    pub(crate) fn unlock(&self) {
        let _ = self.lock.as_ref().map(fs::File::unlock);
    }

    fn has(&self, name: impl AsRef<Path>) -> bool {
        self.disk.exists(&self.folder.path.join(name))
    }

    fn check_or_create_format(&self) -> io::Result<()> {
        let path = &self.folder.path;
        match self.folder.open(FORMAT_FILE)? {
            Some(stamp) => {
                let format = check_stamp(&String::from_utf8_lossy(&stamp.read_vec(0, stamp.len()? as usize)?))?;
                if !self.has(NEW_MARKER) && !self.has(CLUSTER) {
                    self.require_shard(0)?;
                }
                if format < FORMAT { self.stamp() } else { Ok(()) }
            }
            None => {
                // The broker deletes files with these names, so it must not adopt a foreign folder that has them.
                if let Some(name) = [SCRATCH, "reserve"].into_iter().find(|name| self.has(name)) {
                    return Err(damaged(format!("it has no FORMAT file, but holds '{name}': choose another folder")));
                }
                self.disk.create(&path.join(NEW_MARKER))?;
                self.folder.fsync_directory()?;
                self.stamp()?;
                // The folder may be new, so fsync its parent. If the parent is not accessible, the folder was not
                // created here.
                let _ = self.disk.sync_directory(&path.join(".."));
                Ok(())
            }
        }
    }

    fn stamp(&self) -> io::Result<()> {
        self.folder.create(FORMAT_FILE, |file| file.write_at(0, format!("crossdock {FORMAT}\n").as_bytes())).map(drop)
    }

    /// Makes the shard and cluster directories private. The folder itself may be a mount point that another user owns,
    /// and holds nothing else that is secret.
    fn restrict_permissions(&self) -> io::Result<()> {
        let shards = (0..self.stored_shards()).map(Self::shard_name);
        for path in shards.chain([CLUSTER.into()]).map(|name| self.folder.path.join(name)) {
            match os::make_private(&path) {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    tracing::warn!(path = %path.display(), "other users of this machine may read the stored messages: the broker does not own their folder");
                }
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Fails if a shard that the folder has had is gone, as after a partial copy.
    pub(crate) fn require_shard(&self, number: usize) -> io::Result<()> {
        let name = Self::shard_name(number);
        if self.has(Path::new(&name).join(NAME)) {
            return Ok(());
        }
        Err(damaged(format!(
            "{name} or its index is missing, and starting would lose its messages: restore the data folder from a \
         backup, or run `crossdock check` to see what a repair would keep"
        )))
    }

    /// Records that the first start is complete, after which a missing shard is an error.
    pub(crate) fn mark_as_used(&self) -> io::Result<()> {
        self.folder.remove(NEW_MARKER).and_then(|()| self.folder.fsync_directory())
    }

    /// How many durable shards earlier runs have made.
    pub(crate) fn stored_shards(&self) -> usize {
        (0..).take_while(|&number| self.has(Self::shard_name(number))).count()
    }

    /// Creates or opens a shard's directory. Those of scratch shards are removed at the next start.
    pub(crate) fn shard(&self, number: usize, durable: bool) -> io::Result<Folder> {
        let parent = if durable { self.folder.path.clone() } else { self.folder.path.join(SCRATCH) };
        let path = parent.join(Self::shard_name(number));
        self.disk.create_directory(&path)?;
        if durable {
            self.folder.fsync_directory()?;
        }
        Ok(Folder { disk: self.disk.clone(), path, durable })
    }
}

fn lock(path: &Path) -> io::Result<fs::File> {
    let lock = fs::File::open(path)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => io::Error::other("it is locked: another crossdock is using it"),
        TryLockError::Error(error) => error,
    })?;
    Ok(lock)
}

/// Checks the contents of the `FORMAT` file, and returns its version.
fn check_stamp(stamp: &str) -> io::Result<u32> {
    let version = stamp.trim().strip_prefix("crossdock ").and_then(|version| version.parse().ok());
    let version = version.ok_or_else(|| damaged("its FORMAT file is not crossdock's"))?;
    check_format(version).map(|()| version)
}
