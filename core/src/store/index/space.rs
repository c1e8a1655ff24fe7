//! Measures the index, and gives its free pages back to the file system.

use std::io;
use std::time::Duration;

use redb::{CompactionError, CompactionMode, ReadableTableMetadata};

use super::{Index, NAME};

/// How long a compaction waits for reads to end.
const READERS_TIMEOUT: Duration = Duration::from_millis(100);

impl Index {
    pub(crate) fn file_bytes(&self) -> io::Result<u64> {
        self.file.len()
    }

    /// The number of rows in all tables, which costs one page for each table.
    pub(crate) fn row_count(&self) -> io::Result<u64> {
        self.read(|transaction| {
            transaction.list_tables()?.map(|table| Ok(transaction.open_untyped_table(table)?.len()?)).sum()
        })
    }

    /// Returns a job that counts the bytes of the pages in use. It reads them all, and holds up no write.
    pub(crate) fn measurement(&self) -> io::Result<impl FnOnce() -> Option<u64> + Send + use<>> {
        let transaction = self.begin_read()?;
        Ok(move || {
            let stats = |table| transaction.open_untyped_table(table).ok()?.stats().ok();
            let tables = transaction.list_tables().ok()?.map(stats);
            tables.map(|it| it.map(|it| it.stored_bytes() + it.metadata_bytes() + it.fragmented_bytes())).sum()
        })
    }

    /// Moves the pages in use to the start of the file, by ordinary commits, and cuts off the rest. Reads and writes
    /// wait meanwhile. Returns false if a read, such as a backup's, is in the way.
    pub(crate) fn compact(&self) -> io::Result<bool> {
        let _writes_paused = self.pause_writes();
        let Some(mut database) = self.database.try_write_for(READERS_TIMEOUT) else { return Ok(false) };
        match database.compact(CompactionMode::Balanced) {
            Ok(_) => drop(database),
            Err(CompactionError::TransactionInProgress) => return Ok(false),
            Err(error) => return Err(self.folder.name_in_error(NAME, io::Error::other(error))),
        }
        // A compaction's own commits leave out what a quick start after a crash needs.
        self.write(|_| Ok(())).map(|()| true)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::store::index::ROWS;
    use crate::store::{FakeDisk, Folder};

    fn open(disk: &FakeDisk) -> Index {
        Index::open(&Folder { disk: Arc::new(disk.clone()), path: "shard".into(), durable: true }).unwrap()
    }

    /// The few rows that stay are written last, so they are at the end of the file.
    fn mostly_cleared(disk: &FakeDisk) -> Index {
        let index = open(disk);
        for (owner, count) in [(1, 400u32), (2, 20)] {
            let fill = |transaction: &redb::WriteTransaction| {
                let mut rows = transaction.open_table(ROWS)?;
                (0..count)
                    .try_for_each(|key| Ok(rows.insert((owner, &key.to_be_bytes()[..]), &[7; 3000][..]).map(drop)?))
            };
            index.write(fill).unwrap();
        }
        index.write(|transaction| Ok(transaction.open_table(ROWS)?.retain(|(owner, _), _| owner == 2)?)).unwrap();
        index
    }

    #[test]
    fn power_cut_during_a_compaction_loses_nothing() {
        let mut rng = fastrand::Rng::with_seed(1);
        for changes in (0..).step_by(5) {
            let disk = FakeDisk::default();
            let index = mostly_cleared(&disk);
            disk.fail_after(changes);
            let is_done = index.compact().is_ok();
            assert_eq!(open(&disk.after_power_cut(&mut rng)).rows(2).unwrap().len(), 20, "after {changes} changes");
            if is_done {
                break;
            }
        }
    }

    #[test]
    fn compaction_returns_free_pages_unless_a_reader_is_in_the_way() {
        let disk = FakeDisk::default();
        let index = mostly_cleared(&disk);
        let before = index.file_bytes().unwrap();
        let measure = index.measurement().unwrap();
        assert!(!index.compact().unwrap());
        assert!((60_000..200_000).contains(&measure().unwrap()));
        assert!(index.compact().unwrap());
        assert!(index.file_bytes().unwrap() < before / 4);
        let reopened = open(&disk.after_power_cut(&mut fastrand::Rng::with_seed(1)));
        assert_eq!(reopened.rows(2).unwrap().len(), 20);
    }
}
