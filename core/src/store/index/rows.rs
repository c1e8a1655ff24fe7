use std::collections::BTreeMap;
use std::io;

use redb::ReadableTable;

use super::{Index, ROWS};
use crate::shard::ScanBudget;
use crate::types::ids::QueueId;

impl Index {
    /// The first rows from `start` up to `end`. If there are more, `end` is lowered to the first that was left.
    pub(crate) fn rows_in(
        &self,
        owner: QueueId,
        start: &[u8],
        end: &mut Vec<u8>,
    ) -> io::Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        self.read(|transaction| {
            let (table, limit) = (transaction.open_table(ROWS)?, end.clone());
            let (mut found, mut allowance) = (Vec::new(), ScanBudget::default());
            for row in table.range((owner, start)..(owner, &*limit))? {
                let (key, value) = row?;
                let (key, value) = (key.value().1, value.value());
                if !allowance.take(key.len() + value.len()) {
                    *end = key.to_vec();
                    break;
                }
                found.push((key.to_vec(), value.to_vec()));
            }
            Ok(found.into_iter().collect())
        })
    }
}
