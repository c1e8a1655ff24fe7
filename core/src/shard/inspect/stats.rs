//! What a shard tells about its queues and consumers.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::shard::consumer::subscribe;
use crate::shard::consumer::{Consumer, ConsumerState, InFlight};
use crate::shard::flow::limits;
use crate::shard::log::entry::MAIN;
use crate::shard::queue::DeadLetterBuffer;
use crate::shard::reader::Reader;
use crate::shard::views::InspectView;
use crate::types::hash::{HashMap, HashSet};
use crate::types::ids::{ClientId, ConsumerId, LaneId, QueueKey, Seq};
use crate::types::queue_config::Overflow;
use crate::types::stats::{ConsumerStats, Holder, QueueStats};
use crate::types::time::Timestamp;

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
            backing_off_bytes: main().map(|delivery_state| delivery_state.acks.deferred_bytes.bytes).sum(),
            in_stream: if queue.is_stream() { ready } else { 0 },
            worst_lag: if queue.is_stream() { self.worst_lag(queue) } else { 0 },
            arrivals: queue.lanes.values().map(|lane| lane.end()).sum(),
            leaving,
            damaged: queue.readers.iter().map(damaged_in).max().unwrap_or(0),
            consumers: queue.subscribers.count()
                + queue.absent().iter().filter(|it| it.attendance.is_subscribed).count(),
            oldest: queue.lane_ids().filter_map(oldest_in).min().map(|time| self.shard.cx.clock.date_of(time)),
            fault: queue.fault.as_ref().map(|fault| fault.problem.clone()),
            flow: limits::stats(queue),
            counters: limits::counters(queue, self.shard.cx.clock.now()),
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

    /// The consumers and fetchers that hold messages of the queue. A client's fetches count as one holder.
    pub(crate) fn holders(&self, key: QueueKey) -> Vec<Holder> {
        let mut holders = BTreeMap::<_, Holder>::new();
        for consumer in self.holding(key) {
            let Some((_, oldest)) = consumer.in_flight.iter().next() else { continue };
            let found = self.holder(consumer, consumer.in_flight.len(), oldest.since);
            holders
                .entry((found.client, found.consumer.clone()))
                .and_modify(|known| {
                    known.messages += found.messages;
                    known.since = known.since.min(found.since);
                })
                .or_insert(found);
        }
        holders.into_values().collect()
    }

    /// Who holds each of these messages of a queue.
    pub(crate) fn holders_of(&self, key: QueueKey, wanted: &HashSet<(LaneId, Seq)>) -> HashMap<(LaneId, Seq), Holder> {
        let held = self.holding(key).flat_map(|consumer| {
            consumer.in_flight.iter().filter_map(move |(_, &InFlight { message_ref, since, .. })| {
                let place = (message_ref.lane_id, message_ref.seq);
                wanted.contains(&place).then(|| (place, self.holder(consumer, 1, since)))
            })
        });
        held.take(wanted.len()).collect()
    }

    fn holding(&self, key: QueueKey) -> impl Iterator<Item = &Consumer> {
        let attached = self.shard.queues.get(key).into_iter().flat_map(|queue| queue.subscribers.attached.iter());
        let consumers = attached.map(|&slot| &self.shard.cx.consumers.slots[slot]);
        consumers.filter(|consumer| !matches!(consumer.state, ConsumerState::Forwarding))
    }

    fn holder(&self, consumer: &Consumer, messages: usize, since: Timestamp) -> Holder {
        let since = self.shard.cx.clock.date_of(since);
        Holder { client: consumer.config.client, consumer: consumer.config.name.clone(), messages, since }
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
