//! Finding one page of messages. The scan runs in short time slices on the blocking pool, and holds a shard's lock only
//! to copy entries.

use std::ops::Range;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::selection::{BrowseQuery, Matcher};
use super::{RpcContext, ShardRpc};
use crate::engine::Engine;
use crate::store::BrowsedEntry;
use crate::types::error::Result;
use crate::types::hash::HashSet;
use crate::types::ids::{LaneId, MessageRef, QueueKey, Seq};
use crate::types::inspect::{AsOf, BrowsedMessage, Cursor, MessagePosition, MessageState, Page};
use crate::types::message::{Dialects, Draft};

/// A page is full at this many bytes of messages, or after this long.
const PAGE_BYTES: usize = 8 << 20;
const PAGE_TIME: Duration = Duration::from_secs(1);

const TIME_SLICE: Duration = Duration::from_millis(5);

/// All searches of a process share one core.
static SCAN_PERMITS: Semaphore = Semaphore::const_new(1);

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
        let mut charge = at.shared.environment.budget.reserve_read(PAGE_BYTES).await?;
        let mut page = self.read(&at).await?;
        add_holders(&at, &mut page.messages);
        charge.set(page.messages.iter().map(|found| found.message.size()).sum());
        if let Some(first) = page.messages.first_mut() {
            first.message.tie(charge);
        }
        Ok(page)
    }
}

fn add_holders(at: &RpcContext, messages: &mut [BrowsedMessage]) {
    let place = |found: &BrowsedMessage| (found.message_ref.lane_id, found.message_ref.seq);
    let held: HashSet<_> = messages.iter().filter(|found| found.state == MessageState::Unacked).map(place).collect();
    if !held.is_empty() {
        let mut holders = at.engine.with(|shard| shard.inspect().holders_of(at.queue, &held));
        for found in messages {
            found.holder = holders.remove(&place(found));
        }
    }
}

impl Search {
    async fn read(self, at: &RpcContext) -> Result<Page> {
        let started = Instant::now();
        let dialects = at.shared.environment.dialects.clone();
        let BrowseQuery { selection, after, as_of, last: tail, limit } = self.query;
        let matcher_dialects = dialects.clone();
        let matcher = at.run_blocking(move |_, _| Ok(Matcher::new(selection, matcher_dialects))).await??;
        let mut ends = at.engine.with(|shard| shard.inspect().lane_ends(at.queue, self.delayed));
        let of_cursor = after.as_ref().map(|cursor| &cursor.ends).filter(|fixed| !fixed.is_empty());
        for fixed in of_cursor.into_iter().chain(as_of.as_ref().map(|as_of| &as_of.ends)) {
            ends = ends.iter().zip(fixed).map(|(now, fixed)| *now.min(fixed)).collect();
        }
        let total = at.engine.with(|shard| shard.inspect().count_below(at.queue, &ends));
        let as_of = AsOf { queue: at.queue.id, ends: ends.clone() };
        let last = after.map(|cursor| cursor.last);
        let mut ranges = ranges(&matcher, &ends, last);
        let truncate = self.truncate;
        if let Some(tail) = tail {
            for (lane_id, seqs) in
                ranges.iter_mut().filter(|(lane_id, _)| last.is_none_or(|last| last.lane_id != *lane_id))
            {
                seqs.start = seqs.start.max(ends[usize::from(*lane_id)].saturating_sub(tail));
            }
        }
        let mut scan = PageScan {
            matcher,
            dialects,
            ranges,
            has_seeked: false,
            last,
            limit,
            truncate,
            bytes: 0,
            page: Page { as_of, total, ..Page::default() },
        };
        loop {
            let permit = SCAN_PERMITS.acquire().await;
            let is_full;
            (scan, is_full) = at
                .run_blocking(move |engine, queue| {
                    let is_full = scan.run_time_slice(engine, queue);
                    drop(permit);
                    Ok((scan, is_full))
                })
                .await?;
            if scan.ranges.is_empty() {
                return Ok(scan.page);
            }
            if is_full || (started.elapsed() >= PAGE_TIME && scan.last != last) {
                let ends = if self.fixed_end { ends } else { Vec::new() };
                return Ok(Page { next: scan.last.map(|last| Cursor { last, ends }), ..scan.page });
            }
        }
    }
}

/// The ranges that remain to be scanned after `last`, as a stack: the next range is at the end.
fn ranges(matcher: &Matcher, ends: &[Seq], last: Option<MessagePosition>) -> Vec<(LaneId, Range<Seq>)> {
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

struct PageScan {
    matcher: Matcher,
    dialects: Dialects,
    ranges: Vec<(LaneId, Range<Seq>)>,
    /// Whether the current range has already been advanced to the selection's `since` time.
    has_seeked: bool,
    last: Option<MessagePosition>,
    limit: usize,
    truncate: usize,
    bytes: usize,
    page: Page,
}

impl PageScan {
    /// Scans for one time slice. Returns whether it found a message for which the page has no room.
    fn run_time_slice(&mut self, engine: &Engine, queue: QueueKey) -> bool {
        let started = Instant::now();
        while let Some((lane_id, mut seqs)) = self.ranges.pop() {
            if let Some(since) = self.matcher.selection.since.filter(|_| !self.has_seeked) {
                let since = engine.with(|shard| shard.clock().time_of(since));
                seqs.start = engine.skip_before(queue, lane_id, seqs.clone(), since);
            }
            let found = engine.browse(queue, lane_id, seqs.clone());
            self.has_seeked = !found.is_empty();
            let mut is_full = false;
            for browsed in found {
                is_full = self.page.messages.len() >= self.limit.max(1) || self.bytes >= PAGE_BYTES;
                if is_full {
                    break;
                }
                self.last = Some(MessagePosition { lane_id, seq: browsed.seq });
                seqs.start = browsed.seq + 1;
                self.page.scanned += 1;
                self.add_if_matching(lane_id, browsed);
            }
            if self.has_seeked {
                self.ranges.push((lane_id, seqs));
            }
            if is_full || started.elapsed() >= TIME_SLICE {
                return is_full;
            }
        }
        false
    }

    fn add_if_matching(&mut self, lane_id: LaneId, browsed: BrowsedEntry) {
        // A copy, since the message is a slice of a much larger read.
        let copy = match &browsed.message {
            Ok(message) if self.matcher.matches(message) => Ok(message.truncated(self.truncate)),
            Err(_) if !self.matcher.reads_content() => Draft::new(b"", b"", b"").to_message(),
            _ => return,
        };
        let Ok(message) = copy else { return };
        self.bytes += message.size();
        let unknown = MessageRef { lane_id, seq: browsed.seq, body_len: 0, key: 0, transient: false };
        self.page.messages.push(BrowsedMessage {
            state: browsed.state,
            arrived_at: browsed.entry.map_or(0, |entry| entry.arrival),
            deadline: browsed.entry.and_then(|entry| entry.deadline).map(u64::from),
            attempts: browsed.attempts,
            holder: None,
            last_death: message.parts().history(&self.dialects).last_death().cloned(),
            message,
            message_ref: browsed.entry.map_or(unknown, |entry| entry.message_ref(lane_id, browsed.seq)),
        });
    }
}
