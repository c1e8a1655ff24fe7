//! Lists, opens and removes segment files. A segment is a `.log` file as written, or a `.pack` file once compacted.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::pack::Moves;
use crate::store::disk::File;
use crate::store::disk::folder::Folder;

/// How many segments one shard keeps open for reading.
pub(crate) const OPEN_FILES: usize = 6;

pub(crate) fn log_name(segment: u32) -> String {
    format!("{segment:010}.log")
}

pub(crate) fn pack_name(segment: u32) -> String {
    format!("{segment:010}.pack")
}

/// The number and size on disk of each segment.
pub(crate) fn list(folder: &Folder) -> io::Result<BTreeMap<u32, u64>> {
    let mut sizes = BTreeMap::new();
    for (name, size) in folder.list()? {
        let stem = name.strip_suffix(".log").or_else(|| name.strip_suffix(".pack"));
        if let Some(number) = stem.and_then(|stem| stem.parse().ok()) {
            *sizes.entry(number).or_default() += size;
        }
    }
    Ok(sizes)
}

pub(crate) struct Segment {
    pub name: String,
    pub file: Arc<dyn File>,
    moves: Option<Moves>,
}

impl Segment {
    /// Where the record that was written at `offset` is now.
    pub(crate) fn locate(&self, offset: u32) -> Option<u32> {
        self.moves.as_ref().map_or(Some(offset), |moves| moves.find(offset))
    }
}

#[derive(Default)]
pub(crate) struct Segments {
    /// The open segments, most recently used first.
    open: Mutex<VecDeque<(u32, Arc<Segment>)>>,
    /// Held while files are rewritten or removed.
    pub reclaiming: Mutex<()>,
}

impl Segments {
    pub(crate) fn open(&self, folder: &Folder, number: u32) -> io::Result<Arc<Segment>> {
        let mut open = self.open.lock();
        let known = open.iter().position(|(found, _)| *found == number).and_then(|index| open.remove(index));
        open.truncate(OPEN_FILES - 1);
        let segment = match known {
            Some((_, segment)) => segment,
            None => Arc::new(open_file(folder, number)?),
        };
        open.push_front((number, segment.clone()));
        Ok(segment)
    }

    /// Removes a segment's `.log` file, and its `.pack` file unless `keep_pack` is set.
    pub(super) fn remove(&self, folder: &Folder, number: u32, keep_pack: bool) -> io::Result<()> {
        // Keep the lock, so that no reader can miss the pack and then find the log removed.
        let mut open = self.open.lock();
        open.retain(|(found, _)| *found != number);
        folder.remove(&log_name(number))?;
        if keep_pack { Ok(()) } else { folder.remove(&pack_name(number)) }
    }
}

fn open_file(folder: &Folder, number: u32) -> io::Result<Segment> {
    let name = pack_name(number);
    if let Some(file) = folder.open(&name)? {
        let moves = Moves::read(&*file).map_err(|error| folder.name_in_error(&name, error))?;
        return Ok(Segment { name, file, moves: Some(moves) });
    }
    let name = log_name(number);
    let file = folder.open(&name)?.ok_or_else(|| folder.name_in_error(&name, io::ErrorKind::NotFound.into()))?;
    Ok(Segment { name, file, moves: None })
}
