//! Range scans over the rows in the index.

use std::collections::BTreeMap;
use std::io;

use redb::ReadableTable;

use super::{Index, ROWS};
use crate::shard::ScanBudget;
use crate::types::ids::QueueId;

impl Index {
    /// Reads a bounded number of rows from `start` up to `end`. If more remain, `end` is lowered to the first unread
    /// key.
    pub(crate) fn rows_in(
        &self,
        owner: QueueId,
        start: &[u8],
        end: &mut Vec<u8>,
    ) -> io::Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        self.read(|transaction| {
            let table = transaction.open_table(ROWS)?;
            let limit = end.clone();
            let mut found = Vec::new();
            let mut budget = ScanBudget::default();
            for row in table.range((owner, start)..(owner, &*limit))? {
                let (key, value) = row?;
                let key = key.value().1;
                let value = value.value();
                if !budget.take(key.len() + value.len()) {
                    *end = key.to_vec();
                    break;
                }
                found.push((key.to_vec(), value.to_vec()));
            }
            Ok(found.into_iter().collect())
        })
    }
}
