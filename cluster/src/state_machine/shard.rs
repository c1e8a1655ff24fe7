//! A shard's state machine: its replica, and how much of the Raft log that has applied. Every method may block.

use std::io;

use crossdock_core::cluster::{Replica, SnapshotFiles};
use openraft::LogIdOptionExt;

use super::advance;
use crate::types::{self, AppliedState, Entry, payload_of};
use crate::wal::Wal;

pub(crate) struct Shard {
    pub replica: Replica,
    /// How far Raft has applied its log.
    pub(super) applied: AppliedState,
    /// How far the replica has come. It is behind after a rewind.
    replayed: AppliedState,
    wal: Wal,
}

impl Shard {
    pub(crate) fn new(replica: Replica, wal: Wal) -> io::Result<Self> {
        let mut shard = Self { replica, applied: AppliedState::default(), replayed: AppliedState::default(), wal };
        shard.applied = shard.saved()?;
        shard.replayed = shard.applied.clone();
        Ok(shard)
    }

    /// The applied state that the replica's last checkpoint recorded.
    pub(crate) fn saved(&self) -> io::Result<AppliedState> {
        let encoded = self.replica.saved_applied_state()?;
        if encoded.is_empty() { Ok(AppliedState::default()) } else { types::decode(&encoded) }
    }

    pub(super) fn apply(&mut self, entry: &Entry) -> io::Result<()> {
        advance(&mut self.applied, entry);
        self.replay(entry)
    }

    /// Does nothing unless this is the replica's next entry.
    fn replay(&mut self, entry: &Entry) -> io::Result<()> {
        if entry.log_id.index != self.replayed.last_log_id.next_index() {
            return Ok(());
        }
        let mut replayed = self.replayed.clone();
        advance(&mut replayed, entry);
        if !self.replica.apply(entry.log_id.index, payload_of(entry), types::encode(&replayed)?)? {
            return self.step_down();
        }
        self.replayed = replayed;
        Ok(())
    }

    /// Turns a leader into a follower. A leader's memory is ahead of the committed log, so it goes back to its last
    /// checkpoint, and must then [catch up](Self::catch_up).
    pub(crate) fn step_down(&mut self) -> io::Result<()> {
        if self.replica.is_leader() {
            self.replica.rewind()?;
            self.replayed = self.saved()?;
        }
        Ok(())
    }

    /// Replays applied entries that the replica lacks. Returns false if it must first wait for the disk.
    pub(super) fn catch_up(&mut self) -> io::Result<bool> {
        while !self.replica.is_behind() {
            let (next, end) = (self.replayed.last_log_id.next_index(), self.applied.last_log_id.next_index());
            if next >= end {
                return Ok(true);
            }
            let entries = self.wal.read_batch(next, end)?;
            if entries.first().is_none_or(|first| first.log_id.index != next) {
                return Err(io::Error::other(format!("entry {next} is missing from a shard's log")));
            }
            entries.iter().try_for_each(|entry| self.replay(entry))?;
        }
        Ok(false)
    }

    pub(super) fn install(&mut self, files: SnapshotFiles) -> io::Result<()> {
        self.replica.install(files)?;
        self.applied = self.saved()?;
        self.replayed = self.applied.clone();
        Ok(())
    }
}
