//! A replica, with how much of its group's log it has applied. All of this blocks.

use std::io;
use std::time::Duration;

use crossdock_core::cluster::{Replica, SnapshotFiles};
use openraft::LogIdOptionExt;

use super::advance;
use crate::types::{self, Entry, Progress, payload_of};
use crate::wal::Wal;

pub(crate) struct Shard {
    pub replica: Replica,
    pub(super) applied: Progress,
    wal: Wal,
}

impl Shard {
    pub(crate) fn new(replica: Replica, wal: Wal) -> io::Result<Self> {
        let mut shard = Self { replica, applied: Progress::default(), wal };
        shard.applied = shard.saved()?;
        Ok(shard)
    }

    pub(crate) fn saved(&self) -> io::Result<Progress> {
        let tag = self.replica.saved_applied_state()?;
        if tag.is_empty() { Ok(Progress::default()) } else { types::decode(&tag) }
    }

    pub(super) fn apply(&mut self, entry: &Entry) -> io::Result<()> {
        let mut applied = self.applied.clone();
        advance(&mut applied, entry);
        while !self.replica.apply(entry.log_id.index, payload_of(entry), types::encode(&applied)?)? {
            self.step_down()?;
        }
        self.applied = applied;
        Ok(())
    }

    /// A leader is ahead of what is committed, so it becomes a follower by starting again from its last checkpoint.
    pub(crate) fn step_down(&mut self) -> io::Result<()> {
        if !self.replica.is_leader() {
            return Ok(());
        }
        self.replica.rewind()?;
        let end = self.applied.last_log_id.next_index();
        self.applied = self.saved()?;
        while self.applied.last_log_id.next_index() < end {
            let next = self.applied.last_log_id.next_index();
            let entries = self.wal.read_some(next, end)?;
            if entries.first().is_none_or(|first| first.log_id.index != next) {
                return Err(io::Error::other(format!("entry {next} is missing from a shard's log")));
            }
            entries.iter().try_for_each(|entry| self.apply(entry))?;
            while self.replica.is_behind() {
                std::thread::sleep(Duration::from_millis(2));
            }
        }
        Ok(())
    }

    pub(super) fn install(&mut self, files: SnapshotFiles) -> io::Result<()> {
        self.replica.install(files)?;
        self.applied = self.saved()?;
        Ok(())
    }
}
