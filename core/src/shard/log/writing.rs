//! A shard's side of writing: closing frames, letting go of cached records, and hearing what reached the disk.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;

use super::cache::{Block, Span};
use super::entry::{MAIN, Position};
use super::journal::{Frame, Journal};
use super::waiters::FsyncWaiter;
use crate::shard::CACHE_AGE;
use crate::shard::queues::Queues;
use crate::shard::reader::reservation;
use crate::shard::views::LogView;
use crate::types::mailbox::Mailbox;

/// Messages that wait in files for a consumer to come may fill one part in this many of the cache.
const BACKLOG_SHARE: usize = 16;

impl Block {
    fn is_alive(&mut self, queues: &Queues) -> bool {
        let is_dead = |span: &Span| {
            let queue = queues.get(span.queue);
            queue.is_none_or(|queue| queue.delivery_state(MAIN, span.lane_id).acks.unsettled_in(span.seqs.clone()) == 0)
        };
        while self.spans.last().is_some_and(is_dead) {
            self.spans.pop();
        }
        !self.spans.is_empty()
    }

    /// Whether it is in a file, and no consumer could want it soon.
    fn is_backlog(&self, queues: &Queues, journal: &Journal) -> bool {
        let is_unread = |span: &Span| {
            queues.get(span.queue).is_none_or(|queue| queue.subscribers.attached.is_empty() && !queue.is_stream())
        };
        self.is_written && self.frame < journal.written && self.spans.iter().all(is_unread)
    }

    fn write(&mut self, journal: &mut Journal) {
        if !mem::replace(&mut self.is_written, true) {
            journal.enqueue(Frame { position: self.frame, records: self.records.clone(), commands: Vec::new() });
        }
    }
}

impl LogView<'_> {
    /// Puts a batch's records into the open frame and the cache, and returns where they start.
    pub(crate) fn open_block(&mut self, records: Bytes, capacity: usize) -> Position {
        self.cache_block(self.shard.cx.journal.head, capacity.max(records.len()), records.clone());
        self.shard.cx.journal.set_records(records)
    }

    /// Takes the records out of the open frame again if no queue has taken any, so that refusals cost no write.
    pub(crate) fn drop_block_if_unused(&mut self) {
        if self.shard.cx.write_cache.open_spans.is_empty() {
            self.shard.cx.journal.set_records(Bytes::new());
            self.shard.cx.write_cache.pop_newest();
        }
    }

    pub(super) fn cache_block(&mut self, frame: Position, capacity: usize, records: Bytes) {
        let cx = &mut self.shard.cx;
        let cost = capacity + 2 * size_of::<Block>();
        let is_written = cx.journal.writes_all();
        cx.write_cache.push(Block {
            frame,
            records,
            spans: Default::default(),
            cost,
            made: cx.clock.now(),
            is_written,
        });
    }

    pub(crate) fn close_frame(&mut self) {
        let cx = &mut self.shard.cx;
        cx.journal.close_frame();
        cx.waiters.handle_frame_closed(&mut cx.journal);
        if cx.write_cache.open_spans.is_empty() {
            return;
        }
        let mut spans = mem::take(&mut cx.write_cache.open_spans);
        for span in &mut spans {
            let Some(queue) = self.shard.queues.get(span.queue) else { continue };
            span.seqs.end = queue.lane(span.lane_id).end();
            if queue.is_stream() && span.lane_id == 0 && cx.journal.is_serving() {
                cx.waiters.await_fsync(cx.journal.request_fsync(), FsyncWaiter::Stream(span.queue, span.seqs.end));
            }
        }
        cx.write_cache.set_newest_spans(spans);
    }

    /// Drops the oldest blocks while they are dead or in the way. One that has not been written is written now, if it
    /// is still alive.
    pub(crate) fn trim_write_cache(&mut self) {
        let cx = &mut self.shard.cx;
        loop {
            let share = if cx.memory.pressure.is_tight { BACKLOG_SHARE } else { 1 };
            let over_budget = cx.write_cache.bytes > cx.limits.write_cache_bytes / share;
            let is_over_backlog_share = cx.write_cache.bytes > cx.limits.write_cache_bytes / BACKLOG_SHARE;
            let Some(oldest) = cx.write_cache.oldest_mut() else { return };
            if oldest.is_alive(&self.shard.queues) {
                let is_stale = cx.journal.durable && oldest.made + CACHE_AGE < cx.clock.now();
                if !(over_budget
                    || is_stale
                    || is_over_backlog_share && oldest.is_backlog(&self.shard.queues, &cx.journal))
                {
                    return;
                }
                oldest.write(&mut cx.journal);
            }
            cx.write_cache.pop_oldest();
        }
    }

    /// A replica's checkpoint needs all that is alive in the shard's own files.
    pub(super) fn flush_write_cache(&mut self) {
        let cx = &mut self.shard.cx;
        for block in cx.write_cache.iter_mut().filter(|block| !block.is_written) {
            if block.is_alive(&self.shard.queues) {
                block.write(&mut cx.journal);
            }
        }
    }

    /// Closes the frame, and returns where it ends.
    pub(crate) fn dispatch_and_close_frame(&mut self) -> Position {
        self.shard.run_dirty_queues();
        self.shard.cx.journal.end
    }

    pub(crate) fn is_congested(&self) -> bool {
        self.shard.cx.is_congested()
    }

    /// Closes the frame and has it synced. Returns the position to wait for, at which `mailbox` is notified.
    pub(crate) fn dispatch_and_request_fsync(&mut self, mailbox: Option<&Arc<Mailbox>>) -> Position {
        self.shard.run_dirty_queues();
        let position = self.shard.cx.journal.request_fsync();
        if let Some(mailbox) = mailbox.filter(|_| position > self.shard.cx.journal.synced) {
            self.shard.cx.waiters.await_fsync(position, FsyncWaiter::Client(mailbox.clone()));
        }
        position
    }

    /// Whether a publisher should wait, for the disk or for room for its dedup ids. If so, `mailbox` is notified when they may go on.
    pub(crate) fn throttle(&mut self, mailbox: &Arc<Mailbox>) -> bool {
        let cx = &mut self.shard.cx;
        if cx.memory.has_added_excess_ids {
            cx.waiters.throttle_for_ids(mailbox);
        }
        let congested = cx.is_congested();
        if congested {
            cx.waiters.throttle(mailbox);
        }
        congested || cx.waiters.is_throttled_for_ids(mailbox)
    }

    pub(crate) fn handle_written(&mut self, end: Position, bytes: usize) {
        let cx = &mut self.shard.cx;
        cx.journal.written = end;
        cx.journal.unwritten_bytes -= bytes;
        for key in cx.waiters.take_written() {
            if let Some(queue) = self.shard.queues.get_mut(key) {
                queue.awaits_write = false;
                queue.mark_dirty(cx);
            }
        }
    }

    pub(crate) fn handle_synced(&mut self, end: Position) {
        let cx = &mut self.shard.cx;
        cx.journal.synced = end;
        while let Some(waiter) = cx.waiters.pop_synced(end) {
            match waiter {
                FsyncWaiter::Client(mailbox) => cx.wakers.extend(mailbox.notify()),
                FsyncWaiter::Intents(id) => {
                    cx.intents.committed_through = id;
                    cx.wakers.extend(cx.consumers.forwarder_mailbox().notify());
                }
                FsyncWaiter::Bound(bound) => {
                    if let Some(queue) = self.shard.queues.get_mut(bound.queue) {
                        reservation::handle_bound_synced(queue, &bound, cx);
                    }
                }
                FsyncWaiter::Stream(key, end) => {
                    if let Some(queue) = self.shard.queues.get_mut(key) {
                        queue.lanes[0].synced_end = end;
                        queue.mark_dirty(cx);
                    }
                }
            }
        }
    }
}
