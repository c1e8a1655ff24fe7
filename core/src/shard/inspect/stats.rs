//! What a shard tells about its queues and consumers.

use std::sync::Arc;

use crate::shard::consumer::ConsumerState;
use crate::shard::consumer::subscribe;
use crate::shard::log::entry::MAIN;
use crate::shard::queue::DeadLetterBuffer;
use crate::shard::reader::Reader;
use crate::shard::views::InspectView;
use crate::types::ids::{ClientId, ConsumerId, QueueKey};
use crate::types::queue_config::Overflow;
use crate::types::stats::{ConsumerStats, QueueStats};

impl InspectView<'_> {
    pub(crate) fn queue_stats(&self, key: QueueKey) -> Option<QueueStats> {
        let queue = self.shard.queues.get(key)?;
        let (mut ready, ready_bytes) = queue.ready();
        if queue.config.overflow == Overflow::DropHead {
            // What is over the limit may still be waiting for its entry to be read, but it is as good as gone.
            ready = ready.min(queue.config.max_length.unwrap_or(u64::MAX));
        }
        let buffers = queue
            .readers
            .iter()
            .filter_map(|reader| Some(&reader.group.as_ref()?.dead_letters))
            .chain([&queue.dead_letters]);
        let forwarding = |dead_letters: &DeadLetterBuffer| {
            dead_letters.forwarder.map_or(0, |slot| self.shard.cx.consumers.slots[slot].in_flight.len())
        };
        let leaving =
            buffers.map(|dead_letters| dead_letters.waiting.len() + forwarding(dead_letters)).sum::<usize>() as u64;
        let damaged_in =
            |reader: &Reader| reader.delivery_states.values().map(|delivery_state| delivery_state.damaged.len()).sum();
        let all_states = queue.readers.iter().flat_map(|reader| reader.delivery_states.values());
        let main = || queue.served_lanes().map(|(lane_id, _)| queue.delivery_state(MAIN, lane_id));
        let oldest_in = |lane_id| queue.lane(lane_id).arrival_at(queue.delivery_state(MAIN, lane_id).acks.ack_floor);
        Some(QueueStats {
            ready,
            ready_bytes,
            unacked: all_states
                .map(|delivery_state| delivery_state.out - delivery_state.damaged.len())
                .sum::<u64>()
                .saturating_sub(leaving),
            unacked_bytes: main()
                .map(|delivery_state| delivery_state.out_bytes.saturating_sub(delivery_state.damaged_bytes))
                .sum(),
            backing_off: main().map(|delivery_state| delivery_state.acks.deferred.len()).sum(),
            leaving,
            damaged: queue.readers.iter().map(damaged_in).max().unwrap_or(0),
            consumers: queue.subscribers.count()
                + queue.absent().iter().filter(|it| it.attendance.is_subscribed).count(),
            oldest: queue.lane_ids().filter_map(oldest_in).min().map(|time| self.shard.cx.clock.date_of(time)),
            fault: queue.fault.as_ref().map(|fault| fault.problem.clone()),
            counters: queue.counters,
        })
    }

    pub(crate) fn consumer_stats(&self, key: QueueKey) -> Vec<ConsumerStats> {
        let Some(queue) = self.shard.queues.get(key) else { return Vec::new() };
        let members = queue.readers.iter().flat_map(|reader| reader.members.iter(&self.shard.cx.consumers));
        members
            .map(|slot| (slot, &self.shard.cx.consumers.slots[slot]))
            .filter(|(_, consumer)| matches!(consumer.state, ConsumerState::Subscribed))
            .map(|(slot, consumer)| ConsumerStats {
                id: consumer.config.alias.unwrap_or(consumer.id),
                client: consumer.config.client,
                name: consumer.config.name.clone(),
                prefetch: consumer.config.prefetch,
                auto_ack: consumer.config.auto_ack,
                exclusive: consumer.config.exclusive,
                active: subscribe::is_active(queue, slot, &self.shard.cx),
                unacked: consumer.in_flight.len(),
                timeout: consumer.config.timeout_in(&queue.config),
            })
            .collect()
    }

    /// A client's running consumers, each with its queue's name.
    pub(crate) fn subscriptions_of(&self, client: ClientId) -> Vec<(ConsumerId, Arc<str>)> {
        let consumers =
            self.shard.cx.consumers.of_client(client).into_iter().map(|id| &self.shard.cx.consumers.slots[id.slot()]);
        consumers
            .filter(|consumer| matches!(consumer.state, ConsumerState::Subscribed))
            .filter_map(|consumer| Some((consumer.id, self.shard.queues.get(consumer.queue)?.config.name.clone())))
            .collect()
    }
}
