//! Looking at a queue's messages without touching them, and taking chosen ones out.

use std::ops::Range;

use foldhash::HashSet;

use super::topic::{DELAYED, Fate};
use super::{
    Command, Context, Item, Level, Load, MAIN, Need, Queue, QueueKey, QueueKind, ReaderId, Seq, Shard, Slot, Weight,
};
use crate::inspect::{Happening, Skip, State};
use crate::time::Timestamp;

/// Some unsettled entries of one lane, with what is in memory of them. The store fills in the rest.
pub(crate) struct Glance {
    pub load: Load,
    /// For each item, with its failed deliveries.
    pub states: Vec<(State, u32)>,
}

impl Shard {
    /// By level, or those of a topic's `delayed` messages alone. Empty if the queue is gone.
    pub(crate) fn lane_ends(&self, key: QueueKey, delayed: bool) -> Vec<Seq> {
        let Some(queue) = self.queues.get(key) else { return Vec::new() };
        if delayed {
            return queue.topic.as_ref().map_or(Vec::new(), |_| vec![0, queue.lane(DELAYED).end()]);
        }
        queue.served_lanes().iter().map(|lane| if queue.is_stream() { lane.synced_end } else { lane.end() }).collect()
    }

    /// The first unsettled entries in `seqs`, which must lie within the lane. `None` if there is none.
    pub(crate) fn glance(
        &mut self,
        key: QueueKey,
        level: Level,
        seqs: Range<Seq>,
        most: usize,
        need: Need,
    ) -> Option<Glance> {
        let (queue, cx) = (self.queues.get(key)?, &mut self.cx);
        let track = queue.reader(MAIN).tracks.get(usize::from(level))?;
        let progress = &track.progress;
        let first = progress.next_unsettled(seqs.start);
        let unsettled = std::iter::successors(Some(first), |seq| Some(progress.next_unsettled(seq.saturating_add(1))));
        let items: Vec<_> =
            unsettled.take_while(|&seq| seq < seqs.end).take(most).map(|seq| queue.item(level, seq, cx)).collect();
        let leaving = queue.leaving_in(level, first..items.last()?.seq + 1, cx);
        let state = |seq| match queue.settings.kind {
            QueueKind::Parking if track.is_ready(seq) => State::Delayed,
            QueueKind::Stream if level == DELAYED && track.is_ready(seq) => State::Delayed,
            _ if track.is_ready(seq) => State::Ready,
            _ if progress.deferred.contains(seq) => State::Retrying,
            _ if leaving.contains(&seq) => State::Leaving,
            _ => State::Unacked,
        };
        let states = items.iter().map(|&Item { seq, .. }| (state(seq), progress.attempts.get(seq))).collect();
        Some(Glance { load: Load::new(key, need, items, cx), states })
    }

    /// Gives a glance the bodies that are in the cache, once it knows where they are.
    pub(crate) fn add_cached(&mut self, load: &mut Load) {
        for item in load.items.iter_mut().filter(|item| item.message.is_none()) {
            item.message = item.entry.and_then(|entry| self.cx.recent.get(&entry));
        }
        load.read_below = self.cx.readable_below();
    }

    /// The oldest entries of the queues in these slots, where only the index knows when they arrived. `None` past the
    /// last slot.
    pub(crate) fn unknown_heads(&self, slots: Range<usize>) -> Option<Vec<(QueueKey, Level, Seq)>> {
        let heads = self.queues.in_slots(slots)?.flat_map(|queue| {
            let floors = queue.levels().map(|level| (queue.key, level, queue.track(MAIN, level).progress.floor));
            floors.filter(|&(_, level, floor)| {
                floor < queue.lane(level).tail_start() && queue.lane(level).head.is_none_or(|(seq, _)| seq != floor)
            })
        });
        Some(heads.collect())
    }

    pub(crate) fn set_head(&mut self, key: QueueKey, level: Level, head: (Seq, Timestamp)) {
        if let Some(queue) = self.queues.get_mut(key) {
            queue.lanes[usize::from(level)].head = Some(head);
        }
    }

    /// In a stream, only a delayed message can go.
    pub(crate) fn delete(&mut self, key: QueueKey, slot: Slot) -> Result<(), Skip> {
        if !self.queues.get(key).is_some_and(Queue::is_stream) {
            return self.set_aside(key, slot).map(|()| self.remove_set_aside(key, slot));
        }
        let is_parked = self.fate(key, DELAYED, slot.seq) == Fate::Parked;
        is_parked.then(|| _ = self.withdraw(key, DELAYED, slot.seq)).ok_or(Skip::Gone)
    }

    /// Keeps a waiting message from consumers, until [`Self::remove_set_aside`] or [`Self::restore_set_aside`].
    pub(crate) fn set_aside(&mut self, key: QueueKey, slot: Slot) -> Result<(), Skip> {
        let (queue, cx) = (self.queues.get_mut(key).ok_or(Skip::Gone)?, &mut self.cx);
        if queue.track(MAIN, slot.level).progress.is_settled(slot.seq) {
            return Err(Skip::Gone);
        }
        queue.restore_damaged(slot);
        if queue.track(MAIN, slot.level).progress.deferred.contains(slot.seq) {
            queue.commit(Command::Resume { reader: MAIN, slot }, cx);
            queue.track_mut(MAIN, slot.level).make_ready(slot.seq);
        }
        let track = queue.track_mut(MAIN, slot.level);
        if !track.is_ready(slot.seq) {
            return Err(Skip::Unacked);
        }
        track.take(slot);
        Ok(())
    }

    pub(crate) fn remove_set_aside(&mut self, key: QueueKey, slot: Slot) {
        let Some(queue) = self.queues.get_mut(key) else { return };
        let track = queue.track_mut(MAIN, slot.level);
        // A purge does not spare what is set aside.
        if track.progress.is_settled(slot.seq) {
            return track.take_back(slot);
        }
        queue.trace(slot, &mut self.cx, |_, _| Happening::Removed);
        queue.finish(MAIN, slot, &mut self.cx);
        queue.touch(&mut self.cx);
    }

    pub(crate) fn restore_set_aside(&mut self, key: QueueKey, slot: Slot) {
        let Some(queue) = self.queues.get_mut(key) else { return };
        let track = queue.track_mut(MAIN, slot.level);
        track.take_back(slot);
        track.make_ready(slot.seq);
        queue.touch(&mut self.cx);
    }
}

impl Queue {
    /// Moves a stream's reader past the entries from `first` on that the stream itself no longer has.
    pub(super) fn pass_hole(&mut self, reader: ReaderId, first: Seq, cx: &mut Context) {
        let kept = &self.track(MAIN, 0).progress;
        if first < kept.floor || self.reader(reader).tracks.is_empty() {
            return;
        }
        for first in (first..kept.next_unsettled(first)).take(cx.limits.work) {
            let track = self.track_mut(reader, 0);
            if track.is_ready(first) {
                track.returned.remove(first);
                let weight = Weight::default();
                self.commit_for(reader, Command::Settle { reader, level: 0, first, count: 1, weight }, cx);
            }
        }
    }

    /// The entries on their way to the forwarder, or with it.
    fn leaving_in(&self, level: Level, seqs: Range<Seq>, cx: &Context) -> HashSet<Seq> {
        let forwarded = self.exit.forwarder.into_iter().flat_map(|slot| cx.consumers.slots[slot].held.iter());
        let slots = forwarded.map(|(_, held)| held.slot).chain(self.exit.line.iter().map(|&(slot, _)| slot));
        slots.filter(|slot| slot.level == level && seqs.contains(&slot.seq)).map(|slot| slot.seq).collect()
    }
}
