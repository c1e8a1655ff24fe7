//! Ending the consumers that have held a message for too long.
//!
//! A consumer that holds messages has one check pending, at the earliest time at which it could be late. So the cost
//! does not depend on how many consumers are idle, nor on how many messages are delivered.

use std::collections::BTreeSet;

use super::{Cancel, ConsumerState, Consumers};
use crate::shard::Shard;
use crate::types::delivery::Event;
use crate::types::time::{NEVER, Timestamp};

/// The pending checks, each with its consumer's slot.
#[derive(Default)]
pub(crate) struct Timeouts(BTreeSet<(Timestamp, usize)>);

impl Timeouts {
    pub(crate) fn next_check(&self) -> Timestamp {
        self.0.first().map_or(NEVER, |&(at, _)| at)
    }
}

impl Consumers {
    /// Replaces the consumer's pending check. [`NEVER`] cancels it.
    pub(crate) fn check_timeout_at(&mut self, slot: usize, at: Timestamp) {
        let before = std::mem::replace(&mut self.slots[slot].check_at, at);
        self.timeouts.0.remove(&(before, slot));
        if at != NEVER {
            self.timeouts.0.insert((at, slot));
        }
    }
}

pub(crate) fn expire(shard: &mut Shard) {
    let now = shard.cx.clock.now();
    while let Some(&(_, slot)) = shard.cx.consumers.timeouts.0.first().filter(|&&(at, _)| at <= now)
        && shard.cx.run_queue.spend_work()
    {
        let consumer = &shard.cx.consumers.slots[slot];
        let id = consumer.id;
        let timeout = shard.queues.get(consumer.queue).and_then(|queue| consumer.config.timeout_in(&queue.config));
        let oldest = consumer.in_flight.first().filter(|_| !matches!(consumer.state, ConsumerState::Returning));
        match oldest.map(|(_, in_flight)| in_flight.since).zip(timeout) {
            Some((since, timeout)) if now - since > timeout => {
                shard.cx.wakers.extend(consumer.config.mailbox.push(Event::TimedOut(id, timeout)));
                shard.cx.consumers.check_timeout_at(slot, NEVER);
                shard.consumers().cancel(id, Cancel::Requeue);
            }
            Some((since, timeout)) => shard.cx.consumers.check_timeout_at(slot, since + timeout + 1),
            None => shard.cx.consumers.check_timeout_at(slot, NEVER),
        }
    }
}
