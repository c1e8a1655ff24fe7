//! `basic.qos`.
//!
//! In RabbitMQ, a limit that is not global is for the consumers that start after it. By the specification it also
//! holds for those that run, and Celery counts on that with any broker of another name. What follows the call tells
//! the two uses apart: a client of the first kind goes on to `basic.consume`.

use std::task::Context;
use std::time::Duration;

use amq_protocol::protocol::basic;
use crossdock_core::ConsumerId;
use tokio::time::{Instant, sleep_until};

use crate::connection::Connection;
use crate::fault::Fault;

/// How long a channel's first new limit waits for a `basic.consume`.
const CONSUME_TIMEOUT: Duration = Duration::from_millis(500);

/// Which consumers a channel's limit is for.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum PrefetchScope {
    #[default]
    NewConsumers,
    /// It is for all, unless a consumer starts before this time.
    Undecided(Instant),
    AllConsumers,
}

impl PrefetchScope {
    pub(crate) fn note_consume(&mut self) {
        if let Self::Undecided(_) = self {
            *self = Self::NewConsumers;
        }
    }
}

impl Connection {
    pub(crate) fn set_prefetch(&mut self, number: u16, qos: &basic::Qos) -> Result<(), Fault> {
        if qos.global {
            return self.set_shared_prefetch(number, qos.prefetch_count.into());
        }
        let running = self.limited_consumers(number);
        let channel = self.channels.get(number)?;
        channel.prefetch = qos.prefetch_count;
        // A client that has given its consumers different limits means each for one of them.
        let is_raised = running.first().is_some_and(|&(_, first)| {
            qos.prefetch_count > first && running.iter().all(|&(_, prefetch)| prefetch == first)
        });
        match channel.prefetch_scope {
            PrefetchScope::AllConsumers => self.apply_prefetch(number, qos.prefetch_count),
            PrefetchScope::NewConsumers if is_raised => {
                let deadline = Instant::now() + CONSUME_TIMEOUT;
                channel.prefetch_scope = PrefetchScope::Undecided(deadline);
                self.prefetch_timer.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
            }
            PrefetchScope::Undecided(_) if !is_raised => channel.prefetch_scope = PrefetchScope::NewConsumers,
            PrefetchScope::NewConsumers | PrefetchScope::Undecided(_) => {}
        }
        Ok(())
    }

    fn set_shared_prefetch(&mut self, number: u16, limit: u32) -> Result<(), Fault> {
        let channel = self.channels.get(number)?;
        if limit > 0 || channel.shared_credit.is_some() {
            let consumers: Vec<_> = channel.consumers.values().copied().collect();
            self.client.share_credit(channel.shared_credit.get_or_insert_default(), limit, &consumers);
            channel.update_listing(|state| state.shared_prefetch = limit);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn poll_prefetch_timer(&mut self, cx: &mut Context<'_>) {
        while self.prefetch_timer.take_if(|timer| timer.as_mut().poll(cx).is_ready()).is_some() {
            self.apply_due_prefetches();
        }
    }

    #[cold]
    fn apply_due_prefetches(&mut self) {
        let now = Instant::now();
        let mut later = Vec::new();
        for number in self.channels.numbers() {
            let Some(channel) = self.channels.find(number) else { continue };
            match channel.prefetch_scope {
                PrefetchScope::Undecided(deadline) if deadline > now => later.push(deadline),
                PrefetchScope::Undecided(_) => {
                    channel.prefetch_scope = PrefetchScope::AllConsumers;
                    let limit = channel.prefetch;
                    self.apply_prefetch(number, limit);
                }
                PrefetchScope::NewConsumers | PrefetchScope::AllConsumers => {}
            }
        }
        self.prefetch_timer = later.into_iter().min().map(|deadline| Box::pin(sleep_until(deadline)));
    }

    /// No consumer gets less than it started with, which in RabbitMQ it would keep, and may be waiting to fill.
    fn apply_prefetch(&mut self, number: u16, limit: u16) {
        for (consumer, first) in self.limited_consumers(number) {
            let prefetch = if limit == 0 { 0 } else { limit.max(first) };
            self.client.set_prefetch(&[consumer], prefetch.into());
        }
    }

    /// The channel's consumers that started with a limit, each with that limit.
    fn limited_consumers(&mut self, number: u16) -> Vec<(ConsumerId, u16)> {
        let Some(channel) = self.channels.find(number) else { return Vec::new() };
        let with_limit = |consumer: &ConsumerId| {
            let subscription = self.subscriptions.get(consumer)?;
            (subscription.prefetch > 0 && !subscription.auto_ack).then_some((*consumer, subscription.prefetch))
        };
        channel.consumers.values().filter_map(with_limit).collect()
    }
}
