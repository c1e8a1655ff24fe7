//! Asking the loader for what is not in memory, and taking its answers. Nothing under the lock reads a file.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::queue::Fault;
use super::timers::{BunchKey, Timer, TimerLoad};
use super::{Cause, Context, Entry, Level, MAIN, Position, Queue, QueueKey, ReaderId, Seq, Shard, Slot};
use crate::filter::Filter;
use crate::message::Message;
use crate::time::Millis;

/// Entries in one load.
const READ_AHEAD: usize = 1024;
const RETRY_AFTER: Millis = 5000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    Entries,
    Bodies,
    /// Bodies, and what the reader's filter says about them.
    Verdicts,
}

pub(crate) struct Item {
    pub level: Level,
    pub seq: Seq,
    pub entry: Option<Entry>,
    pub message: Option<Message>,
    /// Why reading it has failed, if it would fail again.
    pub damage: Option<Arc<str>>,
}

/// A request to the loader, which fills it in as far as its budget goes and hands it back.
pub(crate) struct Load {
    pub queue: QueueKey,
    /// `None` for the line to the forwarder.
    reader: Option<ReaderId>,
    pub need: Need,
    pub filter: Option<Arc<Filter>>,
    /// The queue waits for the first.
    pub items: Vec<Item>,
    /// Records from here on are in memory, or not written yet.
    pub read_below: Position,
    pub bytes_read: usize,
    /// How many of the first items the filter has judged, and those it rejected.
    pub screened: usize,
    pub rejected: Vec<Seq>,
    /// Why the first item could not be read.
    pub problem: Option<String>,
}

impl Load {
    pub(super) fn new(queue: QueueKey, need: Need, items: Vec<Item>, cx: &Context) -> Self {
        Self {
            queue,
            reader: None,
            need,
            filter: None,
            items,
            read_below: cx.readable_below(),
            bytes_read: 0,
            screened: 0,
            rejected: Vec::new(),
            problem: None,
        }
    }
}

impl Queue {
    /// With what is in memory of it.
    pub(super) fn item(&self, level: Level, seq: Seq, cx: &mut Context) -> Item {
        let entry = self.entry(level, seq, cx);
        let message = entry.and_then(|entry| self.message(entry.slot(level, seq), &entry, cx));
        Item { level, seq, entry, message, damage: None }
    }

    #[inline]
    pub(super) fn entry(&self, level: Level, seq: Seq, cx: &Context) -> Option<Entry> {
        let loaded = || cx.read_ahead.get((self.key.id, level, seq)).map(|found| found.0);
        self.lane(level).get(seq).copied().or_else(loaded)
    }

    #[inline]
    pub(super) fn message(&self, slot: Slot, entry: &Entry, cx: &mut Context) -> Option<Message> {
        cx.recent.get(entry).or_else(|| cx.read_ahead.get((self.key.id, slot.level, slot.seq))?.1.clone())
    }

    /// Loads `first` and the entries that will be wanted after it.
    #[cold]
    pub(super) fn load_upcoming(&mut self, reader: ReaderId, level: Level, first: Seq, need: Need, cx: &mut Context) {
        if self.reader(reader).loading {
            return;
        }
        let track = self.track(reader, level);
        let waiting = track.waiting.iter().filter(|_| need == Need::Entries).take(READ_AHEAD / 2);
        let after = waiting.chain(track.upcoming(self.visible_end(reader, level))).filter(|&seq| seq > first);
        let places = std::iter::once(first).chain(after).map(|seq| (level, seq)).take(READ_AHEAD).collect();
        self.reader_mut(reader).loading = self.request(Some(reader), need, places, cx);
    }

    /// Has the filter judge `next` and what follows it, after any earlier entries that wait for their message group.
    #[cold]
    pub(super) fn load_verdicts(&mut self, reader: ReaderId, next: Seq, cx: &mut Context) {
        if self.reader(reader).loading {
            return;
        }
        let track = self.track(reader, 0);
        let waiting = track.waiting.iter_from(track.screened).take(READ_AHEAD);
        let upcoming = track.upcoming(self.visible_end(reader, 0)).filter(|&seq| seq > next).take(READ_AHEAD);
        let seqs: BTreeSet<_> = waiting.chain([next]).chain(upcoming).collect();
        let places = seqs.into_iter().map(|seq| (0, seq)).take(READ_AHEAD).collect();
        self.reader_mut(reader).loading = self.request(Some(reader), Need::Verdicts, places, cx);
    }

    #[cold]
    pub(super) fn load_exit_line(&mut self, reader: ReaderId, cx: &mut Context) {
        // A group has one load under way, for its consumers or its dead letters.
        let group = Some(reader).filter(|&reader| reader != MAIN);
        if !*self.is_loading(group) {
            let line = self.exit_of(reader).line.iter();
            let places = line.map(|(slot, _)| (slot.level, slot.seq)).take(READ_AHEAD).collect();
            *self.is_loading(group) = self.request(group, Need::Bodies, places, cx);
        }
    }

    fn is_loading(&mut self, reader: Option<ReaderId>) -> &mut bool {
        match reader {
            Some(reader) => &mut self.reader_mut(reader).loading,
            None => &mut self.exit.loading,
        }
    }

    /// Returns false if the load has to wait. The queue is then served again when it can start.
    fn request(&mut self, reader: Option<ReaderId>, need: Need, places: Vec<(Level, Seq)>, cx: &mut Context) -> bool {
        if let Some(retry_at) = self.fault.as_ref().map(|fault| fault.retry_at).filter(|&at| at > cx.now) {
            self.wake_at(retry_at, cx);
            return false;
        }
        let items: Vec<_> = places.into_iter().map(|(level, seq)| self.item(level, seq, cx)).collect();
        if let Some(Item { entry: Some(entry), message: None, .. }) = items.first()
            && entry.position >= cx.journal.written
        {
            if !std::mem::replace(&mut self.awaits_write, true) {
                cx.awaiting_write.push(self.key);
            }
            return false;
        }
        let filter = reader.and_then(|reader| self.reader(reader).filter.clone()).filter(|_| need == Need::Verdicts);
        cx.loads.push(Load { reader, filter, ..Load::new(self.key, need, items, cx) });
        cx.calls.loader = true;
        true
    }
}

impl Shard {
    pub(crate) fn take_loads(&mut self) -> (Vec<Load>, Vec<TimerLoad>) {
        (std::mem::take(&mut self.cx.loads), std::mem::take(&mut self.cx.timer_loads))
    }

    pub(crate) fn handle_timers_loaded(&mut self, load: &TimerLoad, found: Vec<Timer>, next: Option<BunchKey>) {
        self.cx.timers.handle_loaded(load, found, next);
    }

    pub(crate) fn handle_loaded(&mut self, load: Load) {
        let cx = &mut self.cx;
        let Some(queue) = self.queues.get_mut(load.queue) else { return };
        queue.touch(cx);
        *queue.is_loading(load.reader) = false;
        let (Some(first), reader) = (load.items.first(), load.reader.unwrap_or(MAIN)) else { return };
        // What was settled meanwhile may rightly be gone from the disk.
        let is_settled = queue.track(MAIN, first.level).progress.is_settled(first.seq);
        queue.set_damaged_aside(reader, &load.items, cx);
        if load.items.iter().any(|item| item.damage.is_some()) {
            // The log is to say so at once.
            self.next_sweep = cx.now;
        }
        match load.problem {
            // A repair leaves holes in a stream, which its readers pass over.
            Some(_) if is_settled && reader != MAIN => return queue.pass_hole(reader, first.seq, cx),
            Some(problem) if !is_settled && first.damage.is_none() => {
                queue.report(reader, Cause::Unreadable, 0, cx).problem = Some(problem.clone());
                queue.fault = Some(Box::new(Fault { problem, retry_at: cx.now + RETRY_AFTER }));
                return;
            }
            _ => {}
        }
        // A load that ran beside the failed one says nothing about it.
        queue.fault.take_if(|fault| fault.retry_at <= cx.now);

        if let (Some(reader), Some(last)) = (load.reader, load.items[..load.screened].last())
            && queue.reader(reader).filter.as_ref().map(Arc::as_ptr) == load.filter.as_ref().map(Arc::as_ptr)
        {
            queue.screen(reader, &load.rejected, last.seq + 1);
        }
        let cached_from = cx.recent.start();
        let worth_keeping = load.items.into_iter().filter_map(|item| {
            let entry = item.entry?;
            // A slice of a recent block would keep all of it in memory.
            let message = item.message.filter(|_| cached_from.is_none_or(|start| entry.position < start));
            let known = message.is_none() && queue.lane(item.level).get(item.seq).is_some();
            (!known).then_some(((load.queue.id, item.level, item.seq), entry, message))
        });
        cx.read_ahead.insert(worth_keeping.collect(), load.bytes_read, cx.limits.read_ahead_bytes, cx.now);
    }
}
