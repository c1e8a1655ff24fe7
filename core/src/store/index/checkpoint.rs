//! Writes a checkpoint: one transaction that brings the index up to a position in the log.

use std::io;

use super::partitions::PartitionIndex;
use crate::types::hash::HashMap;
use redb::{ReadableTable, Table, WriteTransaction};

use super::keys::KeyIndex;
use super::tenants::TenantIndex;
use super::usage::Settled;
use super::{CLOCK, IDS, Index, META, Outcome, QUEUES, ROWS, RUNS, Run, SPANS, SpanKey, SpanValue};
use crate::shard::{AckState, Entry, QueueState, SavedQueue, Snapshot};
use crate::store::replica::REPLICATION_CURSOR;
use crate::types::codec;
use crate::types::ids::{LaneId, QueueId, Seq};
use crate::types::time::NEVER;

impl Index {
    /// Writes a checkpoint. The log must be fsynced up to the snapshot's position. Returns where it has settled
    /// entries of earlier checkpoints.
    pub(crate) fn save(&self, snapshot: &Snapshot) -> io::Result<Vec<Settled>> {
        let mut settled = Vec::new();
        self.write(|transaction| {
            transaction.open_table(META)?.insert("mark", &*codec::encode(&snapshot.mark))?;
            if let Some(cursor) = &snapshot.cursor {
                transaction.open_table(META)?.insert(REPLICATION_CURSOR, &*codec::encode(cursor))?;
            }
            save_queues(transaction, snapshot, &mut settled)?;
            if let Some(anchor) = &snapshot.clock {
                transaction.open_table(META)?.insert(CLOCK, &*codec::encode(anchor))?;
            }
            for timers in &snapshot.timers {
                super::timers::save(transaction, timers)?;
            }
            super::search_terms::forget(transaction, &snapshot.dropped)?;
            let mut rows = transaction.open_table(ROWS)?;
            for ((owner, key), value) in snapshot.rows.iter() {
                match value {
                    Some(value) => rows.insert((*owner, &**key), &**value)?,
                    None => rows.remove((*owner, &**key))?,
                };
            }
            // A dropped queue's runs are removed later, when reclaiming finds their spans dead.
            let mut queues = transaction.open_table(QUEUES)?;
            let mut ids = transaction.open_table(IDS)?;
            let mut partitions = PartitionIndex::open(transaction)?;
            let mut tenants = TenantIndex::open(transaction)?;
            for &id in &snapshot.dropped {
                if let Some(state) = queues.remove(id)? {
                    partitions.remove_topic(id)?;
                    tenants.remove_queue(id)?;
                    let lane_ids: Vec<_> = match QueueState::decode(state.value()) {
                        Ok(state) => state.lanes.iter().map(|(lane_id, _)| lane_id).collect(),
                        Err(_) => (0..=LaneId::MAX).collect(),
                    };
                    settled.extend(lane_ids.into_iter().map(|lane_id| Settled::all((id, lane_id))));
                }
                rows.retain_in((id, &[][..])..(id + 1, &[][..]), |_, _| false)?;
                ids.retain_in((id, 0, 0)..(id, NEVER, 0), |_, _| false)?;
            }
            Ok(())
        })?;
        Ok(settled)
    }
}

fn save_queues(transaction: &WriteTransaction, snapshot: &Snapshot, settled: &mut Vec<Settled>) -> Outcome<()> {
    let mut lanes = Lanes {
        runs: transaction.open_table(RUNS)?,
        spans: transaction.open_table(SPANS)?,
        sharers: count_sharers(snapshot),
    };
    let mut keys = KeyIndex::of_order_keys(transaction)?;
    let mut tenants = TenantIndex::open(transaction)?;
    let mut partitions = PartitionIndex::open(transaction)?;
    let mut queues = transaction.open_table(QUEUES)?;
    let mut ids = transaction.open_table(IDS)?;
    let has_ids = ids.first()?.is_some();
    // In the order of the keys, each page is written once, however small the cache is.
    let mut in_order: Vec<_> = snapshot.queues.iter().collect();
    in_order.sort_unstable_by_key(|saved| saved.key.id);
    for SavedQueue { key, state, tails, partition_runs, labels, new_ids, ids_needed_from } in in_order {
        let before = queues.insert(key.id, &*state.encode())?.map(|before| QueueState::decode(before.value()));
        let label_epoch = state.flow.label_epoch();
        if matches!(&before, Some(Ok(before)) if before.flow.label_epoch() != label_epoch) {
            tenants.remove_queue(key.id)?;
        }
        for ((first, entries), (lane_id, (_, acks))) in tails.iter().zip(state.lanes.iter()) {
            let lane = (key.id, lane_id);
            let newly_settled = before.as_ref().and_then(|before| match before {
                Ok(before) => Settled::between(lane, &before.lanes.get(lane_id)?.1, acks, *first),
                Err(_) => Some(Settled::all(lane)),
            });
            if let Some(newly_settled) = newly_settled.as_ref().filter(|_| label_epoch.is_some()) {
                tenants.remove_settled(lane, newly_settled.seqs.clone(), acks)?;
            }
            settled.extend(newly_settled);
            lanes.save(key.id, lane_id, *first, entries, acks)?;
            // In a topic's other lanes the key names a producer or a message id.
            if lane_id == 0 || !state.is_topic() {
                keys.save(key.id, lane_id, *first, entries, acks)?;
            }
        }
        for (lane_id, block) in labels {
            tenants.save((key.id, *lane_id), block, &state.lanes[*lane_id].1)?;
        }
        partition_runs.iter().try_for_each(|run| partitions.add(key.id, run))?;
        let retained_from = |state: &QueueState| state.lanes[0].1.ack_floor;
        if retained_from(state) > before.and_then(Result::ok).map_or(0, |before| retained_from(&before)) {
            partitions.remove_below(key.id, state.partitions(), retained_from(state))?;
        }
        if has_ids {
            ids.retain_in((key.id, 0, 0)..(key.id, *ids_needed_from, 0), |_, _| false)?;
        }
        if let Some(&(newest, _)) = new_ids.last() {
            ids.insert((key.id, newest, snapshot.mark.position.0), &*codec::encode(new_ids))?;
        }
    }
    Ok(())
}

/// How many live entries point at each record. All entries of a record come with one frame, and so in one snapshot.
fn count_sharers(snapshot: &Snapshot) -> HashMap<u64, u32> {
    let lanes = || {
        let lanes = snapshot.queues.iter().flat_map(|saved| saved.tails.iter().zip(saved.state.lanes.values()));
        lanes.filter(|((_, entries), _)| !entries.is_empty())
    };
    let mut sharers = HashMap::default();
    if lanes().nth(1).is_some() {
        for ((first, entries), (_, acks)) in lanes() {
            for (entry, _) in entries.iter().zip(*first..).filter(|&(_, seq)| !acks.is_settled(seq)) {
                *sharers.entry(entry.position.0).or_default() += 1;
            }
        }
    }
    sharers
}

struct Lanes<'t> {
    runs: Table<'t, (QueueId, LaneId, Seq), &'static [u8]>,
    spans: Table<'t, SpanKey, SpanValue>,
    sharers: HashMap<u64, u32>,
}

impl Lanes<'_> {
    fn save(&mut self, queue: QueueId, lane_id: LaneId, first: Seq, entries: &[Entry], acks: &AckState) -> Outcome<()> {
        let mut next = first;
        let mut encoded = Vec::new();
        for in_segment in entries.chunk_by(|a, b| a.position.segment() == b.position.segment()) {
            let start = next;
            let mut count = 0;
            let mut bytes = 0;
            for run in in_segment.chunks(Run::MAX_LEN) {
                let before = count;
                for (entry, _) in run.iter().zip(next..).filter(|&(_, seq)| !acks.is_settled(seq)) {
                    count += 1;
                    let sharers = self.sharers.get(&entry.position.0).copied().unwrap_or(1);
                    bytes += u64::from(entry.record_len.div_ceil(sharers));
                }
                next += run.len() as u64;
                if count > before {
                    Run::encode(run, &mut encoded);
                    self.runs.insert((queue, lane_id, next - 1), &*encoded)?;
                }
            }
            if count > 0 {
                let key = (in_segment[0].position.segment(), queue, lane_id);
                let old = self.spans.get(key)?.map_or((start, start, 0, 0), |found| found.value());
                self.spans.insert(key, (old.0, next, old.2 + count, old.3 + bytes))?;
            }
        }
        Ok(())
    }
}
