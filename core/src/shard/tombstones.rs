//! The queues that were deleted because they were empty.
//!
//! A message for any other missing queue counts as deleted with it. For these that would break the deletion's
//! condition, so the message is refused.

use std::collections::BTreeMap;
use std::io;

use indexmap::IndexMap;

use super::Shard;
use super::log::command::Command;
use super::queues::RESERVED;
use crate::types::codec;
use crate::types::ids::QueueId;

/// Owns one row for each tombstone, from which a later leader loads them.
pub(crate) const TOMBSTONES: QueueId = RESERVED + 8;

/// A tombstone matters only to messages that were routed before the deletion, so the oldest can go.
const MAX_TOMBSTONES: usize = 4096;

/// Each queue with the serial number that is its row's key, oldest first.
#[derive(Default)]
pub(super) struct Tombstones(IndexMap<QueueId, u64, foldhash::fast::RandomState>);

impl Tombstones {
    pub(super) fn contains(&self, queue: QueueId) -> bool {
        self.0.contains_key(&queue)
    }
}

impl Shard {
    pub(crate) fn add_tombstone(&mut self, queue: QueueId) {
        let serial = self.tombstones.0.last().map_or(0, |(_, last)| last + 1);
        self.tombstones.0.insert(queue, serial);
        self.log_tombstone(serial, Some(codec::encode(&(queue, serial))));
        if self.tombstones.0.len() > MAX_TOMBSTONES
            && let Some((_, oldest)) = self.tombstones.0.shift_remove_index(0)
        {
            self.log_tombstone(oldest, None);
        }
    }

    fn log_tombstone(&mut self, serial: u64, value: Option<Vec<u8>>) {
        if self.cx.journal.durable {
            self.log_and_apply(TOMBSTONES, Command::Row { key: serial.to_be_bytes().into(), value });
        }
    }

    /// Takes the rows of [`TOMBSTONES`].
    pub(crate) fn restore_tombstones(&mut self, rows: &BTreeMap<Vec<u8>, Vec<u8>>) -> io::Result<()> {
        self.tombstones.0 = rows.values().map(|row| codec::decode::<(QueueId, u64)>(row)).collect::<io::Result<_>>()?;
        Ok(())
    }

    /// Whether the shard has had this queue, and has it no longer.
    pub(crate) fn has_dropped(&self, queue: QueueId) -> bool {
        queue <= self.highest_queue && self.queues.by_id(queue).is_none()
    }
}
