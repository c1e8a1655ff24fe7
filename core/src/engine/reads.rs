//! Reads from a shard's files. They block, so they run on the loader's thread or on tokio's blocking pool.

use std::collections::BTreeMap;
use std::io;

use super::Engine;
use crate::shard::LoadRequest;
use crate::types::budget::{Charge, MemoryUse};
use crate::types::ids::{QueueId, QueueKey, Seq};
use crate::types::time::Timestamp;

/// The most bytes of bodies in one load, unless its first message is larger.
const MAX_READ_AHEAD: usize = 1 << 20;

impl Engine {
    /// Answers the shard's pending loads, and returns whether there were any.
    pub(crate) fn load(&self) -> io::Result<bool> {
        let mut postponed = self.postponed_loads.lock();
        // Loads that wait for memory come first. New ones still go on, since they may be small.
        let (loads, timers) = self.with(|shard| shard.log().take_loads());
        let mut any = !loads.is_empty() || !timers.is_empty();
        for load in timers {
            let (found, next) = self.store.index.timers(load.from, load.count)?;
            self.with(|shard| shard.log().handle_timers_loaded(&load, found, next));
        }
        for mut load in std::mem::take(&mut *postponed).into_iter().chain(loads) {
            // An error here recurs in `fill`, which reports it.
            _ = self.store.fill_entries(&mut load);
            if !self.reserve_for(&mut load) {
                load.items.truncate(1);
                load.items.shrink_to_fit();
                postponed.push(load);
                continue;
            }
            let bytes = load.charge.as_ref().map_or(0, Charge::bytes) / 2;
            self.store.fill(&mut load, bytes, &self.environment.dialects);
            load.charge = None;
            self.with(|shard| shard.log().handle_loaded(load));
            any = true;
        }
        if !postponed.is_empty() {
            self.with(|shard| shard.log().release_read_ahead());
        }
        Ok(any)
    }

    pub(super) fn has_postponed_loads(&self) -> bool {
        !self.postponed_loads.lock().is_empty()
    }

    /// Reserves memory for a load's bodies, or if that is short for the first alone. Returns false if not even that fits.
    fn reserve_for(&self, load: &mut LoadRequest) -> bool {
        let budget = &self.environment.budget;
        let Some(first) = load.missing_records().next() else { return true };
        let all =
            load.missing_records().sum::<usize>().min(MAX_READ_AHEAD.min(self.limits.read_ahead_bytes / 4)).max(first);
        // Slow consumers keep what was read for them. Large messages take turns in half of the budget, so that other
        // consumers and publishers go on.
        let is_large = first > budget.limit() / 256;
        if is_large && budget.used_for(MemoryUse::Reads) + first.min(budget.limit() / 4) > budget.limit() / 2 {
            return false;
        }
        // A read that spans several records may be half gaps.
        let with_read_ahead =
            (all > first).then(|| budget.try_reserve(MemoryUse::Reads, 2 * all, budget.publish_limit()));
        load.charge = with_read_ahead.flatten().or_else(|| {
            // A message that was stored under a larger limit must still be delivered.
            match budget.try_reserve(MemoryUse::Reads, first, budget.limit()) {
                None if budget.used_for(MemoryUse::Reads) == 0 && first > budget.limit() / 4 => {
                    Some(budget.charge(MemoryUse::Reads, first))
                }
                reserved => reserved,
            }
        });
        load.charge.is_some()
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
        let (range, time) = self.with(|shard| (shard.inspect().retained(stream), shard.clock().time_of(date)));
        self.first_arrival_from(stream, range, time)
    }

    /// The first of the offsets in `range` whose messages arrived together with the last. It blocks.
    pub(crate) fn start_of_batch(&self, stream: QueueKey, range: std::ops::Range<Seq>) -> io::Result<Seq> {
        match range.clone().next_back().map(|last| self.arrival_of(stream, last)).transpose()?.flatten() {
            Some(time) => self.first_arrival_from(stream, range, time),
            None => Ok(range.end),
        }
    }

    fn first_arrival_from(
        &self,
        stream: QueueKey,
        mut range: std::ops::Range<Seq>,
        time: Timestamp,
    ) -> io::Result<Seq> {
        while !range.is_empty() {
            let middle = range.start + (range.end - range.start) / 2;
            if self.arrival_of(stream, middle)?.is_some_and(|arrival| arrival >= time) {
                range.end = middle;
            } else {
                range.start = middle + 1;
            }
        }
        Ok(range.start)
    }

    fn arrival_of(&self, stream: QueueKey, offset: Seq) -> io::Result<Option<Timestamp>> {
        let entry = match self.with(|shard| shard.inspect().recent_entry(stream, offset)) {
            Some(entry) => Some(entry),
            None => self.store.index.run(stream.id, 0, offset)?.and_then(|run| run.get(offset).copied()),
        };
        Ok(entry.map(|entry| entry.arrival))
    }
}
