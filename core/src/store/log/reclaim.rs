//! Giving disk space back. It works from the last checkpoint alone, so it costs an ack nothing and never removes what
//! a recovery would need.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry as MapEntry;
use std::io;

use foldhash::HashMap;
use redb::ReadableTable;

use super::segments;
use crate::shard::{AckState, Entry, Position, QueueState};
use crate::store::Store;
use crate::store::index::{QUEUES, RUNS, Run, SPANS, SpanKey, SpanValue};
use crate::types::ids::QueueId;

/// Rewrites in one pass, so that checkpoints do not wait long.
const PACKS_PER_PASS: usize = 8;

#[derive(Default)]
pub(crate) struct Reclaimer {
    /// The live bytes that the last pass saw in each segment under half alive.
    sparse: BTreeMap<u32, u64>,
}

#[derive(Default)]
struct Survey {
    /// The main reader's progress in each lane. A dropped queue has none.
    acks: HashMap<QueueId, Vec<AckState>>,
    dead_spans: Vec<(SpanKey, SpanValue)>,
    /// An estimate, in which a record counts once for each queue that holds it.
    live_bytes: BTreeMap<u32, u64>,
}

impl Reclaimer {
    /// Whether another pass may free space even if nothing changes.
    pub(crate) fn has_work_left(&self) -> bool {
        !self.sparse.is_empty()
    }

    /// Deletes the dead segments that end before `below`, and packs those that stay mostly dead.
    pub(crate) fn pass(&mut self, store: &Store, below: Position, segment_bytes: u32) -> io::Result<()> {
        let _alone = store.segments.reclaiming.lock();
        let survey = store.survey()?;
        let earlier = std::mem::take(&mut self.sparse);
        let mut to_pack = Vec::new();
        for (&number, &size) in segments::list(&store.folder)?.range(..below.segment()) {
            match survey.live_bytes.get(&number) {
                None => store.segments.remove(&store.folder, number, false)?,
                Some(&live) if size > 2 * live + u64::from(segment_bytes) / 256 => {
                    // One that is being drained briskly will soon be dead.
                    let lingers = earlier.get(&number).is_some_and(|&before| 4 * live >= 3 * before);
                    if lingers && to_pack.len() < PACKS_PER_PASS {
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
            let (entries, spans) = store.live_entries(number, &survey)?;
            match store.pack(number, &entries) {
                Ok(()) => recounted.extend(spans),
                Err(error) => tracing::warn!(%error, "cannot rewrite a segment, so it keeps its space"),
            }
        }
        store.update_spans(&survey.dead_spans, &recounted)
    }
}

impl Store {
    fn survey(&self) -> io::Result<Survey> {
        self.index.read(|transaction| {
            let (queues, mut survey) = (transaction.open_table(QUEUES)?, Survey::default());
            for row in transaction.open_table(SPANS)?.iter()? {
                let (key, value) = row.map(|(key, value)| (key.value(), value.value()))?;
                let ((segment, queue, lane_id), (first, end, count, bytes)) = (key, value);
                let lanes = match survey.acks.entry(queue) {
                    MapEntry::Occupied(known) => known.into_mut(),
                    MapEntry::Vacant(place) => {
                        let state = queues.get(queue)?.map(|state| QueueState::decode(state.value()));
                        let lanes = state.transpose()?.map(|state| state.lanes).unwrap_or_default();
                        place.insert(lanes.into_iter().map(|(_, acks)| acks).collect())
                    }
                };
                match lanes.get(usize::from(lane_id)).map_or(0, |acks| acks.unsettled_in(first..end)) {
                    0 => survey.dead_spans.push((key, value)),
                    live => *survey.live_bytes.entry(segment).or_default() += bytes * live / count.max(1),
                }
            }
            Ok(survey)
        })
    }

    /// Lane by lane, with the exact figures of their spans.
    #[expect(clippy::type_complexity)]
    fn live_entries(&self, segment: u32, survey: &Survey) -> io::Result<(Vec<Entry>, Vec<(SpanKey, SpanValue)>)> {
        self.index.read(|transaction| {
            let (runs, mut entries, mut spans) = (transaction.open_table(RUNS)?, Vec::new(), Vec::new());
            for row in transaction.open_table(SPANS)?.range((segment, 0, 0)..(segment + 1, 0, 0))? {
                let (key @ (_, queue, lane_id), (first, end, ..)) =
                    row.map(|(key, value)| (key.value(), value.value()))?;
                let Some(acks) = survey.acks.get(&queue).and_then(|lanes| lanes.get(usize::from(lane_id))) else {
                    continue;
                };
                let (before, mut seq) = (entries.len(), acks.next_unsettled(first));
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
            let (mut spans, mut runs) = (transaction.open_table(SPANS)?, transaction.open_table(RUNS)?);
            for &(key @ (_, queue, lane_id), (first, end, ..)) in dead {
                spans.remove(key)?;
                runs.retain_in((queue, lane_id, first)..(queue, lane_id, end), |_, _| false)?;
            }
            for (key, value) in recounted {
                spans.insert(key, value)?;
            }
            Ok(())
        })
    }
}
