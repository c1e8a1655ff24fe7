//! A disk that reads real files and keeps all changes in memory, so that a repair can be tried without touching them.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use parking_lot::Mutex;

use super::{Disk, File};

const PAGE: u64 = 4096;

#[derive(Default)]
pub(crate) struct Overlay {
    /// The files that were created, renamed or removed. Writes to any other file last only while it is open.
    names: Mutex<BTreeMap<PathBuf, Option<Arc<dyn File>>>>,
}

impl Disk for Overlay {
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let file: Arc<dyn File> = Arc::new(OverlayFile::default());
        self.names.lock().insert(path.to_owned(), Some(file.clone()));
        Ok(file)
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        if let Some(changed) = self.names.lock().get(path) {
            return changed.clone().ok_or(io::ErrorKind::NotFound.into());
        }
        let real = fs::File::open(path)?;
        let len = real.metadata()?.len();
        Ok(Arc::new(OverlayFile(Mutex::new(Pages { real: Some(real), real_len: len, len, written: BTreeMap::new() }))))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let file = self.open(from)?;
        self.names.lock().extend([(from.to_owned(), None), (to.to_owned(), Some(file))]);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.names.lock().insert(path.to_owned(), None);
        Ok(())
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<(String, u64)>> {
        let mut sizes = BTreeMap::new();
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            sizes.insert(entry.path(), entry.metadata()?.len());
        }
        for (path, file) in self.names.lock().iter().filter(|(path, _)| path.parent() == Some(directory)) {
            match file {
                Some(file) => sizes.insert(path.clone(), file.len()?),
                None => sizes.remove(path),
            };
        }
        Ok(sizes.into_iter().filter_map(|(path, size)| Some((path.file_name()?.to_str()?.to_owned(), size))).collect())
    }

    fn sync_directory(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(u64::MAX)
    }
}

#[derive(Debug, Default)]
struct OverlayFile(Mutex<Pages>);

#[derive(Debug, Default)]
struct Pages {
    real: Option<fs::File>,
    /// How much of the real file still shows through.
    real_len: u64,
    len: u64,
    written: BTreeMap<u64, Vec<u8>>,
}

impl Pages {
    fn read_real(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let (shown, beyond) = out.split_at_mut(out.len().min(self.real_len.saturating_sub(offset) as usize));
        beyond.fill(0);
        self.real.iter().try_for_each(|real| real.read_exact_at(shown, offset))
    }

    fn page(&mut self, number: u64) -> io::Result<&mut Vec<u8>> {
        let mut page = vec![0; PAGE as usize];
        if !self.written.contains_key(&number) {
            self.read_real(number * PAGE, &mut page)?;
        }
        Ok(self.written.entry(number).or_insert(page))
    }
}

/// The intersection of a page with `len` bytes at `offset`: as a range within the page, and as one within those bytes.
fn overlap(page: u64, offset: u64, len: usize) -> [std::ops::Range<usize>; 2] {
    let start = offset.max(page * PAGE);
    let end = (offset + len as u64).min((page + 1) * PAGE);
    [page * PAGE, offset].map(|base| (start - base) as usize..(end - base) as usize)
}

impl File for OverlayFile {
    fn len(&self) -> io::Result<u64> {
        Ok(self.0.lock().len)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        let mut pages = self.0.lock();
        pages.len = len;
        pages.real_len = pages.real_len.min(len);
        pages.written.split_off(&len.div_ceil(PAGE));
        if let Some(last) = pages.written.get_mut(&(len / PAGE)) {
            last[(len % PAGE) as usize..].fill(0);
        }
        Ok(())
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let pages = self.0.lock();
        let end = offset + out.len() as u64;
        if end > pages.len {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the file ends too early"));
        }
        pages.read_real(offset, out)?;
        for (&number, page) in pages.written.range(offset / PAGE..end.div_ceil(PAGE)) {
            let [in_page, in_out] = overlap(number, offset, out.len());
            out[in_out].copy_from_slice(&page[in_page]);
        }
        Ok(())
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        let mut pages = self.0.lock();
        let end = offset + data.len() as u64;
        pages.len = pages.len.max(end);
        for number in offset / PAGE..end.div_ceil(PAGE) {
            let [in_page, in_data] = overlap(number, offset, data.len());
            pages.page(number)?[in_page].copy_from_slice(&data[in_data]);
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn behaves_like_a_file_and_leaves_the_real_one_alone() {
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let original: Vec<u8> = (0..10_000).map(|_| rng.u8(..)).collect();
            let real = tempfile::NamedTempFile::new().unwrap();
            fs::write(real.path(), &original).unwrap();
            let file = Overlay::default().open(real.path()).unwrap();
            let mut model = original.clone();
            for _ in 0..50 {
                let at = rng.usize(0..20_000);
                let data = vec![rng.u8(..); rng.usize(1..6000)];
                if rng.u8(0..4) == 0 {
                    file.set_len(at as u64).unwrap();
                    model.resize(at, 0);
                } else {
                    file.write_at(at as u64, &data).unwrap();
                    model.resize(model.len().max(at + data.len()), 0);
                    model[at..at + data.len()].copy_from_slice(&data);
                }
                let from = rng.usize(0..=model.len());
                assert_eq!(file.read_vec(from as u64, model.len() - from).unwrap(), model[from..], "seed {seed}");
            }
            assert_eq!(fs::read(real.path()).unwrap(), original);
        }
    }
}
