//! Messages and queues leaving because of time or limits.

use super::dispatch::Found;
use super::loading::Need;
use super::timers::Timer;
use super::{Command, Context, DELAYED, Entry, Level, MAIN, Overflow, Queue, Seq, Slot};
use crate::message::Reason;
use crate::time::{NEVER, Timestamp};

/// How many messages may wait for the forwarder before more stop leaving the head of the queue.
const EXIT_LINE: usize = 1 << 16;

impl Queue {
    /// The oldest ready entry of a lane.
    pub(super) fn head(&mut self, level: Level, cx: &mut Context) -> Found<(Slot, Entry)> {
        loop {
            let Some(seq) = self.head_seq(level) else { return Found::None };
            if self.exit.line.len() >= EXIT_LINE || !cx.spend_work() {
                return Found::Later;
            }
            let Some(entry) = self.entry(level, seq, cx) else {
                self.load_upcoming(MAIN, level, seq, Need::Entries, cx);
                return Found::Later;
            };
            let slot = entry.slot(level, seq);
            if !self.pass_deferred(MAIN, slot) {
                return Found::Some((slot, entry));
            }
        }
    }

    fn head_seq(&mut self, level: Level) -> Option<Seq> {
        let waiting = self.track(MAIN, level).waiting.min();
        self.next_seq(MAIN, level).into_iter().chain(waiting).min()
    }

    pub(super) fn discard_ready(&mut self, slot: Slot, reason: Reason, cx: &mut Context) {
        self.track_mut(MAIN, slot.level).take(slot);
        self.discard(MAIN, slot, reason, cx);
    }

    pub(super) fn expire_heads(&mut self, cx: &mut Context) {
        for level in self.levels() {
            self.expire_lane(level, cx.now, cx);
        }
    }

    /// Whether a lane's messages go elsewhere when they are due, and so must leave in the order of their deadlines.
    fn leaves_in_order(&self, level: Level) -> bool {
        self.settings.forwards() || (self.is_stream() && level == DELAYED)
    }

    /// Lets the messages that are due no later than a timer's leave first. Returns false if the timer must wait for them.
    pub(super) fn expire_heads_before(&mut self, timer: &Timer, cx: &mut Context) -> bool {
        let level = timer.slot.level;
        if timer.attempt != 0 || !self.leaves_in_order(level) || !self.needs(timer) {
            return true;
        }
        self.touch(cx);
        let is_done = self.expire_lane(level, cx.clock.due_at(timer.due) + 1, cx);
        let is_stuck = self.exit.line.len() >= EXIT_LINE && !self.exit.is_moving(cx.now);
        is_done || is_stuck || self.fault.is_some()
    }

    /// Discards a lane's heads whose deadlines are before `limit`. Returns false if some may be left.
    pub(super) fn expire_lane(&mut self, level: Level, limit: Timestamp, cx: &mut Context) -> bool {
        let max_age = self.settings.max_age.filter(|_| level == 0);
        while max_age.is_some() || self.lane(level).has_deadlines_from(self.track(MAIN, level).progress.floor) {
            if let Some((seq, time)) = self.lane(level).spared
                && let deadline = time.saturating_add(max_age.unwrap_or(0))
                && deadline >= limit
                && self.head_seq(level) == Some(seq)
            {
                self.wake_at(deadline.saturating_add(1), cx);
                break;
            }
            let (slot, entry) = match self.head(level, cx) {
                Found::Some(head) => head,
                Found::None => break,
                Found::Later => return false,
            };
            let time = if max_age.is_some() { entry.arrival } else { entry.deadline() };
            // With no time to live, a message had its one chance on arrival.
            if entry.deadline() == entry.arrival {
                self.discard_ready(slot, Reason::Expired, cx);
            } else if time.saturating_add(max_age.unwrap_or(0)) >= limit {
                self.lanes[usize::from(level)].spared = Some((slot.seq, time));
            } else if self.leaves_in_order(level) && cx.timers.first_unfired(&cx.clock) < time {
                // That timer may be for a message behind this one.
                self.wake_at(cx.now + 1, cx);
                break;
            } else {
                self.discard_ready(slot, Reason::Expired, cx);
            }
        }
        true
    }

    /// Drops from the head, which in a priority queue is the highest priority, as in RabbitMQ.
    pub(super) fn enforce_limits(&mut self, cx: &mut Context) {
        if !self.settings.has_limit() || self.settings.overflow != Overflow::DropHead {
            return;
        }
        for level in self.levels() {
            loop {
                let (messages, bytes) = self.ready();
                if !self.settings.exceeded_by(messages, bytes) {
                    return;
                }
                match self.head(level, cx) {
                    Found::Some((slot, _)) => self.discard_ready(slot, Reason::Overflowed, cx),
                    Found::None => break,
                    Found::Later => return,
                }
            }
        }
    }

    pub(super) fn needs(&self, timer: &Timer) -> bool {
        let track = self.readers.get(timer.reader as usize).and_then(|r| r.tracks.get(usize::from(timer.slot.level)));
        let seq = timer.slot.seq;
        track.map(|track| &track.progress).is_some_and(|progress| match timer.attempt {
            0 => !progress.is_settled(seq),
            attempt => progress.deferred.contains(seq) && progress.timer_mark(seq) == attempt,
        })
    }

    /// Whether timers should wait for the forwarder to catch up. They do not wait for one that is stuck.
    pub(super) fn exit_is_crowded(&self, now: Timestamp) -> bool {
        self.exit.line.len() >= 4 * EXIT_LINE && self.exit.is_moving(now)
    }

    pub(super) fn handle_timer(&mut self, timer: &Timer, cx: &mut Context) {
        if !self.needs(timer) {
            return;
        }
        let Timer { reader, slot, .. } = *timer;
        if self.topic.is_some() && timer.attempt != 0 {
            return self.reveal(reader, slot, cx);
        }
        if self.track(reader, slot.level).progress.deferred.contains(slot.seq) {
            self.commit_for(reader, Command::Resume { reader, slot }, cx);
            self.track_mut(reader, slot.level).make_ready(slot.seq);
        }
        // One that is out expires if it is requeued.
        if timer.attempt == 0 && self.track(MAIN, slot.level).is_ready(slot.seq) {
            self.discard_ready(slot, Reason::Expired, cx);
        }
        self.touch(cx);
    }

    #[inline]
    pub(super) fn forget_old_ids(&mut self, cx: &mut Context) {
        let oldest = |queue: &Self| queue.dedup.as_ref().and_then(|dedup| dedup.oldest()).unwrap_or(NEVER);
        if self.dedup.is_some() {
            let was = oldest(self);
            self.forget_some_ids(cx);
            if cx.journal.replication.is_some() && oldest(self) != was {
                cx.journal.record(self.key.id, &Command::Forget { before: oldest(self) });
            }
        }
    }

    fn forget_some_ids(&mut self, cx: &mut Context) {
        let window = self.settings.dedup_window.unwrap_or(0);
        while let Some(dedup) = &mut self.dedup {
            match dedup.oldest() {
                None => self.dedup = None,
                // Waking a little late lets ids go in bunches.
                Some(at) if at.saturating_add(window) >= cx.now => {
                    return self.wake_at(at.saturating_add(window).saturating_add(100), cx);
                }
                Some(_) if cx.spend_work() => dedup.forget_oldest(),
                Some(_) => return,
            }
            self.mark_changed(cx);
        }
    }

    pub(super) fn is_disused(&self, now: Timestamp) -> bool {
        self.subscribers == 0
            && self.settings.expires.is_some_and(|expires| self.last_used.saturating_add(expires) < now)
    }

    pub(super) fn watch_for_disuse(&mut self, cx: &mut Context) {
        if let (0, Some(expires)) = (self.subscribers, self.settings.expires) {
            self.wake_at(self.last_used.saturating_add(expires).saturating_add(1), cx);
        }
    }
}
