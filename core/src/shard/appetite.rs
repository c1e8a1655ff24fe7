//! Whether a queue's consumers are waiting for work.

use super::{MAIN, QueueKey, Shard};
use crate::admin::Appetite;

impl Shard {
    pub(crate) fn appetite(&self, key: QueueKey) -> Appetite {
        let Some(queue) = self.queues.get(key) else { return Appetite::None };
        let active = queue.reader(MAIN).members.iter().filter(|&&slot| queue.is_active(slot, &self.cx));
        let consumers = active.map(|&slot| &self.cx.consumers.slots[slot]);
        let mut consumers = consumers.filter(|consumer| consumer.demand.priority >= 0).peekable();
        if consumers.peek().is_none() {
            return Appetite::None;
        }
        let is_idle = |prefetch: u32, held: usize| prefetch == 0 || held < prefetch as usize;
        let is_hungry = queue.ready().0 == 0 && consumers.any(|it| is_idle(it.demand.prefetch, it.held.len()));
        if is_hungry { Appetite::Hungry } else { Appetite::Busy }
    }
}
