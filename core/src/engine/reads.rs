//! Reads from a shard's files. They block, so they run on the loader's thread or on tokio's blocking pool.

use std::collections::BTreeMap;
use std::io;

use super::Engine;
use crate::types::ids::{QueueId, QueueKey, Seq};
use crate::types::time::Timestamp;

const MIN_READ_AHEAD: usize = 16 << 10;
const MAX_READ_AHEAD: usize = 1 << 20;

impl Engine {
    /// Answers the shard's pending loads, and returns whether there were any.
    pub(crate) fn load(&self) -> io::Result<bool> {
        let (loads, timers) = self.with(|shard| shard.log().take_loads());
        let any = !loads.is_empty() || !timers.is_empty();
        for load in timers {
            let (found, next) = self.store.index.timers(load.from, load.count)?;
            self.with(|shard| shard.log().handle_timers_loaded(&load, found, next));
        }
        // Many queues at once get less each, so that they do not push each other out of the cache.
        let share = self.limits.read_ahead_bytes / (4 * loads.len().max(1));
        for mut load in loads {
            self.store.fill(&mut load, share.clamp(MIN_READ_AHEAD, MAX_READ_AHEAD), &self.environment.dialects);
            self.with(|shard| shard.log().handle_loaded(load));
        }
        Ok(any)
    }

    pub(crate) fn rows(&self, owner: QueueId) -> io::Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        // The overlay is read before the index, so that a checkpoint in between cannot hide a change.
        let overlay = self.with(|shard| shard.rows().overlay(owner));
        let mut rows = self.store.index.rows(owner)?;
        for (key, value) in overlay {
            match value {
                Some(value) => rows.insert(key, value),
                None => rows.remove(&key),
            };
        }
        Ok(rows)
    }

    /// The offset of a stream's first message that arrived at `date` or later.
    pub(crate) fn offset_at(&self, stream: QueueKey, date: Timestamp) -> io::Result<Seq> {
        let (mut range, time) = self.with(|shard| (shard.inspect().retained(stream), shard.clock().time_of(date)));
        while !range.is_empty() {
            let middle = range.start + (range.end - range.start) / 2;
            let entry = match self.with(|shard| shard.inspect().recent_entry(stream, middle)) {
                Some(entry) => Some(entry),
                None => self.store.index.run(stream.id, 0, middle)?.and_then(|run| run.get(middle).copied()),
            };
            if entry.is_some_and(|entry| entry.arrival >= time) {
                range.end = middle;
            } else {
                range.start = middle + 1;
            }
        }
        Ok(range.start)
    }
}
