//! A shard's directory: atomic file creation, and errors that name the file.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Disk, File};

const TEMPORARY_SUFFIX: &str = ".new";

/// The directory of one shard or Raft log. Unless it is `durable`, nothing in it is ever fsynced.
#[derive(Clone)]
pub struct Folder {
    pub(crate) disk: Arc<dyn Disk>,
    pub path: PathBuf,
    pub(crate) durable: bool,
}

impl Folder {
    pub fn open(&self, name: &str) -> io::Result<Option<Arc<dyn File>>> {
        match self.disk.open(&self.path.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some).map_err(|error| self.name_in_error(name, error)),
        }
    }

    /// Creates a file atomically: it appears with everything that `fill` wrote, or not at all.
    pub fn create(&self, name: &str, fill: impl FnOnce(&Arc<dyn File>) -> io::Result<()>) -> io::Result<Arc<dyn File>> {
        let create = || {
            let temporary = self.path.join(format!("{name}{TEMPORARY_SUFFIX}"));
            let file = self.disk.create(&temporary)?;
            fill(&file)?;
            self.sync(&*file)?;
            self.disk.rename(&temporary, &self.path.join(name))?;
            self.fsync_directory()?;
            Ok(file)
        };
        create().map_err(|error| self.name_in_error(name, error))
    }

    /// How long the next fsync takes. A simulated one returns at once, so its caller sleeps before it.
    #[cfg(simulation)]
    pub fn simulated_delay(&self) -> std::time::Duration {
        self.disk.simulated_delay()
    }

    /// Copies a file to another folder, in pieces.
    pub(crate) fn copy_to(&self, name: &str, to: &Self) -> io::Result<()> {
        const PIECE: u64 = 1 << 20;
        let from = self.open(name)?.ok_or_else(|| self.name_in_error(name, io::ErrorKind::NotFound.into()))?;
        let len = from.len()?;
        let copy_piece =
            |file: &dyn File, at: u64| file.write_at(at, &from.read_vec(at, PIECE.min(len - at) as usize)?);
        let file = to.disk.create(&to.path.join(name))?;
        (0..len).step_by(PIECE as usize).try_for_each(|at| copy_piece(&*file, at))
    }

    /// Creates an empty file, which a crash may leave incomplete.
    pub fn create_empty(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.disk.create(&self.path.join(name)).map_err(|error| self.name_in_error(name, error))
    }

    pub(super) fn sync(&self, file: &dyn File) -> io::Result<()> {
        if self.durable { file.sync() } else { Ok(()) }
    }

    /// Fsyncs the directory, which makes creations, renames and removals durable.
    pub fn fsync_directory(&self) -> io::Result<()> {
        if self.durable { self.disk.sync_directory(&self.path) } else { Ok(()) }
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        match self.disk.remove(&self.path.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.name_in_error(name, error)),
            _ => Ok(()),
        }
    }

    pub fn list(&self) -> io::Result<Vec<(String, u64)>> {
        self.disk.list(&self.path)
    }

    /// Removes the temporary files that a crash during [`Self::create`] left behind.
    pub fn remove_unfinished(&self) -> io::Result<()> {
        self.list()?
            .iter()
            .filter(|(name, _)| name.ends_with(TEMPORARY_SUFFIX))
            .try_for_each(|(name, _)| self.remove(name))
    }

    /// An error's text without the path that [`Self::name_in_error`] added.
    pub(crate) fn without_name(&self, name: &str, error: &io::Error) -> String {
        error.to_string().replace(&format!("{}: ", self.path.join(name).display()), "")
    }

    /// Adds the file's path to an error.
    pub fn name_in_error(&self, name: &str, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("{}: {error}", self.path.join(name).display()))
    }
}
