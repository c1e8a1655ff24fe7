//! What a Raft log holds, and where in its files. Live changes and recovery apply the same records.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use super::format::{Record, damaged};
use crate::types::{LogId, Vote};

/// A file's number, and an offset in it.
pub(super) type Place = (u64, u64);

#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub log_id: LogId,
    pub place: Place,
    pub len: u64,
}

#[derive(Clone, Copy)]
pub(super) struct FileInfo {
    pub salt: u32,
    pub len: u64,
}

#[derive(Default)]
pub(super) struct Contents {
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    pub entries: VecDeque<Slot>,
    /// By number. With the records that are not written yet.
    pub files: BTreeMap<u64, FileInfo>,
}

impl Contents {
    pub(super) fn last_log_id(&self) -> Option<LogId> {
        self.entries.back().map(|slot| slot.log_id).or(self.purged)
    }

    pub(super) fn slot(&self, index: u64) -> Option<&Slot> {
        self.entries.get(index.checked_sub(self.entries.front()?.log_id.index)? as usize)
    }

    pub(super) fn apply(&mut self, record: &Record, place: Place, len: u64) -> io::Result<()> {
        match *record {
            Record::State { vote, purged } => (self.vote, self.purged) = (vote, purged),
            Record::Vote(vote) => self.vote = Some(vote),
            Record::Entry(ref entry) => {
                if self.entries.back().is_some_and(|last| last.log_id.index + 1 != entry.log_id.index) {
                    return Err(damaged(format!("entry {} does not follow the one before", entry.log_id.index)));
                }
                self.entries.push_back(Slot { log_id: entry.log_id, place, len });
            }
            Record::Truncate(first) => while self.entries.pop_back_if(|slot| slot.log_id.index >= first).is_some() {},
            Record::Purge(through) => {
                self.purged = self.purged.max(Some(through));
                while self.entries.pop_front_if(|slot| slot.log_id.index <= through.index).is_some() {}
            }
            Record::Synced => {}
        }
        Ok(())
    }

    /// Forgets the files that hold no entry and are not the last, and returns their numbers.
    pub(super) fn take_unused_files(&mut self) -> Vec<u64> {
        let last = self.files.keys().next_back().copied().unwrap_or(0);
        let first_used = self.entries.front().map_or(last, |slot| slot.place.0);
        self.files.extract_if(..first_used, |_, _| true).map(|(number, _)| number).collect()
    }
}
