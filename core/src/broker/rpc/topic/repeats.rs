//! Delayed messages that were sent twice, because their producer did not hear the first answer.

use std::collections::BTreeMap;

use crate::types::hash::HashMap;
use serde::{Deserialize, Serialize};

use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::engine::Engine;
use crate::shard::{DELAYED, Entry, Placed};
use crate::types::error::Result;
use crate::types::ids::{QueueKey, Seq};
use crate::types::message::Dialects;
use crate::types::time::Millis;

/// How far before and after a recalled message its repeats are looked for, where no dedup window has kept them out.
const NEIGHBOURS: u64 = 4096;
const REPEATED_WITHIN: Millis = 5 * 60_000;

/// The delayed messages with the same id, body and delivery time or delay as this one. It blocks.
pub(super) fn repeats_of(engine: &Engine, topic: QueueKey, seq: Seq, dialects: &Dialects) -> Vec<Seq> {
    let end = lane_end(engine, topic);
    let Some((_, entry)) = engine.entries(topic, DELAYED, seq..end.min(seq + 1)).pop().filter(|(_, it)| it.key != 0)
    else {
        return Vec::new();
    };
    let delay = |it: &Entry| it.deadline().wrapping_sub(it.arrival);
    let is_alike = |other: &Entry| {
        (other.key, other.body_len) == (entry.key, entry.body_len)
            && other.arrival.abs_diff(entry.arrival) <= REPEATED_WITHIN
            && (other.deadline == entry.deadline || delay(other) == delay(&entry))
    };
    let content = |seq| {
        let message = engine.stored(topic, DELAYED, seq..seq + 1).ok()?.pop()?.message;
        Some((dialects.get(message.parts().dialect).message_id(message.parts().properties), message.body()))
    };
    let neighbours = engine.entries(topic, DELAYED, seq.saturating_sub(NEIGHBOURS)..end.min(seq + 1 + NEIGHBOURS));
    let alike = neighbours.into_iter().filter(|(other, it)| *other != seq && is_alike(it)).map(|(other, _)| other);
    alike.filter(|&other| content(other).is_some_and(|found| Some(found) == content(seq))).collect()
}

/// Replaces each duplicate's placement by that of the original delayed message, if it still waits, so that the producer
/// can recall it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LocateOriginals(pub Vec<Placed>);

impl ShardRpc for LocateOriginals {
    type Response = Vec<Placed>;

    async fn run(mut self, at: RpcContext) -> Result<Vec<Placed>> {
        at.run_blocking(|engine, topic| {
            locate_originals(engine, topic, &mut self.0);
            Ok(self.0)
        })
        .await
    }
}

fn locate_originals(engine: &Engine, topic: QueueKey, all: &mut [Placed]) {
    let end = lane_end(engine, topic);
    let mut by_arrival = BTreeMap::new();
    for placed in all {
        let Placed::DelayedAt(arrival, key) = *placed else { continue };
        let by_key = by_arrival.entry(arrival).or_insert_with(|| {
            let [first, end] = [arrival, arrival + 1].map(|time| engine.skip_before(topic, DELAYED, 0..end, time));
            let mut by_key = HashMap::default();
            for (seq, entry) in engine.entries(topic, DELAYED, first..end) {
                // Two ids with one hash cannot be told apart.
                by_key.entry(entry.key).and_modify(|known| *known = None).or_insert(Some(seq));
            }
            by_key
        });
        *placed = by_key.get(&key).copied().flatten().map_or(Placed::Duplicate, |seq| Placed::At(DELAYED, seq));
    }
}

fn lane_end(engine: &Engine, topic: QueueKey) -> Seq {
    engine.with(|shard| shard.inspect().lane_ends(topic, true)).last().copied().unwrap_or(0)
}
