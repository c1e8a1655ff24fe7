//! A shard's side of writing: closing frames, letting go of cached records, and hearing what reached the disk.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;

use super::cache::{Block, Span};
use super::entry::{MAIN, Position};
use super::journal::{Frame, Journal};
use crate::shard::queues::Queues;
use crate::shard::{CACHE_AGE, Shard};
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
        let is_unread =
            |span: &Span| queues.get(span.queue).is_none_or(|queue| queue.attached.is_empty() && !queue.is_stream());
        self.is_written && self.frame < journal.written && self.spans.iter().all(is_unread)
    }

    fn write(&mut self, journal: &mut Journal) {
        if !mem::replace(&mut self.is_written, true) {
            journal.enqueue(Frame { position: self.frame, records: self.records.clone(), commands: Vec::new() });
        }
    }
}

impl Shard {
    pub(crate) fn journal(&mut self) -> &mut Journal {
        &mut self.cx.journal
    }

    /// Puts a batch's records into the open frame and the cache, and returns them with where they start.
    pub(crate) fn open_block(&mut self, records: Bytes, capacity: usize) -> Position {
        self.cache_block(self.cx.journal.head, capacity.max(records.len()), records.clone());
        self.cx.journal.set_records(records)
    }

    /// Takes the records out of the open frame again if no queue has taken any, so that refusals cost no write.
    pub(crate) fn drop_block_if_unused(&mut self) {
        if self.cx.spans.is_empty() {
            self.cx.journal.set_records(Bytes::new());
            self.cx.write_cache.pop_newest();
        }
    }

    pub(super) fn cache_block(&mut self, frame: Position, capacity: usize, records: Bytes) {
        let cx = &mut self.cx;
        let (cost, is_written) = (capacity + 2 * size_of::<Block>(), cx.journal.writes_all());
        cx.write_cache.push(Block { frame, records, spans: Default::default(), cost, made: cx.now, is_written });
    }

    pub(crate) fn close_frame(&mut self) {
        let cx = &mut self.cx;
        cx.journal.close_frame();
        for pending in cx.new_bounds.drain(..) {
            cx.unsynced_bounds.push_back((cx.journal.request_fsync(), pending));
        }
        if cx.spans.is_empty() {
            return;
        }
        let mut spans = mem::take(&mut cx.spans);
        for span in &mut spans {
            let Some(queue) = self.queues.get(span.queue) else { continue };
            span.seqs.end = queue.lane(span.lane_id).end();
            if queue.is_stream() && span.lane_id == 0 && cx.journal.is_serving() {
                cx.unsynced_streams.push_back((cx.journal.request_fsync(), span.queue, span.seqs.end));
            }
        }
        cx.write_cache.set_newest_spans(spans);
    }

    /// Drops the oldest blocks while they are dead or in the way. One that has not been written is written now, if it
    /// is still alive.
    pub(crate) fn trim_write_cache(&mut self) {
        let cx = &mut self.cx;
        loop {
            let over_budget = cx.write_cache.bytes > cx.limits.write_cache_bytes;
            let is_ample = cx.write_cache.bytes > cx.limits.write_cache_bytes / BACKLOG_SHARE;
            let Some(oldest) = cx.write_cache.oldest_mut() else { return };
            if oldest.is_alive(&self.queues) {
                let is_stale = cx.journal.durable && oldest.made + CACHE_AGE < cx.now;
                if !(over_budget || is_stale || is_ample && oldest.is_backlog(&self.queues, &cx.journal)) {
                    return;
                }
                oldest.write(&mut cx.journal);
            }
            cx.write_cache.pop_oldest();
        }
    }

    /// A replica's checkpoint needs all that is alive in the shard's own files.
    pub(super) fn flush_write_cache(&mut self) {
        let cx = &mut self.cx;
        for block in cx.write_cache.iter_mut().filter(|block| !block.is_written) {
            if block.is_alive(&self.queues) {
                block.write(&mut cx.journal);
            }
        }
    }

    /// Closes the frame, and returns where it ends.
    pub(crate) fn dispatch_and_close_frame(&mut self) -> Position {
        self.run_dirty_queues();
        self.cx.journal.end
    }

    pub(crate) fn is_congested(&self) -> bool {
        self.cx.is_congested()
    }

    /// Closes the frame and has it synced. Returns the position to wait for, at which `mailbox` is nudged.
    pub(crate) fn dispatch_and_request_fsync(&mut self, mailbox: Option<&Arc<Mailbox>>) -> Position {
        self.run_dirty_queues();
        let position = self.cx.journal.request_fsync();
        if let Some(mailbox) = mailbox.filter(|_| position > self.cx.journal.synced) {
            self.cx.awaiting_sync.push_back((position, mailbox.clone()));
        }
        position
    }

    /// Whether publishers should wait for the disk. If so, `mailbox` is nudged when they may go on.
    pub(crate) fn throttle(&mut self, mailbox: &Arc<Mailbox>) -> bool {
        let cx = &mut self.cx;
        let congested = cx.is_congested();
        if congested && !cx.awaiting_room.iter().any(|waiting| Arc::ptr_eq(waiting, mailbox)) {
            cx.awaiting_room.push(mailbox.clone());
        }
        congested
    }

    pub(crate) fn handle_written(&mut self, end: Position, bytes: usize) {
        let cx = &mut self.cx;
        cx.journal.written = end;
        cx.journal.unwritten_bytes -= bytes;
        for key in mem::take(&mut cx.awaiting_write) {
            if let Some(queue) = self.queues.get_mut(key) {
                queue.awaits_write = false;
                queue.mark_dirty(cx);
            }
        }
    }

    pub(crate) fn handle_synced(&mut self, end: Position) {
        let cx = &mut self.cx;
        cx.journal.synced = end;
        while let Some((_, mailbox)) = cx.awaiting_sync.pop_front_if(|waiting| waiting.0 <= end) {
            cx.wakers.extend(mailbox.notify());
        }
        while let Some((_, pending)) = cx.unsynced_bounds.pop_front_if(|waiting| waiting.0 <= end) {
            if let Some(queue) = self.queues.get_mut(pending.queue) {
                queue.handle_bound_synced(&pending, cx);
            }
        }
        while let Some((_, key, seq)) = cx.unsynced_streams.pop_front_if(|waiting| waiting.0 <= end) {
            if let Some(queue) = self.queues.get_mut(key) {
                queue.lanes[0].synced_end = seq;
                queue.mark_dirty(cx);
            }
        }
    }
}
