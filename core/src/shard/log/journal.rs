//! The end of a shard's log, in memory. Each hold of the shard's lock makes at most one frame, so all that it
//! changed survives a crash together or not at all.

use std::mem;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::command::Command;
use super::entry::Position;
use super::replication::Replication;
use crate::types::codec;
use crate::types::ids::QueueId;

/// Unwritten bytes that make the writer stop waiting for more.
const WORTH_WRITING: usize = 512 << 10;

#[derive(Serialize, Deserialize)]
pub(crate) struct Frame {
    pub position: Position,
    pub records: Bytes,
    #[serde(with = "serde_bytes")]
    pub commands: Vec<u8>,
}

impl Frame {
    pub(crate) fn len(&self) -> usize {
        FRAME_HEADER_LEN + self.records.len() + self.commands.len()
    }

    pub(crate) fn end(&self) -> Position {
        self.position.plus(self.len())
    }
}

/// What the writer is doing, so that it is woken no more often than needed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WriterState {
    Asleep,
    /// Comes back by itself in a moment.
    Lingering,
    Busy,
}

pub(crate) struct Journal {
    /// A scratch log holds no commands, and only the records that were pushed out of the cache alive.
    pub durable: bool,
    /// A replica ships its frames, and writes records as a scratch log does. For it, synced means committed.
    pub replication: Option<Box<Replication>>,
    segment_size: u32,
    /// Where the open frame starts.
    pub head: Position,
    /// The end of the last frame.
    pub end: Position,
    pub written: Position,
    pub synced: Position,
    pub unwritten_bytes: usize,
    /// Bytes in all frames since the start.
    pub total_bytes: u64,
    pub writer: WriterState,
    records: Bytes,
    commands: Vec<u8>,
    /// Kept back, so that a run of acks becomes one command.
    last_settle: Option<(QueueId, Command)>,
    forced: bool,
    pending: Vec<Frame>,
    sync_wanted: Position,
}

impl Journal {
    /// Continues in a new segment after `end`.
    pub(crate) fn new(durable: bool, segment_size: u32, end: Position) -> Self {
        Self {
            durable,
            replication: None,
            segment_size,
            head: Position::new(end.segment() + 1, SEGMENT_HEADER_LEN),
            end,
            written: end,
            synced: end,
            unwritten_bytes: 0,
            total_bytes: 0,
            writer: WriterState::Busy,
            records: Bytes::new(),
            commands: Vec::new(),
            last_settle: None,
            forced: false,
            pending: Vec::new(),
            sync_wanted: end,
        }
    }

    /// Recovery found the log to go on until `end`.
    pub(crate) fn continue_after(&mut self, end: Position) {
        *self = Self::new(self.durable, self.segment_size, end);
    }

    /// Puts records into the open frame, and returns where they start.
    pub(crate) fn set_records(&mut self, records: Bytes) -> Position {
        self.records = records;
        self.head.plus(FRAME_HEADER_LEN)
    }

    #[inline(always)]
    pub(crate) fn record(&mut self, queue: QueueId, command: &Command) {
        if self.durable {
            self.record_durably(queue, command);
        }
    }

    fn record_durably(&mut self, queue: QueueId, command: &Command) {
        if let Command::Settle { reader, lane_id, first, count, bytes_held } = *command {
            if let Some((last_queue, Command::Settle { reader: r, lane_id: l, first: f, count: c, bytes_held: w })) =
                &mut self.last_settle
                && (*last_queue, *r, *l, *f + *c) == (queue, reader, lane_id, first)
            {
                *c += count;
                *w += bytes_held;
                return;
            }
            self.encode_last_settle();
            self.last_settle = Some((queue, command.clone()));
        } else {
            self.encode_last_settle();
            codec::encode_into(&(queue, command), &mut self.commands);
        }
    }

    fn encode_last_settle(&mut self) {
        if let Some(settle) = self.last_settle.take() {
            codec::encode_into(&settle, &mut self.commands);
        }
    }

    /// Makes a frame even if it is empty. Its header still says how far the log was synced.
    pub(crate) fn force_frame(&mut self) {
        self.forced = true;
    }

    /// Leaves the current segment, so that it can be reclaimed. The open frame must be empty.
    pub(crate) fn start_segment(&mut self) {
        self.head = Position::new(self.end.segment() + 1, SEGMENT_HEADER_LEN);
    }

    pub(crate) fn close_frame(&mut self) {
        self.encode_last_settle();
        if !mem::take(&mut self.forced) && self.records.is_empty() && self.commands.is_empty() {
            return;
        }
        let frame = Frame {
            position: self.head,
            records: mem::take(&mut self.records),
            commands: mem::take(&mut self.commands),
        };
        self.advance(frame.end(), frame.len());
        if let Some(replication) = &mut self.replication {
            replication.push(frame);
        } else if self.durable {
            self.enqueue(frame);
        }
    }

    fn advance(&mut self, end: Position, bytes: usize) {
        self.total_bytes += bytes as u64;
        self.head = end;
        self.end = end;
        if self.head.offset() >= self.segment_size {
            self.start_segment();
        }
    }

    /// A follower has replayed a committed frame.
    pub(crate) fn pass(&mut self, end: Position, bytes: usize) {
        self.advance(end, bytes);
        self.synced = end;
    }

    /// A follower only applies what its leader has decided.
    #[inline]
    pub(crate) fn is_serving(&self) -> bool {
        self.replication.as_ref().is_none_or(|replication| replication.is_serving())
    }

    /// Whether each frame is written as it is closed.
    pub(crate) fn writes_all(&self) -> bool {
        self.durable && self.replication.is_none()
    }

    /// Whether a checkpoint at this position may be saved.
    pub(crate) fn is_safe(&self, position: Position) -> bool {
        self.synced >= position && self.replication.as_ref().is_none_or(|replication| !replication.wants_flush)
    }

    pub(crate) fn enqueue(&mut self, frame: Frame) {
        self.unwritten_bytes += frame.len();
        self.pending.push(frame);
    }

    /// Asks for all closed frames to be synced, and returns the position to wait for.
    pub(crate) fn request_fsync(&mut self) -> Position {
        self.sync_wanted = self.end;
        self.end
    }

    pub(crate) fn wants_sync(&self) -> bool {
        self.replication.as_ref().map_or(self.sync_wanted > self.synced, |replication| replication.wants_flush)
    }

    /// Whether the writer must be woken. If so, it counts as woken.
    pub(crate) fn take_writer_wakeup(&mut self) -> bool {
        let call = match self.writer {
            WriterState::Asleep => !self.pending.is_empty() || self.wants_sync(),
            WriterState::Lingering => self.wants_sync() || self.unwritten_bytes >= WORTH_WRITING,
            WriterState::Busy => false,
        };
        if call {
            self.writer = WriterState::Busy;
        }
        call
    }

    pub(crate) fn take_pending(&mut self) -> Vec<Frame> {
        mem::take(&mut self.pending)
    }
}

pub(crate) const SEGMENT_HEADER_LEN: u32 = 32;
pub(crate) const FRAME_HEADER_LEN: usize = 24;
