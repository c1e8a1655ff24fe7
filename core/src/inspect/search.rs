//! Finding one page of messages. It runs in short turns on the blocking pool, and holds a shard's lock only to copy
//! entries.

use std::ops::Range;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::selection::Sieve;
use super::{Cursor, Page, Query, Sighting, Spot};
use crate::call::{Call, Venue};
use crate::engine::Engine;
use crate::error::Result;
use crate::message::{Dialects, Draft};
use crate::shard::{Level, QueueKey, Seq, Slot};
use crate::store::Seen;

/// A page is full at this many bytes of messages, or after this long.
const PAGE_BYTES: usize = 8 << 20;
const PAGE_TIME: Duration = Duration::from_secs(1);

const TURN_TIME: Duration = Duration::from_millis(5);

/// All searches of a process share one core.
static TURNS: Semaphore = Semaphore::const_new(1);

#[derive(Serialize, Deserialize)]
pub(crate) struct Search {
    pub query: Query,
    /// How much of each body to keep.
    pub truncate: usize,
    /// Whether to leave out what arrives after the first page.
    pub fixed_end: bool,
    /// Whether to look at a topic's delayed messages, and not at those that it has released.
    pub delayed: bool,
}

impl Call for Search {
    type Answer = Page;

    async fn run(self, at: Venue) -> Result<Page> {
        let (started, dialects) = (Instant::now(), at.shared.environment.dialects.clone());
        let Query { selection, after, last: tail, limit } = self.query;
        let for_sieve = dialects.clone();
        let sieve = at.read(move |_, _| Ok(Sieve::new(selection, for_sieve))).await??;
        let mut ends = at.engine.with(|shard| shard.lane_ends(at.queue, self.delayed));
        if let Some(fixed) = after.as_ref().map(|cursor| &cursor.ends).filter(|fixed| !fixed.is_empty()) {
            ends = ends.iter().zip(fixed).map(|(now, fixed)| *now.min(fixed)).collect();
        }
        let last = after.map(|cursor| cursor.last);
        let (mut stretches, truncate) = (stretches(&sieve, &ends, last), self.truncate);
        if let Some(tail) = tail {
            for (level, seqs) in stretches.iter_mut().filter(|(level, _)| last.is_none_or(|last| last.level != *level))
            {
                seqs.start = seqs.start.max(ends[usize::from(*level)].saturating_sub(tail));
            }
        }
        let mut pass = Pass {
            sieve,
            dialects,
            stretches,
            is_placed: false,
            last,
            limit,
            truncate,
            bytes: 0,
            page: Page::default(),
        };
        loop {
            let turn = TURNS.acquire().await;
            let is_full;
            (pass, is_full) = at
                .read(move |engine, queue| {
                    let is_full = pass.take_turn(engine, queue);
                    drop(turn);
                    Ok((pass, is_full))
                })
                .await?;
            if pass.stretches.is_empty() {
                return Ok(pass.page);
            }
            if is_full || (started.elapsed() >= PAGE_TIME && pass.last != last) {
                let ends = if self.fixed_end { ends } else { Vec::new() };
                return Ok(Page { next: pass.last.map(|last| Cursor { last, ends }), ..pass.page });
            }
        }
    }
}

/// What there is to look at after `last`, with the first at the end.
fn stretches(sieve: &Sieve, ends: &[Seq], last: Option<Spot>) -> Vec<(Level, Range<Seq>)> {
    let end_of = |level: Level| ends.get(usize::from(level)).copied().unwrap_or(0);
    if let Some(spots) = &sieve.selection.spots {
        let left = spots.iter().rev().filter(|&&spot| spot.seq < end_of(spot.level) && Some(spot) > last);
        return left.map(|spot| (spot.level, spot.seq..spot.seq + 1)).collect();
    }
    let levels = (0..=last.map_or(Level::MAX, |last| last.level)).take(ends.len());
    let start_of = |level| last.filter(|last| last.level == level).map_or(0, |last| last.seq.saturating_add(1));
    levels.map(|level| (level, start_of(level)..end_of(level))).collect()
}

struct Pass {
    sieve: Sieve,
    dialects: Dialects,
    stretches: Vec<(Level, Range<Seq>)>,
    /// Whether the current stretch starts at the selection's time.
    is_placed: bool,
    last: Option<Spot>,
    limit: usize,
    truncate: usize,
    bytes: usize,
    page: Page,
}

impl Pass {
    /// Returns whether it met a message for which the page has no room.
    fn take_turn(&mut self, engine: &Engine, queue: QueueKey) -> bool {
        let started = Instant::now();
        while let Some((level, mut seqs)) = self.stretches.pop() {
            if let Some(since) = self.sieve.selection.since.filter(|_| !self.is_placed) {
                let since = engine.with(|shard| shard.clock().time_of(since));
                seqs.start = engine.skip_before(queue, level, seqs.clone(), since);
            }
            let found = engine.look(queue, level, seqs.clone());
            self.is_placed = !found.is_empty();
            let mut is_full = false;
            for seen in found {
                is_full = self.page.messages.len() >= self.limit.max(1) || self.bytes >= PAGE_BYTES;
                if is_full {
                    break;
                }
                (self.last, seqs.start) = (Some(Spot { level, seq: seen.seq }), seen.seq + 1);
                self.page.scanned += 1;
                self.consider(level, seen);
            }
            if self.is_placed {
                self.stretches.push((level, seqs));
            }
            if is_full || started.elapsed() >= TURN_TIME {
                return is_full;
            }
        }
        false
    }

    fn consider(&mut self, level: Level, seen: Seen) {
        // A copy, since the message is a slice of a much larger read.
        let copy = match &seen.message {
            Ok(message) if self.sieve.passes(message) => Ok(message.truncated(self.truncate)),
            Err(_) if !self.sieve.reads_content() => Draft::new(b"", b"", b"").to_message(),
            _ => return,
        };
        let Ok(message) = copy else { return };
        self.bytes += message.size();
        let unknown = Slot { level, seq: seen.seq, body_len: 0, key: 0, transient: false };
        self.page.messages.push(Sighting {
            state: seen.state,
            arrived_at: seen.entry.map_or(0, |entry| entry.arrival),
            deadline: seen.entry.and_then(|entry| entry.deadline).map(u64::from),
            attempts: seen.attempts,
            last_death: message.parts().history(&self.dialects).last_death().cloned(),
            message,
            slot: seen.entry.map_or(unknown, |entry| entry.slot(level, seen.seq)),
        });
    }
}
