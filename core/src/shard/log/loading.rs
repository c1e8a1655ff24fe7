//! Asking the loader for what is not in memory, and taking its answers. Nothing under the lock reads a file.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::entry::{Entry, MAIN, Position, ReaderId};
use crate::filter::Filter;
use crate::shard::context::Context;
use crate::shard::inspect::incidents::Cause;
use crate::shard::queue::damage;
use crate::shard::queue::stream;
use crate::shard::queue::{Queue, ReadFault};
use crate::shard::time::timers::{Timer, TimerLoad, TimerRunKey};
use crate::shard::views::LogView;
use crate::types::ids::{LaneId, MessageRef, QueueKey, Seq};
use crate::types::message::Message;
use crate::types::time::Millis;

/// Entries in one load.
const READ_AHEAD: usize = 1024;
const RETRY_AFTER: Millis = 5000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LoadKind {
    Entries,
    Bodies,
    /// Bodies, and what the reader's filter says about them.
    FilterResults,
}

pub(crate) struct LoadItem {
    pub lane_id: LaneId,
    pub seq: Seq,
    pub entry: Option<Entry>,
    pub message: Option<Message>,
    /// Why reading it has failed, if it would fail again.
    pub damage: Option<Arc<str>>,
}

/// A request to the loader, which fills it in as far as its budget goes and hands it back.
pub(crate) struct LoadRequest {
    pub queue: QueueKey,
    /// The reader that needs the load, or `None` for the queue's dead letters.
    reader: Option<ReaderId>,
    pub need: LoadKind,
    pub filter: Option<Arc<Filter>>,
    /// The queue waits for the first.
    pub items: Vec<LoadItem>,
    /// Records from here on are in memory, or not written yet.
    pub read_below: Position,
    pub bytes_read: usize,
    /// How many of the first items the filter has judged, and those it rejected.
    pub filtered_below: usize,
    pub rejected: Vec<Seq>,
    /// Why the first item could not be read.
    pub problem: Option<String>,
}

/// The requests that the loader has not taken yet.
#[derive(Default)]
pub(crate) struct Loads {
    messages: Vec<LoadRequest>,
    timers: Vec<TimerLoad>,
    needs_wakeup: bool,
}

impl Loads {
    fn add(&mut self, request: LoadRequest) {
        self.messages.push(request);
        self.needs_wakeup = true;
    }

    pub(crate) fn add_timer_loads(&mut self, loads: impl Iterator<Item = TimerLoad>) {
        self.timers.extend(loads);
        self.needs_wakeup |= !self.timers.is_empty();
    }

    /// Whether the loader must be woken. If so, it counts as woken.
    pub(crate) fn take_wakeup(&mut self) -> bool {
        std::mem::take(&mut self.needs_wakeup)
    }

    fn take(&mut self) -> (Vec<LoadRequest>, Vec<TimerLoad>) {
        (std::mem::take(&mut self.messages), std::mem::take(&mut self.timers))
    }
}

impl LoadRequest {
    pub(crate) fn new(queue: QueueKey, need: LoadKind, items: Vec<LoadItem>, cx: &Context) -> Self {
        Self {
            queue,
            reader: None,
            need,
            filter: None,
            items,
            read_below: cx.readable_below(),
            bytes_read: 0,
            filtered_below: 0,
            rejected: Vec::new(),
            problem: None,
        }
    }
}

impl Queue {
    #[inline]
    pub(crate) fn entry(&self, lane_id: LaneId, seq: Seq, cx: &Context) -> Option<Entry> {
        let loaded = || cx.read_ahead.get((self.key.id, lane_id, seq)).map(|found| found.0);
        self.lane(lane_id).get(seq).copied().or_else(loaded)
    }

    #[inline]
    pub(crate) fn message(&self, message_ref: MessageRef, entry: &Entry, cx: &mut Context) -> Option<Message> {
        cx.write_cache
            .get(entry)
            .or_else(|| cx.read_ahead.get((self.key.id, message_ref.lane_id, message_ref.seq))?.1.clone())
    }
}

/// Describes an entry to the loader, with what is in memory of it.
pub(crate) fn item_for(queue: &Queue, lane_id: LaneId, seq: Seq, cx: &mut Context) -> LoadItem {
    let entry = queue.entry(lane_id, seq, cx);
    let message = entry.and_then(|entry| queue.message(entry.message_ref(lane_id, seq), &entry, cx));
    LoadItem { lane_id, seq, entry, message, damage: None }
}

/// Loads `first` and the entries that will be wanted after it.
#[cold]
pub(crate) fn load_upcoming(
    queue: &mut Queue,
    reader: ReaderId,
    lane_id: LaneId,
    first: Seq,
    need: LoadKind,
    cx: &mut Context,
) {
    if queue.readers[reader].loading {
        return;
    }
    let delivery_state = queue.delivery_state(reader, lane_id);
    let waiting = delivery_state.waiting.iter().filter(|_| need == LoadKind::Entries).take(READ_AHEAD / 2);
    let after = waiting.chain(delivery_state.upcoming(queue.visible_end(reader, lane_id))).filter(|&seq| seq > first);
    let places = std::iter::once(first).chain(after).map(|seq| (lane_id, seq)).take(READ_AHEAD).collect();
    queue.readers[reader].loading = request_load(queue, Some(reader), need, places, cx);
}

/// Has the filter judge `next` and what follows it, after any earlier entries that wait for their message group.
#[cold]
pub(crate) fn load_filter_results(queue: &mut Queue, reader: ReaderId, next: Seq, cx: &mut Context) {
    if queue.readers[reader].loading {
        return;
    }
    let delivery_state = queue.delivery_state(reader, 0);
    let waiting = delivery_state.waiting.iter_from(delivery_state.filtered_below).take(READ_AHEAD);
    let upcoming = delivery_state.upcoming(queue.visible_end(reader, 0)).filter(|&seq| seq > next).take(READ_AHEAD);
    let seqs: BTreeSet<_> = waiting.chain([next]).chain(upcoming).collect();
    let places = seqs.into_iter().map(|seq| (0, seq)).take(READ_AHEAD).collect();
    queue.readers[reader].loading = request_load(queue, Some(reader), LoadKind::FilterResults, places, cx);
}

#[cold]
pub(crate) fn load_dead_letters(queue: &mut Queue, reader: ReaderId, cx: &mut Context) {
    // A group has one load under way, for its consumers or its dead letters.
    let group = Some(reader).filter(|&reader| reader != MAIN);
    if !*is_loading(queue, group) {
        let waiting = queue.dead_letters_of(reader).waiting.iter();
        let places = waiting.map(|(message_ref, _)| (message_ref.lane_id, message_ref.seq)).take(READ_AHEAD).collect();
        *is_loading(queue, group) = request_load(queue, group, LoadKind::Bodies, places, cx);
    }
}

fn is_loading(queue: &mut Queue, reader: Option<ReaderId>) -> &mut bool {
    match reader {
        Some(reader) => &mut queue.readers[reader].loading,
        None => &mut queue.dead_letters.loading,
    }
}

/// Returns false if the load has to wait. The queue is then served again when it can start.
fn request_load(
    queue: &mut Queue,
    reader: Option<ReaderId>,
    need: LoadKind,
    places: Vec<(LaneId, Seq)>,
    cx: &mut Context,
) -> bool {
    if let Some(retry_at) = queue.fault.as_ref().map(|fault| fault.retry_at).filter(|&at| at > cx.clock.now()) {
        queue.wake_at(retry_at, cx);
        return false;
    }
    let items: Vec<_> = places.into_iter().map(|(lane_id, seq)| item_for(queue, lane_id, seq, cx)).collect();
    if let Some(LoadItem { entry: Some(entry), message: None, .. }) = items.first()
        && entry.position >= cx.journal.written
    {
        if !std::mem::replace(&mut queue.awaits_write, true) {
            cx.waiters.await_write(queue.key);
        }
        return false;
    }
    let filter =
        reader.and_then(|reader| queue.readers[reader].filter.clone()).filter(|_| need == LoadKind::FilterResults);
    cx.loads.add(LoadRequest { reader, filter, ..LoadRequest::new(queue.key, need, items, cx) });
    true
}

impl LogView<'_> {
    pub(crate) fn take_loads(&mut self) -> (Vec<LoadRequest>, Vec<TimerLoad>) {
        self.shard.cx.loads.take()
    }

    pub(crate) fn handle_timers_loaded(&mut self, load: &TimerLoad, found: Vec<Timer>, next: Option<TimerRunKey>) {
        self.shard.cx.timers.handle_loaded(load, found, next);
    }

    pub(crate) fn handle_loaded(&mut self, load: LoadRequest) {
        let cx = &mut self.shard.cx;
        let Some(queue) = self.shard.queues.get_mut(load.queue) else { return };
        queue.mark_dirty(cx);
        *is_loading(queue, load.reader) = false;
        let (Some(first), reader) = (load.items.first(), load.reader.unwrap_or(MAIN)) else { return };
        // What was settled meanwhile may rightly be gone from the disk.
        let is_settled = queue.delivery_state(MAIN, first.lane_id).acks.is_settled(first.seq);
        damage::set_aside(queue, reader, &load.items, cx);
        if load.items.iter().any(|item| item.damage.is_some()) {
            // The log is to say so at once.
            self.shard.next_sweep = cx.clock.now();
        }
        match load.problem {
            // A repair leaves holes in a stream, which its readers pass over.
            Some(_) if is_settled && reader != MAIN => return stream::pass_hole(queue, reader, first.seq, cx),
            Some(problem) if !is_settled && first.damage.is_none() => {
                queue.report(reader, Cause::Unreadable, 0, cx).problem = Some(problem.clone());
                queue.fault = Some(Box::new(ReadFault { problem, retry_at: cx.clock.now() + RETRY_AFTER }));
                return;
            }
            _ => {}
        }
        // A load that ran beside the failed one says nothing about it.
        queue.fault.take_if(|fault| fault.retry_at <= cx.clock.now());

        if let (Some(reader), Some(last)) = (load.reader, load.items[..load.filtered_below].last())
            && queue.readers[reader].filter.as_ref().map(Arc::as_ptr) == load.filter.as_ref().map(Arc::as_ptr)
        {
            stream::record_filter_results(queue, reader, &load.rejected, last.seq + 1);
        }
        let cached_from = cx.write_cache.start();
        let worth_keeping = load.items.into_iter().filter_map(|item| {
            let entry = item.entry?;
            // A slice of a recent block would keep all of it in memory.
            let message = item.message.filter(|_| cached_from.is_none_or(|start| entry.position < start));
            let known = message.is_none() && queue.lane(item.lane_id).get(item.seq).is_some();
            (!known).then_some(((load.queue.id, item.lane_id, item.seq), entry, message))
        });
        cx.read_ahead.insert(worth_keeping.collect(), load.bytes_read, cx.limits.read_ahead_bytes, cx.clock.now());
    }
}
