//! A shard's side of writing: closing frames, letting go of cached records, and hearing what reached the disk.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;

use super::cache::{Block, Span};
use super::{CACHE_AGE, Frame, Journal, MAIN, Position, Shard};
use crate::client::Mailbox;

impl Shard {
    pub(crate) fn journal(&mut self) -> &mut Journal {
        &mut self.cx.journal
    }

    /// Puts a batch's records into the open frame and the cache, and returns where they start.
    pub(super) fn open_block(&mut self, records: Vec<u8>) -> Position {
        let cx = &mut self.cx;
        let cost = records.capacity() + 2 * size_of::<Block>();
        let records = Bytes::from(records);
        let frame = cx.journal.head;
        cx.recent.push(Block { frame, records: records.clone(), spans: Default::default(), cost, made: cx.now });
        cx.journal.set_records(records)
    }

    pub(super) fn close_frame(&mut self) {
        let cx = &mut self.cx;
        cx.journal.close_frame();
        if cx.spans.is_empty() {
            return;
        }
        let mut spans = mem::take(&mut cx.spans);
        for span in &mut spans {
            let Some(queue) = self.queues.get(span.queue) else { continue };
            span.seqs.end = queue.lane(span.level).end();
            if queue.is_stream() && span.level == 0 {
                cx.unsynced_streams.push_back((cx.journal.request_sync(), span.queue, span.seqs.end));
            }
        }
        cx.recent.set_newest_spans(spans);
    }

    /// Drops the oldest blocks while they are dead or in the way. A scratch shard writes a block only here, and only
    /// if it is still alive.
    pub(super) fn trim_recent(&mut self) {
        let cx = &mut self.cx;
        let is_dead = |span: &Span| {
            let queue = self.queues.get(span.queue);
            queue.is_none_or(|queue| queue.track(MAIN, span.level).progress.unsettled_in(span.seqs.clone()) == 0)
        };
        loop {
            let over_budget = cx.recent.bytes > cx.limits.recent_bytes;
            let Some(oldest) = cx.recent.oldest_mut() else { return };
            while oldest.spans.last().is_some_and(is_dead) {
                oldest.spans.pop();
            }
            let alive = !oldest.spans.is_empty();
            let stale = cx.journal.durable && oldest.made + CACHE_AGE < cx.now;
            if alive && !over_budget && !stale {
                return;
            }
            if let Some(block) = cx.recent.pop_oldest()
                && alive
                && !cx.journal.durable
            {
                cx.journal.enqueue(Frame { position: block.frame, records: block.records, commands: Vec::new() });
            }
        }
    }

    /// Closes the frame and has it synced. Returns the position to wait for, at which `mailbox` is nudged.
    pub(crate) fn sync(&mut self, mailbox: Option<&Arc<Mailbox>>) -> Position {
        self.complete();
        let position = self.cx.journal.request_sync();
        if let Some(mailbox) = mailbox.filter(|_| position > self.cx.journal.synced) {
            self.cx.awaiting_sync.push_back((position, mailbox.clone()));
        }
        position
    }

    /// Whether publishers should wait for the disk. If so, `mailbox` is nudged when they may go on.
    pub(crate) fn hold_back(&mut self, mailbox: &Arc<Mailbox>) -> bool {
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
                queue.touch(cx);
            }
        }
    }

    pub(crate) fn handle_synced(&mut self, end: Position) {
        let cx = &mut self.cx;
        cx.journal.synced = end;
        while let Some((_, mailbox)) = cx.awaiting_sync.pop_front_if(|waiting| waiting.0 <= end) {
            cx.wakers.extend(mailbox.nudge());
        }
        while let Some((_, key, seq)) = cx.unsynced_streams.pop_front_if(|waiting| waiting.0 <= end) {
            if let Some(queue) = self.queues.get_mut(key) {
                queue.lanes[0].synced_end = seq;
                queue.touch(cx);
            }
        }
    }
}
