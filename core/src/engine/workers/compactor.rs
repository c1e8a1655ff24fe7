//! When to compact the index, whose file does not shrink by itself.

use std::io;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::store::Index;

/// Free space up to this is left for the index to use again.
const SLACK_BYTES: u64 = 48 << 20;

/// Checkpoints and loads wait for a compaction, which takes time for each page in use. A larger index is compacted only
/// when the disk is low.
const MAX_MOVED_BYTES: u64 = 64 << 20;

const FEW_ROWS: u64 = 4096;
const MIN_PAUSE: Duration = Duration::from_secs(5);

/// Unless half of the rows have gone, measuring takes at most one part in this many of the time.
const PAUSE_FACTOR: u32 = 100;

#[derive(Default)]
pub(super) struct Compactor {
    /// Measuring reads the whole index, so it has a thread of its own.
    measuring: Option<(JoinHandle<Option<u64>>, Instant)>,
    /// When the last measurement ended, and how long it took.
    measured: Option<(Instant, Duration)>,
    /// The most rows that the index has had since a measurement last began.
    peak_rows: u64,
    /// The file may be mostly free, and has not been compacted.
    is_put_off: bool,
}

impl Compactor {
    pub(super) fn poll(&mut self, index: &Index, disk_is_low: bool) -> io::Result<()> {
        if let Some((thread, started)) = self.measuring.take_if(|(thread, _)| thread.is_finished()) {
            self.measured = Some((Instant::now(), started.elapsed()));
            // The result says little about an index that has grown much since.
            self.is_put_off = index.row_count()? > 2 * self.peak_rows + FEW_ROWS;
            if let (Ok(Some(used)), false) = (thread.join(), self.is_put_off) {
                let is_mostly_free = index.file_bytes()? > 4 * used + SLACK_BYTES;
                self.is_put_off = is_mostly_free && !((used <= MAX_MOVED_BYTES || disk_is_low) && index.compact()?);
            }
        }
        if self.measuring.is_some() || index.file_bytes()? <= SLACK_BYTES {
            return Ok(());
        }
        let rows = index.row_count()?;
        self.peak_rows = self.peak_rows.max(rows);
        let is_due = self.measured.is_none_or(|(at, took)| {
            let pause = if 2 * rows < self.peak_rows { MIN_PAUSE } else { MIN_PAUSE.max(PAUSE_FACTOR * took) };
            (rows < self.peak_rows || self.is_put_off) && at.elapsed() >= pause
        });
        if is_due {
            self.peak_rows = rows;
            // Without a thread to spare, the next poll tries again.
            let thread = thread::Builder::new().name("compactor".into()).spawn(index.measurement()?);
            self.measuring = thread.ok().map(|thread| (thread, Instant::now()));
        }
        Ok(())
    }
}
