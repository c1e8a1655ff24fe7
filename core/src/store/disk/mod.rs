//! The file system behind a trait, with a real implementation, one for tests, and one for dry runs of a repair.

#[cfg(any(test, simulation))]
#[cfg_attr(simulation, allow(dead_code))]
#[cfg_attr(not(simulation), allow(unreachable_pub))]
pub(super) mod fake;
pub(super) mod folder;
pub(super) mod os;
pub(super) mod overlay;

use std::fmt::Debug;
use std::io;
use std::path::Path;
use std::sync::Arc;

/// All that the store asks of a file system, so that tests can supply one that loses and tears writes.
pub(crate) trait Disk: Send + Sync {
    /// Creates an empty file, replacing any of that name.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// The names and sizes of a directory's files.
    fn list(&self, directory: &Path) -> io::Result<Vec<(String, u64)>>;
    fn sync_directory(&self, directory: &Path) -> io::Result<()>;
    fn free_bytes(&self) -> io::Result<u64>;

    /// The size of the file system, if it has one.
    fn size(&self) -> Option<u64> {
        None
    }

    #[cfg(simulation)]
    fn simulated_delay(&self) -> std::time::Duration {
        std::time::Duration::ZERO
    }
}

/// What a data folder asks beyond that. Here [`Disk::rename`] also moves a directory.
pub(crate) trait Directories: Disk {
    fn exists(&self, path: &Path) -> bool;
    fn create_directory(&self, path: &Path) -> io::Result<()>;
    /// Removes a directory with its contents. It need not exist.
    fn remove_directory(&self, path: &Path) -> io::Result<()>;
    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()>;
}

/// An open file. Reads and writes name their offset, so threads can share it.
#[allow(clippy::len_without_is_empty)]
pub trait File: Debug + Send + Sync {
    fn len(&self) -> io::Result<u64>;
    fn set_len(&self, len: u64) -> io::Result<()>;
    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()>;
    fn write_at(&self, offset: u64, data: &[u8]) -> io::Result<()>;
    /// Fsyncs the file's data.
    fn sync(&self) -> io::Result<()>;
    /// Hints that a range will be read soon, so that several reads can overlap.
    fn prefetch(&self, _offset: u64, _len: u64) {}

    fn read_vec(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.read_at(offset, &mut bytes)?;
        Ok(bytes)
    }
}
