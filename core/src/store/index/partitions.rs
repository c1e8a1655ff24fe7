//! The index of topics' partitions: from a partition's offsets to the stream's, and back.

use std::io;

use redb::{ReadableTable, Table, TableDefinition, WriteTransaction};

use super::{Index, Outcome};
use crate::shard::{Need, PartitionRun};
use crate::types::codec;
use crate::types::ids::{PartitionId, QueueId, Seq};

/// A topic, a partition, and the offset and the stream offset of a row's last message. The last two rise together.
type RowKey = (QueueId, PartitionId, u64, Seq);

/// A row has the distance of each of its stream offsets from the one before.
pub(in crate::store) const PARTITIONS: TableDefinition<RowKey, &[u8]> = TableDefinition::new("partitions");

/// The most messages in a row. A read joins rows until it has as many.
const ROW_LEN: usize = 512;

/// The index, for writing.
pub(super) struct PartitionIndex<'t>(Table<'t, RowKey, &'static [u8]>);

fn rows_from(topic: QueueId, partition: PartitionId, offset: u64) -> std::ops::Range<RowKey> {
    (topic, partition, offset, 0)..(topic, partition, u64::MAX, 0)
}

impl<'t> PartitionIndex<'t> {
    pub(super) fn open(transaction: &'t WriteTransaction) -> Outcome<Self> {
        Ok(Self(transaction.open_table(PARTITIONS)?))
    }

    pub(super) fn add(&mut self, topic: QueueId, run: &PartitionRun) -> Outcome<()> {
        let mut end = run.first;
        let mut encoded = Vec::new();
        for seqs in run.seqs.chunks(ROW_LEN) {
            encoded.clear();
            let mut last = 0;
            for &seq in seqs {
                codec::encode_into(&(seq - std::mem::replace(&mut last, seq)), &mut encoded);
            }
            codec::seal(&mut encoded);
            end += seqs.len() as u64;
            self.0.insert((topic, run.partition, end - 1, last), &*encoded)?;
        }
        Ok(())
    }

    /// Removes the rows that retention has emptied.
    pub(super) fn remove_below(&mut self, topic: QueueId, partitions: PartitionId, seq: Seq) -> Outcome<()> {
        for partition in 0..partitions {
            let mut last_dead = None;
            for row in self.0.range(rows_from(topic, partition, 0))? {
                let key = row?.0.value();
                if key.3 >= seq {
                    break;
                }
                last_dead = Some(key);
            }
            if let Some(last) = last_dead {
                self.0.retain_in((topic, partition, 0, 0)..=last, |_, _| false)?;
            }
        }
        Ok(())
    }

    pub(super) fn remove_topic(&mut self, topic: QueueId) -> Outcome<()> {
        Ok(self.0.retain_in((topic, 0, 0, 0)..(topic + 1, 0, 0, 0), |_, _| false)?)
    }
}

impl Index {
    /// The run is empty if the index has none for this need.
    pub(crate) fn partition_run(&self, topic: QueueId, need: Need) -> io::Result<PartitionRun> {
        self.read(|transaction| {
            let table = transaction.open_table(PARTITIONS)?;
            let (partition, offset) = match need {
                Need::Offset(partition, offset) => (partition, offset),
                Need::Seq(partition, seq) => (partition, search(&table, topic, partition, seq)?),
            };
            let mut run = PartitionRun { partition, first: 0, seqs: Vec::new() };
            for row in table.range(rows_from(topic, partition, offset))? {
                let (key, value) = row?;
                let seqs = decode(value.value())?;
                let first = (key.value().2 + 1).saturating_sub(seqs.len() as u64);
                if run.seqs.is_empty() {
                    run.first = first;
                } else if first != run.first + run.seqs.len() as u64 {
                    break;
                }
                run.seqs.extend(seqs);
                if run.first + run.seqs.len() as u64 >= offset.max(run.first) + ROW_LEN as u64 {
                    break;
                }
            }
            Ok(run)
        })
    }
}

/// An offset that leads to the first row that reaches `seq`. No offset is higher than its stream offset.
fn search(
    table: &impl ReadableTable<RowKey, &'static [u8]>,
    topic: QueueId,
    partition: PartitionId,
    seq: Seq,
) -> Outcome<u64> {
    let mut offsets = 0..seq;
    while !offsets.is_empty() {
        let middle = offsets.start.midpoint(offsets.end);
        match table.range(rows_from(topic, partition, middle))?.next().transpose()?.map(|(key, _)| key.value()) {
            Some((.., last_offset, last_seq)) if last_seq < seq => offsets.start = last_offset + 1,
            _ => offsets.end = middle,
        }
    }
    Ok(offsets.start)
}

fn decode(encoded: &[u8]) -> io::Result<Vec<Seq>> {
    let mut rest = codec::unseal(encoded, "a run of a partition")?;
    let (mut seqs, mut last) = (Vec::with_capacity(rest.len()), 0);
    while !rest.is_empty() {
        let step: u64;
        (step, rest) = codec::decode_next(rest)?;
        last += step;
        seqs.push(last);
    }
    Ok(seqs)
}
