//! Whether a queue's consumers are waiting for work.

use crate::shard::consumer::subscribe;
use crate::shard::log::entry::MAIN;
use crate::shard::views::InspectView;
use crate::types::ids::QueueKey;
use crate::types::stats::ConsumerDemand;

impl InspectView<'_> {
    pub(crate) fn consumer_demand(&self, key: QueueKey) -> ConsumerDemand {
        let Some(queue) = self.shard.queues.get(key) else { return ConsumerDemand::None };
        let active = queue.readers[MAIN]
            .members
            .iter(&self.shard.cx.consumers)
            .filter(|&slot| subscribe::is_active(queue, slot, &self.shard.cx));
        let consumers = active.map(|slot| &self.shard.cx.consumers.slots[slot]);
        let mut consumers = consumers.filter(|consumer| consumer.config.priority >= 0).peekable();
        if consumers.peek().is_none() {
            return ConsumerDemand::None;
        }
        let is_idle = |prefetch: u32, in_flight: usize| prefetch == 0 || in_flight < prefetch as usize;
        let wants_more = queue.ready().0 == 0 && consumers.any(|it| is_idle(it.config.prefetch, it.in_flight.len()));
        if wants_more && !queue.is_paused(MAIN) { ConsumerDemand::Idle } else { ConsumerDemand::Saturated }
    }
}
