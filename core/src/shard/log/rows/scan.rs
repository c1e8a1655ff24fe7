//! Going through the rows of an owner that has too many to take at once.

use std::ops::Range;
use std::sync::Arc;

use super::{RowChanges, Rows};
use crate::shard::Shard;
use crate::shard::log::command::Command;
use crate::types::ids::QueueId;

/// How much of a range one step of a scan takes.
pub(crate) struct ScanBudget {
    rows: usize,
    bytes: usize,
}

impl Default for ScanBudget {
    fn default() -> Self {
        Self { rows: 1024, bytes: 256 << 10 }
    }
}

impl ScanBudget {
    /// Returns false, and counts nothing, once it is used up. So the first row always fits.
    pub(crate) fn take(&mut self, bytes: usize) -> bool {
        let fits = self.rows > 0 && self.bytes > 0;
        if fits {
            self.rows -= 1;
            self.bytes = self.bytes.saturating_sub(bytes);
        }
        fits
    }
}

/// The changes to some rows that the index may lack.
pub(crate) struct Overlay {
    /// To be applied in order.
    pub changes: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// They are complete below this key.
    pub end: Vec<u8>,
    pub generation: Generation,
}

/// Tells whether a checkpoint has begun or ended since.
pub(crate) struct Generation(Arc<RowChanges>);

impl Rows {
    /// The overlay for the start of `keys`, which must not be empty.
    pub(crate) fn overlay_in(&self, owner: QueueId, keys: &Range<Vec<u8>>) -> Overlay {
        let mut overlay =
            Overlay { changes: Vec::new(), end: keys.end.clone(), generation: Generation(self.saving.clone()) };
        for changes in [&*self.saving, &self.changed] {
            let mut allowance = ScanBudget::default();
            for ((_, key), value) in changes.range((owner, keys.start.clone())..(owner, overlay.end.clone())) {
                if !allowance.take(key.len() + value.as_ref().map_or(0, Vec::len)) {
                    overlay.end = key.clone();
                    break;
                }
                overlay.changes.push((key.clone(), value.clone()));
            }
        }
        overlay
    }
}

impl Shard {
    /// Removes a row that a scan in `generation` found with the value `expected`, unless it may have been set again since.
    /// Returns whether it did.
    pub(crate) fn remove_row_if_unchanged(
        &mut self,
        owner: QueueId,
        key: Vec<u8>,
        expected: &[u8],
        generation: &Generation,
    ) -> bool {
        let rows = &self.cx.rows;
        let row = (owner, key);
        let is_unchanged = Arc::ptr_eq(&rows.saving, &generation.0)
            && rows.changed.get(&row).is_none_or(|now| now.as_deref() == Some(expected));
        if is_unchanged {
            self.log_and_apply(owner, Command::Row { key: row.1, value: None });
        }
        is_unchanged
    }
}
