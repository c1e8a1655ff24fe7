//! Reclaims disk space by deleting and compacting segments. It works only from the last checkpoint, so it adds no cost
//! to an ack and never removes what recovery would need.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry as MapEntry;
use std::io;

use foldhash::HashMap;
use redb::ReadableTable;

use super::segments;
use crate::shard::{AckState, Entry, LaneMap, Position, QueueState};
use crate::store::Store;
use crate::store::index::keys::KeyIndex;
use crate::store::index::{QUEUES, RUNS, Run, SPANS, SpanKey, SpanValue};
use crate::types::ids::QueueId;

/// The most segments that one pass compacts, so that checkpoints do not wait long.
const PACKS_PER_PASS: usize = 8;

#[derive(Default)]
pub(crate) struct Reclaimer {
    /// The segments that were less than half live in the last pass, with their live bytes.
    sparse: BTreeMap<u32, u64>,
}

/// What is still needed in each segment, according to the last checkpoint.
#[derive(Default)]
struct Liveness {
    /// The main reader's ack state for each lane of each queue. A dropped queue has no lanes.
    acks: HashMap<QueueId, LaneMap<AckState>>,
    dead_spans: Vec<(SpanKey, SpanValue)>,
    /// The estimated live bytes of each segment. A record counts once for each queue that holds it.
    live_bytes: BTreeMap<u32, u64>,
}

impl Reclaimer {
    /// Whether another pass may free space even if nothing changes.
    pub(crate) fn has_work_left(&self) -> bool {
        !self.sparse.is_empty()
    }

    /// Deletes the dead segments that end before `below`, and packs those that stay mostly dead.
    pub(crate) fn pass(&mut self, store: &Store, below: Position, segment_bytes: u32) -> io::Result<()> {
        let _exclusive = store.segments.reclaiming.lock();
        let liveness = store.measure_liveness()?;
        let earlier = std::mem::take(&mut self.sparse);
        let mut to_pack = Vec::new();
        for (&number, &size) in segments::list(&store.folder)?.range(..below.segment()) {
            match liveness.live_bytes.get(&number) {
                None => store.segments.remove(&store.folder, number, false)?,
                Some(&live) if size > 2 * live + u64::from(segment_bytes) / 256 => {
                    // Skip a segment that is draining quickly, since it can soon be deleted without a rewrite.
                    let is_stable = earlier.get(&number).is_some_and(|&before| 4 * live >= 3 * before);
                    if is_stable && to_pack.len() < PACKS_PER_PASS {
                        to_pack.push((number, live));
                    } else {
                        self.sparse.insert(number, live);
                    }
                }
                Some(_) => {}
            }
        }

        let mut recounted = Vec::new();
        for (number, live) in to_pack {
            if store.folder.disk.free_bytes()? < 2 * live {
                self.sparse.insert(number, live);
                continue;
            }
            let (entries, spans) = store.live_entries(number, &liveness)?;
            match store.pack(number, &entries) {
                Ok(()) => recounted.extend(spans),
                Err(error) => tracing::warn!(%error, "cannot rewrite a segment, so it keeps its space"),
            }
        }
        store.update_spans(&liveness.dead_spans, &recounted)
    }
}

impl Store {
    fn measure_liveness(&self) -> io::Result<Liveness> {
        self.index.read(|transaction| {
            let queues = transaction.open_table(QUEUES)?;
            let mut liveness = Liveness::default();
            for row in transaction.open_table(SPANS)?.iter()? {
                let (key, value) = row.map(|(key, value)| (key.value(), value.value()))?;
                let (segment, queue, lane_id) = key;
                let (first, end, count, bytes) = value;
                let lanes = match liveness.acks.entry(queue) {
                    MapEntry::Occupied(known) => known.into_mut(),
                    MapEntry::Vacant(vacant) => {
                        let state = queues.get(queue)?.map(|state| QueueState::decode(state.value()));
                        let lanes = state.transpose()?.map(|state| state.lanes).unwrap_or_default();
                        vacant.insert(lanes.into_pairs().map(|(lane_id, (_, acks))| (lane_id, acks)).collect())
                    }
                };
                match lanes.get(lane_id).map_or(0, |acks| acks.unsettled_in(first..end)) {
                    0 => liveness.dead_spans.push((key, value)),
                    live => *liveness.live_bytes.entry(segment).or_default() += bytes * live / count.max(1),
                }
            }
            Ok(liveness)
        })
    }

    /// A segment's live entries, lane by lane, and its spans with exact counts.
    #[expect(clippy::type_complexity)]
    fn live_entries(&self, segment: u32, liveness: &Liveness) -> io::Result<(Vec<Entry>, Vec<(SpanKey, SpanValue)>)> {
        self.index.read(|transaction| {
            let runs = transaction.open_table(RUNS)?;
            let mut entries = Vec::new();
            let mut spans = Vec::new();
            for row in transaction.open_table(SPANS)?.range((segment, 0, 0)..(segment + 1, 0, 0))? {
                let (key @ (_, queue, lane_id), (first, end, ..)) =
                    row.map(|(key, value)| (key.value(), value.value()))?;
                let Some(acks) = liveness.acks.get(&queue).and_then(|lanes| lanes.get(lane_id)) else {
                    continue;
                };
                let before = entries.len();
                let mut seq = acks.next_unsettled(first);
                while seq < end {
                    let run = Run::find(&runs, queue, lane_id, seq)?.filter(|run| run.get(seq).is_some());
                    let run = run.ok_or("a live entry is missing")?;
                    while let Some(entry) = run.get(seq) {
                        entries.push(*entry);
                        seq = acks.next_unsettled(seq + 1);
                    }
                }
                let live = &entries[before..];
                if !live.is_empty() {
                    let bytes = live.iter().map(|entry| u64::from(entry.record_len)).sum();
                    spans.push((key, (first, end, live.len() as u64, bytes)));
                }
            }
            Ok((entries, spans))
        })
    }

    fn update_spans(&self, dead: &[(SpanKey, SpanValue)], recounted: &[(SpanKey, SpanValue)]) -> io::Result<()> {
        if dead.is_empty() && recounted.is_empty() {
            return Ok(());
        }
        self.index.write(|transaction| {
            let mut spans = transaction.open_table(SPANS)?;
            let mut runs = transaction.open_table(RUNS)?;
            let mut keys = KeyIndex::open(transaction)?;
            for &(key @ (_, queue, lane_id), (first, end, ..)) in dead {
                spans.remove(key)?;
                keys.remove(queue, lane_id, first..end)?;
                runs.retain_in((queue, lane_id, first)..(queue, lane_id, end), |_, _| false)?;
            }
            for (key, value) in recounted {
                spans.insert(key, value)?;
            }
            Ok(())
        })
    }
}
