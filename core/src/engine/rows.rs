//! Reading rows: what the index has, with the shard's later changes applied.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use super::Engine;
use crate::shard::{Generation, INTENTS, SENDERS};
use crate::types::ids::QueueId;

/// Neighbouring rows of one owner.
pub(crate) struct RowPage {
    pub rows: BTreeMap<Vec<u8>, Vec<u8>>,
    pub generation: Generation,
}

impl Engine {
    /// The rows of the shard's open intents, and of its senders. It blocks.
    pub(crate) fn intent_rows(&self) -> io::Result<[BTreeMap<Vec<u8>, Vec<u8>>; 2]> {
        Ok([self.rows(INTENTS)?, self.rows(SENDERS)?])
    }

    /// Reads the first rows in `keys`, which must not be empty, and moves its start past them. It blocks.
    pub(crate) fn next_rows(&self, owner: QueueId, keys: &mut Range<Vec<u8>>) -> io::Result<RowPage> {
        // The overlay is read before the index, so that a checkpoint in between cannot hide a change.
        let overlay = self.with(|shard| shard.rows().overlay_in(owner, keys));
        let mut end = overlay.end;
        let mut rows = self.store.index.rows_in(owner, &keys.start, &mut end)?;
        for (key, value) in overlay.changes.into_iter().filter(|(key, _)| *key < end) {
            match value {
                Some(value) => rows.insert(key, value),
                None => rows.remove(&key),
            };
        }
        keys.start = end;
        Ok(RowPage { rows, generation: overlay.generation })
    }
}
