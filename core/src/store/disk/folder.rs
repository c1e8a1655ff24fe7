//! A shard's directory: atomic file creation, and errors that name the file.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Disk, File};

const TEMPORARY_SUFFIX: &str = ".new";

/// One shard's directory. Unless it is `durable`, nothing in it is ever fsynced.
#[derive(Clone)]
pub(crate) struct Folder {
    pub disk: Arc<dyn Disk>,
    pub path: PathBuf,
    pub durable: bool,
}

impl Folder {
    pub(crate) fn open(&self, name: &str) -> io::Result<Option<Arc<dyn File>>> {
        match self.disk.open(&self.path.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some).map_err(|error| self.name_in_error(name, error)),
        }
    }

    /// Creates a file atomically: it appears with everything that `fill` wrote, or not at all.
    pub(crate) fn create(
        &self,
        name: &str,
        fill: impl FnOnce(&Arc<dyn File>) -> io::Result<()>,
    ) -> io::Result<Arc<dyn File>> {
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

    pub(super) fn sync(&self, file: &dyn File) -> io::Result<()> {
        if self.durable { file.sync() } else { Ok(()) }
    }

    /// Fsyncs the directory, which makes creations, renames and removals durable.
    pub(crate) fn fsync_directory(&self) -> io::Result<()> {
        if self.durable { self.disk.sync_directory(&self.path) } else { Ok(()) }
    }

    pub(crate) fn remove(&self, name: &str) -> io::Result<()> {
        match self.disk.remove(&self.path.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.name_in_error(name, error)),
            _ => Ok(()),
        }
    }

    pub(crate) fn list(&self) -> io::Result<Vec<(String, u64)>> {
        self.disk.list(&self.path)
    }

    /// Removes the temporary files that a crash during [`Self::create`] left behind.
    pub(crate) fn remove_unfinished(&self) -> io::Result<()> {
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
    pub(crate) fn name_in_error(&self, name: &str, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("{}: {error}", self.path.join(name).display()))
    }
}
