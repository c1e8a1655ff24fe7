//! Lists the records of a segment that are still needed, a slice at a time.

use std::io;

use indexmap::IndexMap;
use redb::ReadableTable;

use super::usage::MainAcks;
use super::{Index, RUNS, Run, SPANS, SpanKey};

/// Checkpoints may come between the slices. They only settle entries, so the list never lacks a live record.
pub(in crate::store) struct LiveRecords {
    pub segment: u32,
    next: SpanKey,
    /// The length of the record at each offset, lane by lane. A record that many queues share is here once.
    records: IndexMap<u32, u32, foldhash::fast::RandomState>,
}

impl LiveRecords {
    pub(in crate::store) fn of(segment: u32) -> Self {
        Self { segment, next: (segment, 0, 0), records: IndexMap::default() }
    }

    /// Reads about `steps` spans and runs. Returns whether the list is complete.
    pub(in crate::store) fn collect(&mut self, index: &Index, steps: usize) -> io::Result<bool> {
        index.read(|transaction| {
            let mut main_acks = MainAcks::open(transaction)?;
            let runs = transaction.open_table(RUNS)?;
            let mut taken = 0;
            for row in transaction.open_table(SPANS)?.range(self.next..(self.segment + 1, 0, 0))? {
                let (key @ (_, queue, lane_id), (first, end, ..)) =
                    row.map(|(key, value)| (key.value(), value.value()))?;
                if taken > steps {
                    self.next = key;
                    return Ok(false);
                }
                taken += 1;
                let Some(acks) = main_acks.of(queue, lane_id)? else { continue };
                let mut seq = acks.next_unsettled(first);
                while seq < end {
                    let run = Run::find(&runs, queue, lane_id, seq)?.filter(|run| run.get(seq).is_some());
                    let run = run.ok_or("a live entry is missing")?;
                    taken += 1 + run.entries.len() / 16;
                    while let Some(entry) = run.get(seq) {
                        self.records.insert(entry.position.offset(), entry.record_len);
                        seq = acks.next_unsettled(seq + 1);
                    }
                }
            }
            Ok(true)
        })
    }

    pub(in crate::store) fn bytes(&self) -> u64 {
        self.records.values().copied().map(u64::from).sum()
    }

    /// The offset and length of each.
    pub(in crate::store) fn into_records(self) -> Vec<(u32, u32)> {
        self.records.into_iter().collect()
    }
}
