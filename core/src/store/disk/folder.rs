use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Disk, File};

const UNFINISHED: &str = ".new";

/// One shard's directory. That of a scratch shard is never synced.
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

    /// Makes a file that appears under its name with all that `fill` wrote, or not at all.
    pub(crate) fn create(
        &self,
        name: &str,
        fill: impl FnOnce(&Arc<dyn File>) -> io::Result<()>,
    ) -> io::Result<Arc<dyn File>> {
        let create = || {
            let unfinished = self.path.join(format!("{name}{UNFINISHED}"));
            let file = self.disk.create(&unfinished)?;
            fill(&file)?;
            self.sync(&*file)?;
            self.disk.rename(&unfinished, &self.path.join(name))?;
            self.sync_names()?;
            Ok(file)
        };
        create().map_err(|error| self.name_in_error(name, error))
    }

    pub(super) fn sync(&self, file: &dyn File) -> io::Result<()> {
        if self.durable { file.sync() } else { Ok(()) }
    }

    pub(crate) fn sync_names(&self) -> io::Result<()> {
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

    pub(crate) fn remove_unfinished(&self) -> io::Result<()> {
        self.list()?.iter().filter(|(name, _)| name.ends_with(UNFINISHED)).try_for_each(|(name, _)| self.remove(name))
    }

    pub(crate) fn without_name(&self, name: &str, error: &io::Error) -> String {
        error.to_string().replace(&format!("{}: ", self.path.join(name).display()), "")
    }

    /// Names the file in an error.
    pub(crate) fn name_in_error(&self, name: &str, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("{}: {error}", self.path.join(name).display()))
    }
}
