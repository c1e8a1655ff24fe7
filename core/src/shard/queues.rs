//! Creating, configuring and dropping a shard's queues.

use std::sync::Arc;

use crate::types::hash::HashMap;
use slab::Slab;

use super::Shard;
use super::log::command::Command;
use super::queue::Queue;
use crate::shard::consumer::subscribe;
use crate::shard::flow;
use crate::shard::queue::remove;
use crate::types::ids::{QueueId, QueueKey};
use crate::types::queue_config::QueueConfig;

/// Owns the rows that hold the broker's topology. No queue has this id.
pub(crate) const CATALOG: QueueId = 0;

/// Ids from here on own rows that belong to no queue.
pub(crate) const RESERVED: QueueId = QueueId::MAX - 16;

/// Owns the rows of `intent/senders.rs`.
pub(crate) const SENDERS: QueueId = RESERVED + 12;
pub(crate) const INTENTS: QueueId = RESERVED + 13;
/// Owns a row for each queue that a node's clients consume from.
pub(crate) const ATTENDANCE: QueueId = RESERVED + 14;

#[derive(Default)]
pub(super) struct Queues {
    slots: Slab<Queue>,
    keys: HashMap<QueueId, QueueKey>,
    /// Shared by all that recovery has found and the topology has not yet configured.
    unconfigured: Arc<QueueConfig>,
}

impl Queues {
    #[inline]
    fn slot_of(&self, key: QueueKey) -> Option<usize> {
        let key = if key.slot == QueueKey::UNKNOWN_SLOT { *self.keys.get(&key.id)? } else { key };
        Some(key.slot as usize)
    }

    #[inline]
    pub(super) fn get(&self, key: QueueKey) -> Option<&Queue> {
        self.slots.get(self.slot_of(key)?).filter(|queue| queue.key.id == key.id)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, key: QueueKey) -> Option<&mut Queue> {
        self.slots.get_mut(self.slot_of(key)?).filter(|queue| queue.key.id == key.id)
    }

    pub(super) fn by_id(&self, id: QueueId) -> Option<&Queue> {
        self.get(*self.keys.get(&id)?)
    }

    pub(super) fn by_id_mut(&mut self, id: QueueId) -> Option<&mut Queue> {
        self.get_mut(*self.keys.get(&id)?)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Queue> {
        self.slots.iter_mut().map(|(_, queue)| queue)
    }

    /// `None` past the last slot.
    pub(super) fn in_slots(&self, slots: std::ops::Range<usize>) -> Option<impl Iterator<Item = &Queue>> {
        (slots.start < self.slots.capacity()).then(|| slots.filter_map(|slot| self.slots.get(slot)))
    }

    pub(super) fn insert(&mut self, id: QueueId) -> &mut Queue {
        let place = self.slots.vacant_entry();
        let key = QueueKey { id, slot: place.key() as u32 };
        self.keys.insert(id, key);
        place.insert(Queue::new(key, self.unconfigured.clone()))
    }

    fn remove(&mut self, id: QueueId) -> Option<Queue> {
        self.keys.remove(&id).map(|key| self.slots.remove(key.slot as usize))
    }
}

impl Shard {
    /// Applies a command, live or from the log.
    pub(crate) fn apply(&mut self, id: QueueId, command: Command) {
        let cx = &mut self.cx;
        match command {
            Command::Create => {
                self.highest_queue = self.highest_queue.max(id);
                self.queues.insert(id).mark_unsaved(cx);
            }
            Command::Drop => {
                let Some(mut queue) = self.queues.remove(id) else { return };
                subscribe::cancel_all_consumers(&mut queue, cx);
                cx.run_queue.cancel_wake(queue.key, queue.wake_at);
                cx.unsaved.recount_entries(queue.resident, 0);
                for reader in queue.readers.iter() {
                    cx.memory.recount(reader.counted_bytes, 0);
                }
                cx.tracer.forget(id);
                cx.unsaved.add_dropped(id);
            }
            Command::Row { key, value } if id == CATALOG || id >= RESERVED => cx.rows.set(id, key, value),
            Command::Clock(anchor) if cx.journal.replication.is_some() => {
                cx.clock.follow(anchor);
                self.reset_ticks();
            }
            Command::Clock(anchor) => cx.clock.resume(anchor),
            command => {
                if let Command::Append { entry, .. } = &command {
                    cx.clock.advance_to(entry.arrival);
                }
                if let Some(queue) = self.queues.by_id_mut(id) {
                    queue.apply(command, &mut self.cx);
                }
            }
        }
    }

    pub(crate) fn log_and_apply(&mut self, id: QueueId, command: Command) {
        self.cx.journal.record(id, &command);
        self.apply(id, command);
    }

    /// Creates the queue if the shard lacks it, and gives it this configuration.
    pub(crate) fn configure(&mut self, id: QueueId, config: Arc<QueueConfig>) -> QueueKey {
        if !self.queues.keys.contains_key(&id) {
            self.log_and_apply(id, Command::Create);
        }
        let key = self.queues.keys[&id];
        let queue = &mut self.queues.slots[key.slot as usize];
        if queue.config.expires != config.expires {
            queue.subscribers.mark_used(self.cx.clock.now());
        }
        queue.is_traced = queue.is_traced || self.cx.tracer.offer(&config);
        if queue.config.consumer_timeout != config.consumer_timeout {
            for &slot in &queue.subscribers.attached {
                self.cx.consumers.check_timeout_at(slot, self.cx.clock.now());
            }
        }
        queue.config = config;
        flow::configure(queue, &mut self.cx);
        queue.mark_dirty(&mut self.cx);
        key
    }

    pub(crate) fn config_of(&self, key: QueueKey) -> Option<Arc<QueueConfig>> {
        Some(self.queues.get(key)?.config.clone())
    }

    pub(crate) fn has_queue(&self, id: QueueId) -> bool {
        self.queues.by_id(id).is_some()
    }

    pub(crate) fn queue_keys(&self) -> Vec<QueueKey> {
        self.queues.slots.iter().map(|(_, queue)| queue.key).collect()
    }

    /// Drops the queues whose deletion a crash interrupted.
    pub(crate) fn drop_unconfigured(&mut self) {
        let orphans =
            self.queues.slots.iter().filter(|(_, queue)| Arc::ptr_eq(&queue.config, &self.queues.unconfigured));
        for id in orphans.map(|(_, queue)| queue.key.id).collect::<Vec<_>>() {
            self.log_and_apply(id, Command::Drop);
        }
    }

    /// Returns how many messages went.
    pub(crate) fn purge(&mut self, key: QueueKey) -> u64 {
        self.queues.get_mut(key).map_or(0, |queue| remove::purge(queue, &mut self.cx))
    }

    /// Puts off the queue's expiry.
    pub(crate) fn mark_used(&mut self, key: QueueKey) {
        if let Some(queue) = self.queues.get_mut(key) {
            queue.subscribers.mark_used(self.cx.clock.now());
        }
    }

    /// Whether a queue that was reported as unused is still to be deleted.
    pub(crate) fn is_still_unused(&self, reported: &QueueConfig) -> bool {
        self.queues.by_id(reported.queue_id).is_some_and(|queue| {
            let lost_its_consumers = reported.auto_delete && queue.subscribers.unused_since().is_some();
            lost_its_consumers || queue.is_expired(self.cx.clock.now())
        })
    }
}
