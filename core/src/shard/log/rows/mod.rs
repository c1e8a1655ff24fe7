//! Rows: small keys and values that a shard stores beside its queues, such as the catalog and MQTT sessions.

pub(crate) mod scan;

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use crate::types::ids::QueueId;

/// `None` removes the row.
pub(crate) type RowChanges = BTreeMap<(QueueId, Vec<u8>), Option<Vec<u8>>>;

/// Small keys and values that belong to a queue and go with it. Only the changes that the index lacks are here.
#[derive(Default)]
pub(crate) struct Rows {
    changed: RowChanges,
    saving: Arc<RowChanges>,
}

impl Rows {
    pub(crate) fn set(&mut self, owner: QueueId, key: Vec<u8>, value: Option<Vec<u8>>) {
        self.changed.insert((owner, key), value);
    }

    pub(crate) fn changes(&self) -> usize {
        self.changed.len()
    }

    /// The changes to apply, in order, to the rows of `owner` that the index has.
    pub(crate) fn overlay(&self, owner: QueueId) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
        let range = (owner, Vec::new())..(owner + 1, Vec::new());
        let changes = self.saving.range(range.clone()).chain(self.changed.range(range));
        changes.map(|((_, key), value)| (key.clone(), value.clone())).collect()
    }

    pub(crate) fn save(&mut self) -> Arc<RowChanges> {
        self.saving = Arc::new(mem::take(&mut self.changed));
        self.saving.clone()
    }

    pub(crate) fn handle_saved(&mut self) {
        self.saving = Arc::default();
    }
}
