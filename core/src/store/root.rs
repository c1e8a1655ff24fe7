mod cluster;
mod offline;

use std::fs::{self, TryLockError};
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::os::OsDisk;
use super::{Disk, FORMAT, Folder, check_format, damaged};

const FORMAT_FILE: &str = "FORMAT";
const SCRATCH: &str = "scratch";

/// The data folder, locked against other brokers for as long as this lives.
pub(crate) struct Root {
    folder: Folder,
    disk: Arc<OsDisk>,
    lock: fs::File,
}

impl Root {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        let lock = lock(path)?;
        let disk = Arc::new(OsDisk::new(path));
        let root = Self { folder: Folder { disk: disk.clone(), path: path.to_owned(), durable: true }, disk, lock };
        root.check_or_stamp()?;
        match fs::remove_dir_all(path.join(SCRATCH)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(root),
        }
    }

    pub(crate) fn unlock(&self) {
        let _ = self.lock.unlock();
    }

    fn check_or_stamp(&self) -> io::Result<()> {
        let path = &self.folder.path;
        match fs::read_to_string(path.join(FORMAT_FILE)) {
            Ok(stamp) => check_stamp(&stamp),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                // The broker deletes these, so it must be sure that they are its own.
                if let Some(name) = [SCRATCH, "reserve"].into_iter().find(|name| path.join(name).exists()) {
                    return Err(damaged(format!("it has no FORMAT file, but holds '{name}': choose another folder")));
                }
                self.folder.create(FORMAT_FILE, |file| file.write_at(0, format!("crossdock {FORMAT}\n").as_bytes()))?;
                // The folder itself may be new. Its parent may be closed to us, and then it is not.
                let _ = self.disk.sync_directory(&path.join(".."));
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    /// How many durable shards earlier runs have made.
    pub(crate) fn stored_shards(&self) -> usize {
        (0..).take_while(|&number| self.folder.path.join(Self::shard_name(number)).exists()).count()
    }

    pub(crate) fn shard(&self, number: usize, durable: bool) -> io::Result<Folder> {
        let parent = if durable { self.folder.path.clone() } else { self.folder.path.join(SCRATCH) };
        let path = parent.join(Self::shard_name(number));
        self.disk.create_directory(&path)?;
        if durable {
            self.folder.sync_names()?;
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

fn check_stamp(stamp: &str) -> io::Result<()> {
    let version = stamp.trim().strip_prefix("crossdock ").and_then(|version| version.parse().ok());
    check_format(version.ok_or_else(|| damaged("its FORMAT file is not crossdock's"))?)
}
