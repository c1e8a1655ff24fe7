use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashSet;

use super::dedup::Dedup;
use super::lane::Lane;
use super::progress::Progress;
use super::reader::{Reader, Role};
use super::topic::Topic;
use super::track::Track;
use super::{Cause, Command, Context, Level, MAIN, QueueKey, QueueKind, ReaderId, Settings, Slot};
use crate::message::Reason;
use crate::stats::Counters;
use crate::time::{NEVER, Timestamp};

/// A queue, stream or parking place. Its behaviour is spread over the neighbouring files, one concern each.
pub(crate) struct Queue {
    pub key: QueueKey,
    pub settings: Arc<Settings>,
    /// By level, up to the highest that has been used.
    pub lanes: Vec<Lane>,
    /// By id.
    pub readers: Vec<Reader>,
    pub dedup: Option<Box<Dedup>>,
    pub topic: Option<Box<Topic>>,
    pub exit: Exit,
    /// The slots of all consumers that hold or may get a message.
    pub attached: HashSet<usize>,
    /// Those of them whose messages are still to be returned.
    pub abandoned: Vec<usize>,
    pub subscribers: usize,
    pub last_used: Timestamp,
    pub fault: Option<Box<Fault>>,
    pub counters: Counters,
    /// When it is to be served again, if nothing else happens.
    pub wake_at: Timestamp,
    /// Its share of the shard's count of entries in memory.
    pub resident: usize,
    pub is_changed: bool,
    pub is_touched: bool,
    pub awaits_write: bool,
    /// It may stay set for one step after its last trace has ended.
    pub is_traced: bool,
}

/// Messages on their way to the forwarder. They count as out, and are settled once they have arrived elsewhere.
#[derive(Default)]
pub(crate) struct Exit {
    pub line: VecDeque<(Slot, Reason)>,
    pub forwarder: Option<usize>,
    pub loading: bool,
    pub last_moved: Timestamp,
}

impl Exit {
    pub(super) fn is_moving(&self, now: Timestamp) -> bool {
        now < self.last_moved + 1000
    }
}

/// Reading the next message has failed for a reason that may pass, so the queue waits and tries again.
pub(crate) struct Fault {
    pub problem: String,
    pub retry_at: Timestamp,
}

impl Queue {
    pub(super) fn new(key: QueueKey, settings: Arc<Settings>) -> Self {
        Self {
            key,
            settings,
            lanes: vec![Lane::default()],
            readers: vec![Reader::new(Role::Main, [Progress::default()])],
            dedup: None,
            topic: None,
            exit: Exit::default(),
            attached: HashSet::default(),
            abandoned: Vec::new(),
            subscribers: 0,
            last_used: 0,
            fault: None,
            counters: Counters::default(),
            wake_at: NEVER,
            resident: 0,
            is_changed: false,
            is_touched: false,
            awaits_write: false,
            is_traced: false,
        }
    }

    #[inline]
    pub(super) fn is_stream(&self) -> bool {
        self.settings.kind == QueueKind::Stream
    }

    #[inline]
    pub(super) fn reader(&self, reader: ReaderId) -> &Reader {
        &self.readers[reader as usize]
    }

    #[inline]
    pub(super) fn reader_mut(&mut self, reader: ReaderId) -> &mut Reader {
        &mut self.readers[reader as usize]
    }

    #[inline]
    pub(super) fn track(&self, reader: ReaderId, level: Level) -> &Track {
        &self.reader(reader).tracks[usize::from(level)]
    }

    #[inline]
    pub(super) fn track_mut(&mut self, reader: ReaderId, level: Level) -> &mut Track {
        &mut self.reader_mut(reader).tracks[usize::from(level)]
    }

    #[inline]
    pub(super) fn lane(&self, level: Level) -> &Lane {
        &self.lanes[usize::from(level)]
    }

    /// Those that consumers are served from, the highest first.
    #[inline]
    pub(super) fn levels(&self) -> impl Iterator<Item = Level> + use<> {
        (0..self.served_lanes().len()).rev().map(|level| level as Level)
    }

    /// A topic's other lanes hold delayed and half messages.
    #[inline]
    pub(super) fn served_lanes(&self) -> &[Lane] {
        if self.topic.is_some() { &self.lanes[..1] } else { &self.lanes }
    }

    #[inline]
    pub(super) fn open_lane(&mut self, level: Level) {
        if usize::from(level) >= self.lanes.len() {
            self.lanes.resize_with(usize::from(level) + 1, Lane::default);
            self.readers[MAIN as usize].tracks.resize_with(self.lanes.len(), Track::default);
        }
    }

    pub(super) fn place_reader(&mut self, id: ReaderId, reader: Reader) {
        if id as usize >= self.readers.len() {
            self.readers.resize_with(id as usize + 1, Reader::default);
        }
        self.readers[id as usize] = reader;
    }

    /// The number of ready messages and the size of their bodies. Of a stream, all that it retains.
    #[inline]
    pub(super) fn ready(&self) -> (u64, u64) {
        let each =
            self.served_lanes().iter().zip(&self.reader(MAIN).tracks).map(|(lane, track)| track.ready(lane.end()));
        each.fold((0, 0), |sum, ready| (sum.0 + ready.0, sum.1 + ready.1))
    }

    /// The next checkpoint saves it.
    #[inline]
    pub(super) fn mark_changed(&mut self, cx: &mut Context) {
        if !self.is_changed {
            self.is_changed = true;
            cx.changed.push(self.key);
        }
    }

    /// It is served before the shard's lock is released.
    #[inline]
    pub(super) fn touch(&mut self, cx: &mut Context) {
        if !self.is_touched {
            self.is_touched = true;
            cx.touched.push(self.key);
        }
    }

    pub(super) fn wake_at(&mut self, at: Timestamp, cx: &mut Context) {
        if at < self.wake_at {
            cx.wakes.remove(&(self.wake_at, self.key));
            cx.wakes.insert((at, self.key));
            self.wake_at = at;
        }
    }

    /// Does all that is due, within the work left for this hold of the lock.
    pub(super) fn serve(&mut self, cx: &mut Context) {
        if self.return_abandoned(cx) {
            for reader in 0..self.readers.len() as ReaderId {
                self.dispatch(reader, cx);
            }
        }
        let oldest = self.track(MAIN, 0).progress.floor;
        self.expire_heads(cx);
        self.enforce_limits(cx);
        if self.track(MAIN, 0).progress.floor > oldest {
            for reader in 1..self.readers.len() as ReaderId {
                self.skip_what_retention_dropped(reader, cx);
            }
        }
        if self.topic.is_some() {
            self.serve_topic(cx);
        }
        self.feed_forwarder(MAIN, cx);
        self.forget_old_ids(cx);
        self.watch_for_disuse(cx);
        if cx.work_left == 0 {
            self.wake_at(cx.now, cx);
        }
        self.count_resident(cx);
    }

    pub(super) fn count_resident(&mut self, cx: &mut Context) {
        let resident = self.lanes.iter().map(Lane::tail_len).sum();
        cx.resident = cx.resident + resident - self.resident;
        self.resident = resident;
    }

    /// Settles an entry that is out, and passes its order key on.
    #[inline]
    pub(super) fn finish(&mut self, reader: ReaderId, slot: Slot, cx: &mut Context) {
        self.track_mut(reader, slot.level).take_back(slot);
        self.commit_for(reader, Command::settle(reader, slot), cx);
        if slot.key != 0 {
            self.pass_key_on(reader, slot, cx);
        }
    }

    pub(super) fn pass_key_on(&mut self, reader: ReaderId, settled: Slot, cx: &mut Context) {
        let Reader { keys, tracks, .. } = self.reader_mut(reader);
        let next = keys.release(settled, |level, seq| tracks[usize::from(level)].waiting.contains(seq));
        if let Some((level, seq)) = next {
            tracks[usize::from(level)].make_ready(seq);
            self.touch(cx);
        }
    }

    /// Dead-letters or drops an entry that is out.
    pub(super) fn discard(&mut self, reader: ReaderId, slot: Slot, reason: Reason, cx: &mut Context) {
        self.trace(slot, cx, |queue, _| queue.discarding(reader, reason));
        if self.topic.is_some() && self.divert(reader, slot, reason, cx) {
            return;
        }
        if reader == MAIN && self.settings.forwards() {
            self.exit.line.push_back((slot, reason));
        } else {
            self.counters.dropped += u64::from(reader == MAIN);
            let cause = match reason {
                // That a stream forgets is no news, unless a group is behind.
                _ if self.is_stream() && reader == MAIN => None,
                Reason::Rejected => None,
                Reason::Expired => Some(Cause::Expired),
                Reason::Overflowed => Some(Cause::Overflowed),
                Reason::DeliveryLimit => Some(Cause::DeliveryLimit),
            };
            if let Some(cause) = cause {
                self.report(reader, cause, 1, cx);
            }
            self.finish(reader, slot, cx);
        }
    }
}
