//! What a shard tells about its queues and consumers.

use std::sync::Arc;

use super::consumer::{ClientId, State};
use super::queue::Exit;
use super::reader::Reader;
use super::{MAIN, Overflow, QueueKey, Shard};
use crate::client::ConsumerId;
use crate::stats::{ConsumerStats, QueueStats};

impl Shard {
    pub(crate) fn queue_stats(&self, key: QueueKey) -> Option<QueueStats> {
        let queue = self.queues.get(key)?;
        let (mut ready, ready_bytes) = queue.ready();
        if queue.settings.overflow == Overflow::DropHead {
            // What is over the limit may still be waiting for its entry to be read, but it is as good as gone.
            ready = ready.min(queue.settings.max_length.unwrap_or(u64::MAX));
        }
        let exits = queue.readers.iter().filter_map(|reader| Some(&reader.managed.as_ref()?.exit)).chain([&queue.exit]);
        let forwarding = |exit: &Exit| exit.forwarder.map_or(0, |slot| self.cx.consumers.slots[slot].held.len());
        let leaving = exits.map(|exit| exit.line.len() + forwarding(exit)).sum::<usize>() as u64;
        let damaged_in = |reader: &Reader| reader.tracks.iter().map(|track| track.damaged.len()).sum();
        let all_tracks = queue.readers.iter().flat_map(|reader| &reader.tracks);
        let main = &queue.reader(MAIN).tracks[..queue.served_lanes().len()];
        let oldest_in = |level| queue.lane(level).arrival_at(queue.track(MAIN, level).progress.floor);
        Some(QueueStats {
            ready,
            ready_bytes,
            unacked: all_tracks.map(|track| track.out - track.damaged.len()).sum::<u64>().saturating_sub(leaving),
            unacked_bytes: main.iter().map(|track| track.out_bytes.saturating_sub(track.damaged_bytes)).sum(),
            backing_off: main.iter().map(|track| track.progress.deferred.len()).sum(),
            leaving,
            damaged: queue.readers.iter().map(damaged_in).max().unwrap_or(0),
            consumers: queue.subscribers,
            oldest: queue.levels().filter_map(oldest_in).min().map(|time| self.cx.clock.date_of(time)),
            fault: queue.fault.as_ref().map(|fault| fault.problem.clone()),
            counters: queue.counters,
        })
    }

    pub(crate) fn consumer_stats(&self, key: QueueKey) -> Vec<ConsumerStats> {
        let Some(queue) = self.queues.get(key) else { return Vec::new() };
        let members = queue.readers.iter().flat_map(|reader| &reader.members);
        members
            .map(|&slot| (slot, &self.cx.consumers.slots[slot]))
            .filter(|(_, consumer)| matches!(consumer.state, State::Subscribed))
            .map(|(slot, consumer)| ConsumerStats {
                id: consumer.demand.alias.unwrap_or(consumer.id),
                client: consumer.demand.client,
                name: consumer.demand.name.clone(),
                prefetch: consumer.demand.prefetch,
                auto_ack: consumer.demand.auto_ack,
                exclusive: consumer.demand.exclusive,
                active: queue.is_active(slot, &self.cx),
                unacked: consumer.held.len(),
                timeout: consumer.demand.timeout_in(&queue.settings),
            })
            .collect()
    }

    /// A client's running consumers, each with its queue's name.
    pub(crate) fn subscriptions_of(&self, client: ClientId) -> Vec<(ConsumerId, Arc<str>)> {
        let consumers = self.cx.consumers.of_client(client).into_iter().map(|id| &self.cx.consumers.slots[id.slot()]);
        consumers
            .filter(|consumer| matches!(consumer.state, State::Subscribed))
            .filter_map(|consumer| Some((consumer.id, self.queues.get(consumer.queue)?.settings.name.clone())))
            .collect()
    }
}
