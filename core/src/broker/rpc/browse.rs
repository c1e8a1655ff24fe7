//! Finding one page of messages. It runs in short turns on the blocking pool, and holds a shard's lock only to copy
//! entries.

use std::ops::Range;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::selection::{BrowseQuery, Matcher};
use super::{RpcContext, ShardRpc};
use crate::engine::Engine;
use crate::store::BrowsedEntry;
use crate::types::error::Result;
use crate::types::ids::{LaneId, MessageRef, QueueKey, Seq};
use crate::types::inspect::{BrowsedMessage, Cursor, MessagePosition, Page};
use crate::types::message::{Dialects, Draft};

/// A page is full at this many bytes of messages, or after this long.
const PAGE_BYTES: usize = 8 << 20;
const PAGE_TIME: Duration = Duration::from_secs(1);

const TURN_TIME: Duration = Duration::from_millis(5);

/// All searches of a process share one core.
static TURNS: Semaphore = Semaphore::const_new(1);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Search {
    pub query: BrowseQuery,
    /// How much of each body to keep.
    pub truncate: usize,
    /// Whether to leave out what arrives after the first page.
    pub fixed_end: bool,
    /// Whether to look at a topic's delayed messages, and not at those that it has released.
    pub delayed: bool,
}

impl ShardRpc for Search {
    type Response = Page;

    async fn run(self, at: RpcContext) -> Result<Page> {
        let (started, dialects) = (Instant::now(), at.shared.environment.dialects.clone());
        let BrowseQuery { selection, after, last: tail, limit } = self.query;
        let for_sieve = dialects.clone();
        let matcher = at.run_blocking(move |_, _| Ok(Matcher::new(selection, for_sieve))).await??;
        let mut ends = at.engine.with(|shard| shard.lane_ends(at.queue, self.delayed));
        if let Some(fixed) = after.as_ref().map(|cursor| &cursor.ends).filter(|fixed| !fixed.is_empty()) {
            ends = ends.iter().zip(fixed).map(|(now, fixed)| *now.min(fixed)).collect();
        }
        let last = after.map(|cursor| cursor.last);
        let (mut stretches, truncate) = (stretches(&matcher, &ends, last), self.truncate);
        if let Some(tail) = tail {
            for (lane_id, seqs) in
                stretches.iter_mut().filter(|(lane_id, _)| last.is_none_or(|last| last.lane_id != *lane_id))
            {
                seqs.start = seqs.start.max(ends[usize::from(*lane_id)].saturating_sub(tail));
            }
        }
        let mut pass = Pass {
            matcher,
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
                .run_blocking(move |engine, queue| {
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
fn stretches(matcher: &Matcher, ends: &[Seq], last: Option<MessagePosition>) -> Vec<(LaneId, Range<Seq>)> {
    let end_of = |lane_id: LaneId| ends.get(usize::from(lane_id)).copied().unwrap_or(0);
    if let Some(positions) = &matcher.selection.positions {
        let left = positions
            .iter()
            .rev()
            .filter(|&&position| position.seq < end_of(position.lane_id) && Some(position) > last);
        return left.map(|position| (position.lane_id, position.seq..position.seq + 1)).collect();
    }
    let lane_ids = (0..=last.map_or(LaneId::MAX, |last| last.lane_id)).take(ends.len());
    let start_of = |lane_id| last.filter(|last| last.lane_id == lane_id).map_or(0, |last| last.seq.saturating_add(1));
    lane_ids.map(|lane_id| (lane_id, start_of(lane_id)..end_of(lane_id))).collect()
}

struct Pass {
    matcher: Matcher,
    dialects: Dialects,
    stretches: Vec<(LaneId, Range<Seq>)>,
    /// Whether the current stretch starts at the selection's time.
    is_placed: bool,
    last: Option<MessagePosition>,
    limit: usize,
    truncate: usize,
    bytes: usize,
    page: Page,
}

impl Pass {
    /// Returns whether it met a message for which the page has no room.
    fn take_turn(&mut self, engine: &Engine, queue: QueueKey) -> bool {
        let started = Instant::now();
        while let Some((lane_id, mut seqs)) = self.stretches.pop() {
            if let Some(since) = self.matcher.selection.since.filter(|_| !self.is_placed) {
                let since = engine.with(|shard| shard.clock().time_of(since));
                seqs.start = engine.skip_before(queue, lane_id, seqs.clone(), since);
            }
            let found = engine.browse(queue, lane_id, seqs.clone());
            self.is_placed = !found.is_empty();
            let mut is_full = false;
            for seen in found {
                is_full = self.page.messages.len() >= self.limit.max(1) || self.bytes >= PAGE_BYTES;
                if is_full {
                    break;
                }
                (self.last, seqs.start) = (Some(MessagePosition { lane_id, seq: seen.seq }), seen.seq + 1);
                self.page.scanned += 1;
                self.consider(lane_id, seen);
            }
            if self.is_placed {
                self.stretches.push((lane_id, seqs));
            }
            if is_full || started.elapsed() >= TURN_TIME {
                return is_full;
            }
        }
        false
    }

    fn consider(&mut self, lane_id: LaneId, seen: BrowsedEntry) {
        // A copy, since the message is a slice of a much larger read.
        let copy = match &seen.message {
            Ok(message) if self.matcher.passes(message) => Ok(message.truncated(self.truncate)),
            Err(_) if !self.matcher.reads_content() => Draft::new(b"", b"", b"").to_message(),
            _ => return,
        };
        let Ok(message) = copy else { return };
        self.bytes += message.size();
        let unknown = MessageRef { lane_id, seq: seen.seq, body_len: 0, key: 0, transient: false };
        self.page.messages.push(BrowsedMessage {
            state: seen.state,
            arrived_at: seen.entry.map_or(0, |entry| entry.arrival),
            deadline: seen.entry.and_then(|entry| entry.deadline).map(u64::from),
            attempts: seen.attempts,
            last_death: message.parts().history(&self.dialects).last_death().cloned(),
            message,
            slot: seen.entry.map_or(unknown, |entry| entry.message_ref(lane_id, seen.seq)),
        });
    }
}
