//! The real file system. When it is full, a write first deletes the reserve file, and then waits for free space.

use std::fs::OpenOptions;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use parking_lot::Mutex;
use rustix::io::Errno;

use super::{Directories, Disk, File};

/// The size of the reserve file. Freeing space itself needs writes (acks, a checkpoint, a segment rewrite), so this
/// much is preallocated for them.
const RESERVE_BYTES: u64 = 24 << 20;

#[derive(Debug)]
struct Reserve {
    path: PathBuf,
    held: Mutex<bool>,
}

impl Reserve {
    fn retry_while_full<T>(&self, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let mut reported = false;
        loop {
            match attempt() {
                Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {}
                outcome => return outcome,
            }
            *self.held.lock() = false;
            if fs::remove_file(&self.path).is_err() {
                if !std::mem::replace(&mut reported, true) {
                    tracing::error!("the disk is full and its reserve is spent: nothing is stored until there is room");
                }
                std::thread::sleep(Duration::from_millis(100));
            }
        }
    }

    fn fill(&self) -> io::Result<()> {
        let file = OpenOptions::new().write(true).create(true).truncate(false).open(&self.path)?;
        Ok(rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, RESERVE_BYTES)?)
    }
}

/// Creates a directory that only the broker's user can enter, since messages and secrets are stored unencrypted.
pub(crate) fn create_private_directory(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Removes other users' access to a directory that was unpacked, copied, or created by an earlier release.
pub(crate) fn make_private(path: &Path) -> io::Result<()> {
    let mode = fs::metadata(path)?.permissions().mode();
    if mode & 0o077 == 0 { Ok(()) } else { fs::set_permissions(path, fs::Permissions::from_mode(mode & !0o077)) }
}

pub(crate) struct OsDisk {
    root: PathBuf,
    reserve: Arc<Reserve>,
}

impl OsDisk {
    pub(crate) fn new(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            reserve: Arc::new(Reserve { path: root.join("reserve"), held: Mutex::new(false) }),
        }
    }

    fn wrap(&self, file: fs::File) -> Arc<dyn File> {
        Arc::new(OsFile { file, reserve: self.reserve.clone() })
    }
}

impl Directories for OsDisk {
    fn exists(&self, path: &Path) -> bool {
        path.exists()
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        self.reserve.retry_while_full(|| create_private_directory(path))
    }

    fn remove_directory(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir_all(path)
            .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from, to)
    }
}

impl Disk for OsDisk {
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let create = || OpenOptions::new().read(true).write(true).create(true).truncate(true).mode(0o600).open(path);
        Ok(self.wrap(self.reserve.retry_while_full(create)?))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.wrap(OpenOptions::new().read(true).write(true).open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.reserve.retry_while_full(|| fs::rename(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<(String, u64)>> {
        let entries = fs::read_dir(directory)?.collect::<io::Result<Vec<_>>>()?;
        // A file may be renamed while it is listed.
        let describe =
            |entry: fs::DirEntry| Some((entry.file_name().into_string().ok()?, entry.metadata().ok()?.len()));
        Ok(entries.into_iter().filter_map(describe).collect())
    }

    fn sync_directory(&self, directory: &Path) -> io::Result<()> {
        fs::File::open(directory)?.sync_all()
    }

    /// The free space, not counting the reserve. Also recreates the reserve file once there is room for it.
    fn size(&self) -> Option<u64> {
        rustix::fs::statvfs(&self.root).ok().map(|stats| stats.f_blocks.saturating_mul(stats.f_frsize))
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let stats = rustix::fs::statvfs(&self.root)?;
        let free = stats.f_bavail.saturating_mul(stats.f_frsize);
        let mut held = self.reserve.held.lock();
        if *held {
            return Ok(free);
        }
        *held = free > 2 * RESERVE_BYTES && self.reserve.fill().is_ok();
        Ok(free.saturating_sub(RESERVE_BYTES))
    }
}

#[derive(Debug)]
struct OsFile {
    file: fs::File,
    reserve: Arc<Reserve>,
}

impl File for OsFile {
    fn len(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.reserve.retry_while_full(|| self.file.set_len(len))
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(out, offset).map_err(|error| match Errno::from_io_error(&error) {
            // A bad sector, or a file system's own checksum.
            Some(Errno::IO | Errno::BADMSG) => io::Error::new(io::ErrorKind::InvalidData, error),
            _ => error,
        })
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.reserve.retry_while_full(|| self.file.write_all_at(data, offset))
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    #[cfg(target_os = "linux")]
    fn prefetch(&self, offset: u64, len: u64) {
        let _ = rustix::fs::fadvise(&self.file, offset, std::num::NonZeroU64::new(len), rustix::fs::Advice::WillNeed);
    }
}
