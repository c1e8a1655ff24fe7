//! A shard's state machine: its replica, and how much of the Raft log that has applied. Every method may block.

use std::io;
use std::time::Duration;

use crossdock_core::cluster::{Replica, SnapshotFiles};
use openraft::LogIdOptionExt;

use super::advance;
use crate::types::{self, AppliedState, Entry, payload_of};
use crate::wal::Wal;

pub(crate) struct Shard {
    pub replica: Replica,
    pub(super) applied: AppliedState,
    wal: Wal,
}

impl Shard {
    pub(crate) fn new(replica: Replica, wal: Wal) -> io::Result<Self> {
        let mut shard = Self { replica, applied: AppliedState::default(), wal };
        shard.applied = shard.saved()?;
        Ok(shard)
    }

    /// The applied state that the replica's last checkpoint recorded.
    pub(crate) fn saved(&self) -> io::Result<AppliedState> {
        let encoded = self.replica.saved_applied_state()?;
        if encoded.is_empty() { Ok(AppliedState::default()) } else { types::decode(&encoded) }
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

    /// Turns a leader into a follower. A leader's memory is ahead of the committed log, so it reloads its last
    /// checkpoint and replays the committed entries.
    pub(crate) fn step_down(&mut self) -> io::Result<()> {
        if !self.replica.is_leader() {
            return Ok(());
        }
        self.replica.rewind()?;
        let end = self.applied.last_log_id.next_index();
        self.applied = self.saved()?;
        while self.applied.last_log_id.next_index() < end {
            let next = self.applied.last_log_id.next_index();
            let entries = self.wal.read_batch(next, end)?;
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
