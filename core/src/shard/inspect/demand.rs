//! Whether a queue's consumers are waiting for work.

use crate::shard::Shard;
use crate::shard::log::entry::MAIN;
use crate::types::ids::QueueKey;
use crate::types::stats::ConsumerDemand;

impl Shard {
    pub(crate) fn consumer_demand(&self, key: QueueKey) -> ConsumerDemand {
        let Some(queue) = self.queues.get(key) else { return ConsumerDemand::None };
        let active = queue.reader(MAIN).members.iter().filter(|&&slot| queue.is_active(slot, &self.cx));
        let consumers = active.map(|&slot| &self.cx.consumers.slots[slot]);
        let mut consumers = consumers.filter(|consumer| consumer.config.priority >= 0).peekable();
        if consumers.peek().is_none() {
            return ConsumerDemand::None;
        }
        let is_idle = |prefetch: u32, in_flight: usize| prefetch == 0 || in_flight < prefetch as usize;
        let is_hungry = queue.ready().0 == 0 && consumers.any(|it| is_idle(it.config.prefetch, it.in_flight.len()));
        if is_hungry { ConsumerDemand::Idle } else { ConsumerDemand::Saturated }
    }
}
