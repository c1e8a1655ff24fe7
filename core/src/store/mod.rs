//! A shard's files: the segments of its log, and the index that checkpoints write. `docs/storage.md` has the formats.

mod copy;
mod disk;
#[cfg(test)]
pub(crate) mod fake;
mod folder;
mod frame;
mod index;
mod loader;
mod migrate;
mod os;
mod overlay;
mod pack;
mod reclaim;
mod recover;
mod replica;
mod root;
mod salvage;
mod save;
mod scan;
mod segments;
mod sight;
mod terms;
mod timers;
mod writer;

use std::io;

pub(crate) use self::disk::Disk;
pub(crate) use self::folder::Folder;
#[cfg(fuzzing)]
pub(crate) use self::frame::fuzz_frame;
pub(crate) use self::frame::{FRAME_HEADER_LEN, SEGMENT_HEADER_LEN};
pub(crate) use self::index::Index;
pub(crate) use self::reclaim::Reclaimer;
pub(crate) use self::recover::recover;
pub(crate) use self::replica::recover_replica;
pub(crate) use self::root::Root;
pub(crate) use self::salvage::Repair;
pub(crate) use self::segments::OPEN_FILES;
use self::segments::Segments;
pub(crate) use self::sight::BrowsedEntry;
pub(crate) use self::terms::NewSearchTerms;
pub(crate) use self::writer::Writer;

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
