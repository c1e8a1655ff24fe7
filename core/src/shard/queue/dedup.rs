//! Dropping a message whose id the queue has already taken within its dedup window.

use std::collections::VecDeque;
use std::mem;

use crate::types::hash::HashMap;

use super::Queue;
use crate::shard::context::Context;
use crate::shard::inspect::incidents::Cause;
use crate::shard::log::command::Command;
use crate::shard::log::entry::MAIN;
use crate::types::time::{NEVER, Timestamp};

/// The hashes of the message ids that a queue took lately.
#[derive(Default)]
pub(crate) struct Dedup {
    /// Split in two so that an entry is not padded to the alignment of `u128`.
    taken_at: HashMap<[u64; 2], Timestamp>,
    oldest_first: VecDeque<(Timestamp, [u64; 2])>,
    /// The ids that the next checkpoint stores.
    unsaved: Vec<(Timestamp, u128)>,
}

fn halves(id: u128) -> [u64; 2] {
    [(id >> 64) as u64, id as u64]
}

impl Dedup {
    /// An estimate, in bytes.
    pub(crate) fn memory(&self) -> usize {
        self.oldest_first.len() * 80
    }

    pub(crate) fn taken_at(&self, id: u128) -> Option<Timestamp> {
        self.taken_at.get(&halves(id)).copied()
    }

    pub(crate) fn remember(&mut self, id: u128, at: Timestamp) {
        self.remember_until_restart(id, at);
        self.unsaved.push((at, id));
    }

    pub(crate) fn remember_until_restart(&mut self, id: u128, at: Timestamp) {
        self.taken_at.insert(halves(id), at);
        self.oldest_first.push_back((at, halves(id)));
    }

    pub(crate) fn oldest(&self) -> Option<Timestamp> {
        self.oldest_first.front().map(|&(at, _)| at)
    }

    pub(crate) fn forget_oldest(&mut self) {
        if let Some((at, id)) = self.oldest_first.pop_front()
            && self.taken_at.get(&id) == Some(&at)
        {
            self.taken_at.remove(&id);
        }
    }

    pub(crate) fn forget_before(&mut self, time: Timestamp) {
        while self.oldest().is_some_and(|at| at < time) {
            self.forget_oldest();
        }
    }

    pub(crate) fn take_unsaved(&mut self) -> Vec<(Timestamp, u128)> {
        mem::take(&mut self.unsaved)
    }

    pub(crate) fn restore(ids: Vec<(Timestamp, u128)>) -> Self {
        let mut dedup = Self::default();
        for (at, id) in ids {
            dedup.remember_until_restart(id, at);
        }
        dedup
    }
}

#[inline]
pub(crate) fn forget_old_ids(queue: &mut Queue, cx: &mut Context) {
    let oldest = |queue: &Queue| queue.dedup.as_ref().and_then(|dedup| dedup.oldest()).unwrap_or(NEVER);
    if queue.dedup.is_some() {
        let was = oldest(queue);
        forget_some_ids(queue, cx);
        if cx.journal.replication.is_some() && oldest(queue) != was {
            cx.journal.record(queue.key.id, &Command::Forget { before: oldest(queue) });
        }
    }
}

fn forget_some_ids(queue: &mut Queue, cx: &mut Context) {
    let window = queue.config.dedup_window.unwrap_or(0);
    while let Some(dedup) = &mut queue.dedup {
        match dedup.oldest() {
            None => queue.dedup = None,
            // Waking a little late lets ids go in bunches.
            Some(at) if at.saturating_add(window) >= cx.clock.now() => {
                return queue.wake_at(at.saturating_add(window).saturating_add(100), cx);
            }
            Some(_) if cx.run_queue.spend_work() => dedup.forget_oldest(),
            Some(_) => return,
        }
        queue.mark_unsaved(cx);
    }
}

/// When the queue took a message with this id, if that is within its dedup window.
pub(crate) fn accepted_at(queue: &Queue, id: u128, cx: &Context) -> Option<Timestamp> {
    let since = cx.clock.now().saturating_sub(queue.config.dedup_window?);
    queue.dedup.as_ref()?.taken_at(id).filter(|&at| at >= since)
}

pub(crate) fn remember(queue: &mut Queue, id: u128, transient: bool, cx: &mut Context) {
    if cx.memory.pressure.has_no_room_for_ids {
        cx.memory.has_added_excess_ids = true;
        queue.report(MAIN, Cause::NoRoomForIds, 1, cx);
    }
    // A restart drops such a message, so its id must not keep out the copy that is sent again.
    if transient || !cx.journal.durable {
        queue.dedup.get_or_insert_default().remember_until_restart(id, cx.clock.now());
    } else {
        queue.log_and_apply(Command::Remember { id, at: cx.clock.now() }, cx);
    }
}
