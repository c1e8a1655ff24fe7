//! An in-memory disk for tests. It can fill up, flip a bit, and lose power at any step. After a power cut, each write
//! that was not fsynced is kept, lost or torn at random.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Directories, Disk, File};

const SECTOR: usize = 512;

#[derive(Clone, Debug, Default)]
pub struct FakeDisk(Arc<Mutex<DiskState>>);

type Names = BTreeMap<PathBuf, usize>;

#[derive(Clone, Debug, Default)]
struct DiskState {
    files: Vec<Contents>,
    names: Names,
    synced_names: Names,
    /// Changes to directories themselves are durable at once.
    directories: BTreeSet<PathBuf>,
    /// Directory changes that are not fsynced yet: a name, and the file that it now refers to. A rename has two.
    new_names: Vec<Vec<(PathBuf, Option<usize>)>>,
    /// How many more changes succeed. `None` means no limit.
    changes_until_fault: Option<u32>,
    fails_next_log_sync: bool,
    /// Affects only [`Disk::free_bytes`]. A real write to a full disk waits, which tests model as a stalled writer.
    capacity: Option<u64>,
    bytes_read: usize,
    /// The longest that an fsync takes, in milliseconds.
    #[cfg(simulation)]
    sync_time: u64,
}

#[derive(Clone, Debug, Default)]
struct Contents {
    visible: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<Change>,
}

#[derive(Clone, Debug)]
enum Change {
    Write(usize, Vec<u8>),
    SetLen(usize),
}

impl Change {
    fn apply(&self, bytes: &mut Vec<u8>) {
        let mut resize = |len: usize| match len.checked_sub(bytes.len()) {
            Some(more) => bytes.extend_from_slice(&vec![0; more]),
            None if matches!(self, Self::SetLen(_)) => bytes.truncate(len),
            None => {}
        };
        match self {
            Self::SetLen(len) => resize(*len),
            Self::Write(at, data) => {
                resize(at + data.len());
                bytes[*at..at + data.len()].copy_from_slice(data);
            }
        }
    }
}

fn rename_in(names: &mut Names, change: &[(PathBuf, Option<usize>)]) {
    for (path, file) in change {
        match file {
            Some(file) => names.insert(path.clone(), *file),
            None => names.remove(path),
        };
    }
}

impl DiskState {
    fn count_down_to_fault(&mut self) -> io::Result<()> {
        match &mut self.changes_until_fault {
            Some(0) => return Err(io::Error::other("the power is off")),
            Some(left) => *left -= 1,
            None => {}
        }
        Ok(())
    }

    fn change_names(&mut self, change: Vec<(PathBuf, Option<usize>)>) -> io::Result<()> {
        self.count_down_to_fault()?;
        rename_in(&mut self.names, &change);
        self.new_names.push(change);
        Ok(())
    }

    /// Moves a directory with all that is in it, or with `None` removes it.
    fn move_directory(&mut self, from: &Path, to: Option<&Path>) -> io::Result<()> {
        self.count_down_to_fault()?;
        let moved = |path: PathBuf| match path.strip_prefix(from) {
            Ok(rest) => to.map(|to| to.join(rest)),
            Err(_) => Some(path),
        };
        self.directories = std::mem::take(&mut self.directories).into_iter().filter_map(moved).collect();
        for names in [&mut self.names, &mut self.synced_names] {
            *names = std::mem::take(names).into_iter().filter_map(|(path, file)| Some((moved(path)?, file))).collect();
        }
        for change in &mut self.new_names {
            *change = change.drain(..).filter_map(|(path, file)| Some((moved(path)?, file))).collect();
        }
        self.new_names.retain(|change| !change.is_empty());
        Ok(())
    }

    fn used_bytes(&self) -> u64 {
        self.names.values().map(|&file| self.files[file].visible.len() as u64).sum()
    }

    fn flip(&mut self, file: usize, at: usize, bit: u8) {
        let Contents { synced, visible, .. } = &mut self.files[file];
        for byte in synced.get_mut(at).into_iter().chain(visible.get_mut(at)) {
            *byte ^= 1 << bit;
        }
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        self.names.get(path).copied().ok_or(io::ErrorKind::NotFound.into())
    }
}

impl FakeDisk {
    #[cfg(simulation)]
    pub fn set_sync_time(&self, millis: u64) {
        self.0.lock().sync_time = millis;
    }

    pub(crate) fn bytes_read(&self) -> usize {
        self.0.lock().bytes_read
    }

    pub fn fail_after(&self, changes: u32) {
        self.0.lock().changes_until_fault = Some(changes);
    }

    /// Suspends faults: every write and fsync succeeds until the result is passed to [`Self::resume_faults`].
    pub(crate) fn hold_faults(&self) -> (Option<u32>, bool) {
        let mut state = self.0.lock();
        (state.changes_until_fault.take(), std::mem::take(&mut state.fails_next_log_sync))
    }

    pub(crate) fn resume_faults(&self, held: (Option<u32>, bool)) {
        let state = &mut *self.0.lock();
        state.changes_until_fault = held.0;
        state.fails_next_log_sync = held.1;
    }

    /// Makes the next fsync of a log fail as on Linux: the pages stay readable, but are never written.
    pub(crate) fn fail_next_log_sync(&self) {
        self.0.lock().fails_next_log_sync = true;
    }

    /// The disk as the next process finds it after this one is killed. Further writes through `self` fail.
    pub fn after_kill(&self) -> Self {
        let mut state = self.0.lock();
        let next = DiskState { changes_until_fault: None, fails_next_log_sync: false, ..state.clone() };
        state.changes_until_fault = Some(0);
        Self(Arc::new(Mutex::new(next)))
    }

    pub fn after_power_cut(&self, rng: &mut fastrand::Rng) -> Self {
        let next = self.after_kill();
        let state = &mut *next.0.lock();
        for change in std::mem::take(&mut state.new_names).iter().filter(|_| rng.bool()) {
            rename_in(&mut state.synced_names, change);
        }
        state.names = state.synced_names.clone();
        for (number, file) in state.files.iter_mut().enumerate() {
            if !state.names.values().any(|&named| named == number) {
                *file = Contents::default();
            }
            for change in std::mem::take(&mut file.unsynced) {
                match (rng.u8(..3), &change) {
                    (0, _) => {}
                    (1, Change::Write(at, data)) => {
                        let pieces = data.chunks(SECTOR).enumerate().filter(|_| rng.bool());
                        for (n, piece) in pieces {
                            Change::Write(at + n * SECTOR, piece.to_vec()).apply(&mut file.synced);
                        }
                    }
                    _ => change.apply(&mut file.synced),
                }
            }
            file.visible = file.synced.clone();
        }
        next.clone()
    }

    /// Damages the first place in a log that holds `text`. Returns whether there is one.
    pub(crate) fn flip_bit_in(&self, text: &[u8]) -> bool {
        let state = &mut *self.0.lock();
        let logs = state.names.iter().filter(|(path, _)| is_log(path));
        let mut places = logs.filter_map(|(_, &file)| {
            Some((file, state.files[file].synced.windows(text.len()).position(|w| w == text)?))
        });
        let Some((file, at)) = places.next() else { return false };
        state.flip(file, at, 0);
        true
    }

    /// Damages any file, at a byte that is not zero, since most of the others are padding. Returns the file.
    pub(crate) fn flip_any_bit(&self, rng: &mut fastrand::Rng) -> PathBuf {
        let state = &mut *self.0.lock();
        let (path, file) = rng.choice(state.names.clone()).unwrap();
        let bytes = &state.files[file].visible;
        let start = rng.usize(..bytes.len());
        let at = (start..bytes.len()).chain(0..start).find(|&at| bytes[at] != 0).unwrap();
        state.flip(file, at, rng.u8(..8));
        path
    }

    /// Fills the disk until `free` bytes are left, or with `None` makes it unlimited again.
    pub(crate) fn leave_free(&self, free: Option<u64>) {
        let mut state = self.0.lock();
        state.capacity = free.map(|free| state.used_bytes() + free);
    }

    /// The size of all segments.
    pub(crate) fn message_bytes(&self) -> usize {
        let state = self.0.lock();
        let segments =
            state.names.iter().filter(|(path, _)| path.extension().is_some_and(|extension| extension != "redb"));
        segments.map(|(_, &file)| state.files[file].visible.len()).sum()
    }
}

fn is_log(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "log")
}

impl Directories for FakeDisk {
    fn exists(&self, path: &Path) -> bool {
        let state = self.0.lock();
        state.names.contains_key(path) || state.directories.contains(path)
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        state.count_down_to_fault()?;
        state.directories.extend(path.ancestors().map(Path::to_owned));
        Ok(())
    }

    fn remove_directory(&self, path: &Path) -> io::Result<()> {
        self.0.lock().move_directory(path, None)
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        let file = state.find(from)?;
        state.change_names(vec![(to.to_owned(), Some(file))])
    }
}

impl Disk for FakeDisk {
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let mut state = self.0.lock();
        let number = state.files.len();
        state.files.push(Contents::default());
        state.change_names(vec![(path.to_owned(), Some(number))])?;
        Ok(Arc::new(FakeFile { disk: self.clone(), number }))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(FakeFile { number: self.0.lock().find(path)?, disk: self.clone() }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        if state.directories.contains(from) {
            return state.move_directory(from, Some(to));
        }
        let file = state.find(from)?;
        state.change_names(vec![(from.to_owned(), None), (to.to_owned(), Some(file))])
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        state.find(path)?;
        state.change_names(vec![(path.to_owned(), None)])
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<(String, u64)>> {
        let state = self.0.lock();
        let describe = |(path, &file): (&PathBuf, &usize)| {
            Some((path.strip_prefix(directory).ok()?.to_str()?.to_owned(), state.files[file].visible.len() as u64))
        };
        Ok(state.names.iter().filter_map(describe).collect())
    }

    fn sync_directory(&self, directory: &Path) -> io::Result<()> {
        let state = &mut *self.0.lock();
        state.count_down_to_fault()?;
        for change in state.new_names.extract_if(.., |change| change[0].0.starts_with(directory)) {
            rename_in(&mut state.synced_names, &change);
        }
        Ok(())
    }

    #[cfg(simulation)]
    fn simulated_delay(&self) -> std::time::Duration {
        let longest = self.0.lock().sync_time.max(4);
        std::time::Duration::from_millis(fastrand::u64(longest / 2..=longest))
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let state = self.0.lock();
        Ok(state.capacity.map_or(1 << 40, |capacity| capacity.saturating_sub(state.used_bytes())))
    }
}

#[derive(Debug)]
struct FakeFile {
    disk: FakeDisk,
    number: usize,
}

impl FakeFile {
    fn change(&self, change: Change) -> io::Result<()> {
        let mut state = self.disk.0.lock();
        state.count_down_to_fault()?;
        let file = &mut state.files[self.number];
        change.apply(&mut file.visible);
        file.unsynced.push(change);
        Ok(())
    }
}

impl File for FakeFile {
    fn len(&self) -> io::Result<u64> {
        Ok(self.disk.0.lock().files[self.number].visible.len() as u64)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.change(Change::SetLen(len as usize))
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let mut state = self.disk.0.lock();
        state.bytes_read += out.len();
        let found = state.files[self.number].visible.get(offset as usize..offset as usize + out.len());
        out.copy_from_slice(found.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.change(Change::Write(offset as usize, data.to_vec()))
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.disk.0.lock();
        state.count_down_to_fault()?;
        let file = &mut state.files[self.number];
        let changes = std::mem::take(&mut file.unsynced);
        if state.fails_next_log_sync && state.names.iter().any(|(path, &file)| file == self.number && is_log(path)) {
            state.changes_until_fault = Some(0);
            return Err(io::Error::other("the sync failed"));
        }
        for change in &changes {
            change.apply(&mut file.synced);
        }
        Ok(())
    }
}
