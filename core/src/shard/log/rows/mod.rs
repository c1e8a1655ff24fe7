//! Rows: small keys and values that a shard stores beside its queues, such as the catalog and MQTT sessions.

pub(crate) mod scan;

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use crate::types::ids::QueueId;

/// What a changed row takes in memory beside its key and value.
const BYTES_PER_ITEM: usize = 96;

/// `None` removes the row.
pub(crate) type RowChanges = BTreeMap<(QueueId, Vec<u8>), Option<Vec<u8>>>;

/// Small keys and values that belong to a queue and go with it. Only the changes that the index lacks are here.
#[derive(Default)]
pub(crate) struct Rows {
    changed: RowChanges,
    saving: Arc<RowChanges>,
    /// The bytes that were set since the last checkpoint began, and those that it has.
    changed_bytes: usize,
    saving_bytes: usize,
}

impl Rows {
    pub(crate) fn set(&mut self, owner: QueueId, key: Vec<u8>, value: Option<Vec<u8>>) {
        let size = |value: &Option<Vec<u8>>| value.as_ref().map_or(0, Vec::len);
        let overhead = key.len() + BYTES_PER_ITEM;
        self.changed_bytes += overhead + size(&value);
        if let Some(replaced) = self.changed.insert((owner, key), value) {
            self.changed_bytes -= overhead + size(&replaced);
        }
    }

    /// In the items by which a checkpoint falls due. A large row, such as a retained message, counts as several.
    pub(crate) fn changes(&self) -> usize {
        self.changed.len().max(self.changed_bytes / (2 * BYTES_PER_ITEM))
    }

    pub(crate) fn memory(&self) -> usize {
        self.changed_bytes + self.saving_bytes
    }

    /// The changes to apply, in order, to the rows of `owner` that the index has.
    pub(crate) fn overlay(&self, owner: QueueId) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
        let range = (owner, Vec::new())..(owner + 1, Vec::new());
        let changes = self.saving.range(range.clone()).chain(self.changed.range(range));
        changes.map(|((_, key), value)| (key.clone(), value.clone())).collect()
    }

    pub(crate) fn save(&mut self) -> Arc<RowChanges> {
        self.saving = Arc::new(mem::take(&mut self.changed));
        self.saving_bytes = mem::take(&mut self.changed_bytes);
        self.saving.clone()
    }

    pub(crate) fn handle_saved(&mut self) {
        self.saving = Arc::default();
        self.saving_bytes = 0;
    }
}
