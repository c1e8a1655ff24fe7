//! Asking the loader for what is not in memory, and taking its answers. Nothing under the lock reads a file.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::entry::{Entry, MAIN, Position, ReaderId};
use crate::filter::Filter;
use crate::shard::context::Context;
use crate::shard::flow::indexing::{self, TenantLoad};
use crate::shard::inspect::incidents::Cause;
use crate::shard::queue::damage;
use crate::shard::queue::stream;
use crate::shard::queue::{DeadLetterBuffer, Queue, ReadFault};
use crate::shard::reader::Reader;
use crate::shard::reader::order_keys::{self, KeyLookup};
use crate::shard::time::timers::{Timer, TimerLoad, TimerRunKey};
use crate::shard::views::LogView;
use crate::types::budget::Charge;
use crate::types::ids::{LaneId, MessageRef, QueueKey, Seq};
use crate::types::message::Message;
use crate::types::time::{Millis, NEVER};

/// Entries in one load.
pub(crate) const READ_AHEAD: usize = 1024;
/// Entries in the loads that the loader has not taken yet. Beyond that, readers line up for their turn.
const MAX_QUEUED_ITEMS: usize = 16 * READ_AHEAD;

/// Entries that all busy order keys of one reader read ahead between them, and the most for one key.
const READ_AHEAD_OF_ALL_KEYS: usize = 4096;
const READ_AHEAD_OF_ONE_KEY: usize = 32;

const RETRY_AFTER: Millis = 5000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LoadKind {
    Entries,
    Bodies,
    /// Bodies, and what the reader's filter says about them.
    FilterResults,
}

/// Who in a queue needs a load. Each has one under way at a time.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Asker {
    Reader(ReaderId),
    DeadLetters,
    /// The indexing of a fair queue, which goes on beside its deliveries.
    Tenants,
}

impl Asker {
    fn reader(self) -> Option<ReaderId> {
        if let Self::Reader(reader) = self { Some(reader) } else { None }
    }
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
    asker: Asker,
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
    /// A load that has these has no items.
    pub key_lookups: Vec<KeyLookup>,
    pub for_tenants: Option<Box<TenantLoad>>,
    /// What has been reserved for the bodies. Each buffer that is read takes its part along.
    pub charge: Option<Charge>,
}

/// How many messages a reader reads ahead. It doubles while the reader uses all that was read, and otherwise falls to
/// what it has used. So however many readers share the cache, little is read that is evicted before its use.
#[derive(Clone, Copy, Default)]
pub(crate) struct ReadWindow {
    /// By the last load.
    loaded: u16,
    /// Since then.
    used: u16,
}

impl ReadWindow {
    const FIRST: usize = 16;

    #[inline]
    pub(crate) fn count_use(&mut self) {
        self.used = self.used.saturating_add(1);
    }

    fn size(self) -> usize {
        self.size_up_to(READ_AHEAD)
    }

    pub(crate) fn size_up_to(self, most: usize) -> usize {
        match usize::from(self.used) {
            _ if self.loaded == 0 => Self::FIRST,
            used if self.used >= self.loaded => (2 * used).min(most),
            used => used.clamp(1, most),
        }
    }
}

/// The requests that the loader has not taken yet.
#[derive(Default)]
pub(crate) struct Loads {
    messages: Vec<LoadRequest>,
    timers: Vec<TimerLoad>,
    queued_items: usize,
    /// Those that wait for their turn to ask.
    in_line: VecDeque<(QueueKey, Asker)>,
    needs_wakeup: bool,
}

impl Loads {
    fn add(&mut self, request: LoadRequest) {
        let searches = request.for_tenants.as_ref().map_or(0, |load| load.job.weight());
        self.queued_items += request.items.len() + request.key_lookups.len() + searches;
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
        self.queued_items = 0;
        (std::mem::take(&mut self.messages), std::mem::take(&mut self.timers))
    }
}

impl LoadRequest {
    pub(crate) fn new(queue: QueueKey, need: LoadKind, items: Vec<LoadItem>, cx: &Context) -> Self {
        Self {
            queue,
            asker: Asker::DeadLetters,
            need,
            filter: None,
            items,
            read_below: cx.readable_below(),
            bytes_read: 0,
            filtered_below: 0,
            rejected: Vec::new(),
            problem: None,
            key_lookups: Vec::new(),
            for_tenants: None,
            charge: None,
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
    if !may_load(queue, Asker::Reader(reader), cx) {
        return;
    }
    let Reader { keys, window, .. } = &queue.readers[reader];
    let delivery_state = queue.delivery_state(reader, lane_id);
    let count = if need == LoadKind::Entries { READ_AHEAD } else { window.size() };
    let seqs: Vec<_> = if delivery_state.waiting.contains(first) {
        // It has waited for its order key, so what is wanted next is its key's, and not what lies at the cursor.
        let of_key =
            keys.upcoming(lane_id).take((READ_AHEAD_OF_ALL_KEYS / keys.len().max(1)).min(READ_AHEAD_OF_ONE_KEY));
        delivery_state
            .returned
            .iter()
            .take(count.max(ReadWindow::FIRST))
            .chain(of_key)
            .filter(|&seq| seq != first)
            .collect()
    } else {
        delivery_state.upcoming(queue.visible_end(reader, lane_id)).filter(|&seq| seq > first).take(count - 1).collect()
    };
    let places = std::iter::once(first).chain(seqs).map(|seq| (lane_id, seq)).collect();
    request_load(queue, Asker::Reader(reader), need, places, cx);
}

/// Loads the oldest entries of a lane, from `first` on, for expiry and limits.
#[cold]
pub(crate) fn load_heads(queue: &mut Queue, lane_id: LaneId, first: Seq, cx: &mut Context) {
    if !may_load(queue, Asker::Reader(MAIN), cx) {
        return;
    }
    let delivery_state = queue.delivery_state(MAIN, lane_id);
    let waiting = delivery_state.waiting.iter().take(READ_AHEAD / 2);
    let after = waiting.chain(delivery_state.upcoming(queue.lane(lane_id).end())).filter(|&seq| seq > first);
    let places = std::iter::once(first).chain(after).map(|seq| (lane_id, seq)).take(READ_AHEAD).collect();
    request_load(queue, Asker::Reader(MAIN), LoadKind::Entries, places, cx);
}

pub(crate) fn load_keys(queue: &mut Queue, reader: ReaderId, key_lookups: Vec<KeyLookup>, cx: &mut Context) {
    if may_load(queue, Asker::Reader(reader), cx) {
        queue.readers[reader].loading = true;
        let request = LoadRequest::new(queue.key, LoadKind::Entries, Vec::new(), cx);
        cx.loads.add(LoadRequest { asker: Asker::Reader(reader), key_lookups, ..request });
    }
}

/// Loads the next messages of a fair queue. [`may_load`] must have agreed.
pub(crate) fn load_bodies(queue: &mut Queue, places: Vec<(LaneId, Seq)>, cx: &mut Context) {
    request_load(queue, Asker::Reader(MAIN), LoadKind::Bodies, places, cx);
}

/// Loads what a fair queue needs to know of its tenants. [`may_load`] must have agreed.
pub(crate) fn load_for_tenants(
    queue: &mut Queue,
    asker: Asker,
    load: TenantLoad,
    places: Vec<(LaneId, Seq)>,
    cx: &mut Context,
) {
    if let Some(request) = prepare_load(queue, asker, LoadKind::Bodies, places, cx) {
        cx.loads.add(LoadRequest { for_tenants: Some(Box::new(load)), ..request });
    }
}

/// Has the filter judge `next` and what follows it, after any earlier entries that wait for their message group.
#[cold]
pub(crate) fn load_filter_results(queue: &mut Queue, reader: ReaderId, next: Seq, cx: &mut Context) {
    if !may_load(queue, Asker::Reader(reader), cx) {
        return;
    }
    let delivery_state = queue.delivery_state(reader, 0);
    let waiting = delivery_state.waiting.iter_from(delivery_state.filtered_below).take(READ_AHEAD);
    let upcoming = delivery_state.upcoming(queue.visible_end(reader, 0)).filter(|&seq| seq > next).take(READ_AHEAD);
    let seqs: BTreeSet<_> = waiting.chain([next]).chain(upcoming).collect();
    let places = seqs.into_iter().map(|seq| (0, seq)).take(READ_AHEAD).collect();
    request_load(queue, Asker::Reader(reader), LoadKind::FilterResults, places, cx);
}

#[cold]
pub(crate) fn load_dead_letters(queue: &mut Queue, reader: ReaderId, cx: &mut Context) {
    // A group has one load under way, for its consumers or its dead letters.
    let asker = if reader == MAIN { Asker::DeadLetters } else { Asker::Reader(reader) };
    if may_load(queue, asker, cx) {
        let DeadLetterBuffer { waiting, window, .. } = queue.dead_letters_of(reader);
        let places =
            waiting.iter().map(|(message_ref, _)| (message_ref.lane_id, message_ref.seq)).take(window.size()).collect();
        request_load(queue, asker, LoadKind::Bodies, places, cx);
    }
}

/// `None` for the tenants of a queue that is no longer fair.
fn loading_flag(queue: &mut Queue, asker: Asker) -> Option<&mut bool> {
    match asker {
        Asker::Reader(reader) => Some(&mut queue.readers[reader].loading),
        Asker::DeadLetters => Some(&mut queue.dead_letters.loading),
        Asker::Tenants => queue.flow.as_mut()?.loading(),
    }
}

fn set_loading(queue: &mut Queue, asker: Asker, is_loading: bool) {
    if let Some(flag) = loading_flag(queue, asker) {
        *flag = is_loading;
    }
}

/// Whether a load can be asked for now. If not, the reader is served again when it can.
pub(crate) fn may_load(queue: &mut Queue, asker: Asker, cx: &mut Context) -> bool {
    if loading_flag(queue, asker).is_none_or(|is_loading| *is_loading) {
        return false;
    }
    if let Some(retry_at) = queue.fault.as_ref().map(|fault| fault.retry_at).filter(|&at| at > cx.clock.now()) {
        queue.wake_at(retry_at, cx);
        return false;
    }
    let is_full = cx.loads.queued_items >= MAX_QUEUED_ITEMS;
    if is_full {
        set_loading(queue, asker, true);
        cx.loads.in_line.push_back((queue.key, asker));
    }
    !is_full
}

fn request_load(queue: &mut Queue, asker: Asker, need: LoadKind, places: Vec<(LaneId, Seq)>, cx: &mut Context) {
    if let Some(request) = prepare_load(queue, asker, need, places, cx) {
        cx.loads.add(request);
    }
}

fn prepare_load(
    queue: &mut Queue,
    asker: Asker,
    need: LoadKind,
    places: Vec<(LaneId, Seq)>,
    cx: &mut Context,
) -> Option<LoadRequest> {
    let items: Vec<_> = places.into_iter().map(|(lane_id, seq)| item_for(queue, lane_id, seq, cx)).collect();
    if awaits_write(queue, &items, cx) {
        return None;
    }
    let filter = asker.reader().and_then(|reader| queue.readers[reader].filter.clone());
    let filter = filter.filter(|_| need == LoadKind::FilterResults);
    set_loading(queue, asker, true);
    Some(LoadRequest { asker, filter, ..LoadRequest::new(queue.key, need, items, cx) })
}

/// Whether the first record is not in a file yet. The queue is then served again once it is.
fn awaits_write(queue: &mut Queue, items: &[LoadItem], cx: &mut Context) -> bool {
    let is_unwritten = matches!(items.first(),
        Some(LoadItem { entry: Some(entry), message: None, .. }) if entry.position >= cx.journal.written);
    if is_unwritten && !std::mem::replace(&mut queue.awaits_write, true) {
        cx.waiters.await_write(queue.key);
    }
    is_unwritten
}

fn handle_loaded_for_tenants(queue: &mut Queue, asked: TenantLoad, mut load: LoadRequest, cx: &mut Context) {
    // An entry can be in the index while its record is still in the cache, or on its way to the writer.
    for item in load.items.iter_mut().filter(|item| item.message.is_none()) {
        item.message = item.entry.and_then(|entry| cx.write_cache.get(&entry));
    }
    if awaits_write(queue, &load.items, cx) {
        return;
    }
    queue.mark_reader_dirty(MAIN, cx);
    match indexing::handle_loaded(queue, asked, load, cx) {
        Some(problem) => fail(queue, MAIN, problem, cx),
        None => end_fault(queue, cx),
    }
}

fn fail(queue: &mut Queue, reader: ReaderId, problem: String, cx: &mut Context) {
    queue.report(reader, Cause::Unreadable, 0, cx).problem = Some(problem.clone());
    queue.fault = Some(Box::new(ReadFault { problem, retry_at: cx.clock.now() + RETRY_AFTER }));
    queue.mark_dirty(cx);
}

/// Call it after a load has succeeded. One that ran beside the failed one says nothing about it.
fn end_fault(queue: &mut Queue, cx: &Context) {
    queue.fault.take_if(|fault| fault.retry_at <= cx.clock.now());
}

impl LogView<'_> {
    /// Takes the pending requests, and lets the readers that are first in line make the next ones.
    pub(crate) fn take_loads(&mut self) -> (Vec<LoadRequest>, Vec<TimerLoad>) {
        let taken = self.shard.cx.loads.take();
        while self.shard.cx.loads.queued_items < MAX_QUEUED_ITEMS
            && let Some((key, asker)) = self.shard.cx.loads.in_line.pop_front()
        {
            if let Some(queue) = self.shard.queues.get_mut(key) {
                set_loading(queue, asker, false);
                queue.mark_reader_dirty(asker.reader().unwrap_or(MAIN), &mut self.shard.cx);
                self.shard.run_dirty_queues();
            }
        }
        taken
    }

    /// Empties the caches, to make room for a load.
    pub(crate) fn release_read_ahead(&mut self) {
        self.shard.cx.read_ahead.evict_older_than(NEVER);
    }

    pub(crate) fn handle_timers_loaded(&mut self, load: &TimerLoad, found: Vec<Timer>, next: Option<TimerRunKey>) {
        self.shard.cx.timers.handle_loaded(load, found, next);
    }

    pub(crate) fn handle_loaded(&mut self, mut load: LoadRequest) {
        let cx = &mut self.shard.cx;
        let Some(queue) = self.shard.queues.get_mut(load.queue) else { return };
        set_loading(queue, load.asker, false);
        if let Some(asked) = load.for_tenants.take() {
            return handle_loaded_for_tenants(queue, *asked, load, cx);
        }
        let reader = load.asker.reader().unwrap_or(MAIN);
        queue.mark_reader_dirty(reader, cx);
        let Some(first) = load.items.first() else {
            if let Some(problem) = load.problem {
                return fail(queue, reader, problem, cx);
            }
            for lookup in &load.key_lookups {
                order_keys::handle_found(queue, reader, lookup);
            }
            return end_fault(queue, cx);
        };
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
            Some(problem) if !is_settled && first.damage.is_none() => return fail(queue, reader, problem, cx),
            _ => {}
        }
        end_fault(queue, cx);
        if load.need == LoadKind::Bodies {
            let loaded = load.items.iter().filter(|item| item.message.is_some()).count() as u16;
            let is_for_dead_letters = load.asker == Asker::DeadLetters
                || queue
                    .dead_letters_of(reader)
                    .waiting
                    .front()
                    .is_some_and(|(it, _)| reader != MAIN && it.seq == first.seq);
            let window = if is_for_dead_letters {
                &mut queue.dead_letters_of(reader).window
            } else {
                &mut queue.readers[reader].window
            };
            *window = ReadWindow { loaded, used: 0 };
        }

        if let (Some(reader), Some(last)) = (load.asker.reader(), load.items[..load.filtered_below].last())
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
        let capacity = cx.limits.read_ahead_bytes / if cx.memory.pressure.is_tight { 8 } else { 1 };
        // A fair queue's items come in the order of their turns, and the cache fills a page at a time.
        let mut items: Vec<_> = worth_keeping.collect();
        items.sort_unstable_by_key(|item| item.0);
        cx.read_ahead.insert(items, load.bytes_read, capacity, cx.clock.now());
    }
}
