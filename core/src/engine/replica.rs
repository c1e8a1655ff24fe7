//! What an engine does as one of a shard's replicas.

use std::io;
use std::sync::atomic::Ordering;

use super::Engine;
use crate::shard::Frame;
use crate::store::{Directories, Folder, Index};

impl Engine {
    /// Waits for frames to ship. Returns the serial of the first.
    pub(crate) async fn next_frames(&self, max_bytes: usize) -> (u64, Vec<Frame>) {
        loop {
            match self.with(|shard| shard.replication().ship(max_bytes)) {
                Some(shipment) => return shipment,
                None => self.shipper.notified().await,
            }
        }
    }

    /// Marks frames as committed by Raft. Returns false if an earlier entry is lost, after which no more can be
    /// committed.
    pub(crate) fn commit(&self, first_serial: u64, count: u64) -> bool {
        let committed = self.with(|shard| {
            shard
                .replica()
                .handle_committed(first_serial, count)
                .inspect(|end| self.synced.store(end.0, Ordering::Release))
        });
        self.has_synced.notify_waiters();
        committed.is_some()
    }

    /// Stops this engine from saving checkpoints, and fails all who wait for a commit.
    pub(crate) fn retire(&self) {
        self.is_retired.store(true, Ordering::Release);
        self.has_synced.notify_waiters();
    }

    /// The open index, for the engine that replaces this one: its file cannot be opened twice.
    pub(crate) fn index(&self) -> Index {
        self.store.index.clone()
    }

    /// Puts the last checkpoint's files into `directory`, and returns its applied state. It blocks.
    pub(crate) fn snapshot_files(&self, disk: &dyn Directories, directory: &Folder) -> io::Result<Vec<u8>> {
        self.store.snapshot_files(disk, directory)
    }
}
