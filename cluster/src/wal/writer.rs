//! Carries out a Raft log's changes on the disk, in order. What piles up during one fsync shares the next.

use std::io;
use std::sync::Arc;

use crossdock_core::cluster::{File, Folder, Planted};

use super::contents::{Contents, Place};
use super::format::{FILE_HEADER_LEN, FileHeader, Record, file_name};

/// Records are gathered into writes of about this size.
const WRITE_BYTES: usize = 256 << 10;

pub(super) enum Change {
    Append(Record),
    /// Begins the next file with this record.
    NewFile(FileHeader, Record),
    /// Removes a file once the changes before are durable.
    Remove(u64),
    /// Called once the changes before are durable.
    Notify(Box<dyn FnOnce(io::Result<()>) + Send>),
}

pub(super) struct Writer {
    folder: Folder,
    /// The last file with its salt. There is none in a new log.
    file: Option<(Arc<dyn File>, u32)>,
    /// Where `buffer` belongs.
    written: Place,
    pub synced: Place,
    buffer: Vec<u8>,
}

impl Writer {
    pub(super) fn new(folder: Folder, contents: &Contents) -> io::Result<Self> {
        let (mut file, mut end) = (None, (0, 0));
        if let Some((&number, info)) = contents.files.last_key_value() {
            file = folder.open(&file_name(number))?.map(|file| (file, info.salt));
            end = (number, info.len);
        }
        Ok(Self { folder, file, written: end, synced: end, buffer: Vec::new() })
    }

    /// Writes the records among `changes`, and leaves the other changes there. Blocks.
    pub(super) fn write(&mut self, changes: &mut Vec<Change>) -> io::Result<()> {
        for change in changes.extract_if(.., |change| matches!(change, Change::Append(_) | Change::NewFile(..))) {
            match change {
                Change::Append(record) => self.append(&record)?,
                Change::NewFile(header, first) => self.begin_file(header, &first)?,
                Change::Remove(_) | Change::Notify(_) => {}
            }
        }
        self.write_buffer()?;
        if self.buffer.capacity() > 8 * WRITE_BYTES {
            self.buffer = Vec::new();
        }
        Ok(())
    }

    fn append(&mut self, record: &Record) -> io::Result<()> {
        let salt = self.file.as_ref().ok_or(io::ErrorKind::NotFound)?.1;
        record.encode(self.written.1 + self.buffer.len() as u64, self.synced.1, salt, &mut self.buffer)?;
        if self.buffer.len() >= WRITE_BYTES { self.write_buffer() } else { Ok(()) }
    }

    fn write_buffer(&mut self) -> io::Result<()> {
        if let Some((file, _)) = self.file.as_ref().filter(|_| !self.buffer.is_empty()) {
            file.write_at(self.written.1, &self.buffer).map_err(|error| self.name_in_error(error))?;
            self.written.1 += self.buffer.len() as u64;
            self.buffer.clear();
        }
        Ok(())
    }

    fn begin_file(&mut self, header: FileHeader, first: &Record) -> io::Result<()> {
        self.write_buffer()?;
        self.sync()?;
        let mut bytes = header.encode();
        first.encode(FILE_HEADER_LEN as u64, 0, header.salt, &mut bytes)?;
        let number = self.written.0 + 1;
        self.file = Some((self.folder.create(&file_name(number), |file| file.write_at(0, &bytes))?, header.salt));
        self.written = (number, bytes.len() as u64);
        self.synced = self.written;
        Ok(())
    }

    /// Blocks.
    pub(super) fn sync(&mut self) -> io::Result<()> {
        if let Some((file, _)) =
            self.file.as_ref().filter(|_| self.synced < self.written && !Planted::MissingSync.is_on())
        {
            file.sync().map_err(|error| self.name_in_error(error))?;
        }
        self.synced = self.written;
        Ok(())
    }

    /// Carries out the changes that [`Self::write`] has left, after [`Self::sync`]. Blocks.
    pub(super) fn finish(&self, changes: Vec<Change>) -> io::Result<()> {
        changes.into_iter().try_for_each(|change| match change {
            Change::Remove(number) => self.folder.remove(&file_name(number)),
            Change::Notify(notify) => {
                notify(Ok(()));
                Ok(())
            }
            Change::Append(_) | Change::NewFile(..) => Ok(()),
        })
    }

    fn name_in_error(&self, error: io::Error) -> io::Error {
        self.folder.name_in_error(&file_name(self.written.0), error)
    }
}
