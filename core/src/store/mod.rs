//! A shard's files: the segments of its log, and the index that checkpoints write. `docs/storage.md` has the formats.

mod backup;
mod browse;
mod data_dir;
mod disk;
mod index;
mod loader;
mod log;
mod recover;
mod repair;
mod replica;
mod standalone;

use std::io;

pub(crate) use self::browse::BrowsedEntry;
pub(crate) use self::data_dir::DataDir;
pub use self::disk::File;
#[cfg(simulation)]
pub use self::disk::fake::FakeDisk;
#[cfg(all(test, not(simulation)))]
pub(crate) use self::disk::fake::FakeDisk;
pub use self::disk::folder::Folder;
pub(crate) use self::disk::{Directories, Disk};
pub(crate) use self::index::Index;
pub(crate) use self::index::search_terms::NewSearchTerms;
#[cfg(fuzzing)]
pub(crate) use self::log::frame::fuzz_frame;
pub(crate) use self::log::reclaim::Reclaimer;
pub(crate) use self::log::segments::OPEN_FILES;
use self::log::segments::Segments;
pub(crate) use self::log::writer::Writer;
pub(crate) use self::recover::recover_shard;
pub(crate) use self::repair::Repair;
pub(crate) use self::replica::recover_replica;
pub(crate) use self::standalone::make_standalone;

/// Every stored file carries this. A release that stores anything differently raises it, and reads all older ones.
const FORMAT: u32 = 2;

pub(crate) struct Store {
    pub folder: Folder,
    pub index: Index,
    segments: Segments,
}

fn damaged(problem: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.into())
}

fn check_format(found: u32) -> io::Result<()> {
    if found > FORMAT {
        let problem =
            format!("it has format version {found}, and this crossdock reads up to {FORMAT}: use a newer one");
        return Err(io::Error::new(io::ErrorKind::Unsupported, problem));
    }
    Ok(())
}
