//! Finds what a change of policies or arguments would do to the queues that exist, without making it.

use std::sync::Arc;
use std::time::Duration;

use super::{CompiledPolicy, Queue, Vhost};
use crate::broker::BrokerState;
use crate::broker::definitions::Policy;
use crate::types::error::Result;
use crate::types::message::Table;
use crate::types::queue_config::{Overflow, QueueConfig, QueueKind};
use crate::types::spec::{Destination, QueueSpec};
use crate::types::stats::QueueStats;
use crate::types::time::Timestamp;

/// A queue or exchange whose settings would change.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Affected {
    pub subject: Destination,
    /// The names of the policies that it would have.
    pub policies: Vec<String>,
    pub loss: Option<Loss>,
}

/// What a queue would lose at once.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Loss {
    /// Its oldest messages, which exceed the new limits.
    pub messages: u64,
    /// `messages` was worked out from their average size.
    pub is_estimate: bool,
    /// The messages go to a dead-letter exchange.
    pub is_dead_lettered: bool,
    /// A stream also loses what is older than this.
    pub older_than: Option<Duration>,
    /// The queue has no consumer, and would be deleted after this long without use.
    pub expires_after: Option<Duration>,
}

fn loss(old: &QueueConfig, new: &QueueConfig, stats: &QueueStats, now: Timestamp) -> Option<Loss> {
    let lowered =
        |limit: fn(&QueueConfig) -> Option<u64>| limit(new).filter(|&new| limit(old).is_none_or(|old| new < old));
    let mut loss = Loss::default();
    if new.kind == QueueKind::Stream || new.overflow == Overflow::DropHead {
        let by_count = new.max_length.map_or(0, |max| stats.ready.saturating_sub(max));
        let excess = new.max_bytes.map_or(0, |max| stats.ready_bytes.saturating_sub(max));
        let by_size = (u128::from(excess) * u128::from(stats.ready)).div_ceil(stats.ready_bytes.max(1).into()) as u64;
        loss.messages = by_count.max(by_size);
        loss.is_estimate = by_size > by_count;
        loss.is_dead_lettered = loss.messages > 0 && new.dead_letter.is_some();
    }
    let reaches_oldest = |&age: &u64| stats.oldest.is_some_and(|oldest| oldest.saturating_add(age) < now);
    loss.older_than = lowered(|config| config.max_age).filter(reaches_oldest).map(Duration::from_millis);
    loss.expires_after = lowered(|config| config.expires).filter(|_| stats.consumers == 0).map(Duration::from_millis);
    (loss != Loss::default()).then_some(loss)
}

impl BrokerState {
    /// What would change if the vhost had the policies in `put`, and lacked the one that `removed` names. Blocks.
    pub(crate) fn preview_policies(
        &self,
        vhost: &Vhost,
        put: Vec<Policy>,
        removed: Option<(&str, bool)>,
    ) -> Result<Vec<Affected>> {
        let mut rules = vhost.read().rules.clone();
        if let Some((name, operator)) = removed {
            rules.take(name, operator);
        }
        for policy in put {
            policy.check_new()?;
            rules.put(CompiledPolicy::new(policy)?);
        }
        let names =
            |policies: [&Option<Arc<Policy>>; 2]| policies.into_iter().flatten().map(|it| it.name.clone()).collect();
        let now = self.environment.clock.date();
        let mut affected = Vec::new();
        vhost.visit_queues(&self.shards, |queue, stats| {
            let Some(policies) = rules.for_queue(&queue.spec).ok().filter(|new| *new != queue.policies) else { return };
            let config = policies.resolve(&queue.spec, &vhost.name).ok();
            affected.push(Affected {
                subject: Destination::Queue(queue.spec.name.clone()),
                policies: names([&policies.ordinary, &policies.operator]),
                loss: config.and_then(|config| loss(&queue.config, &config, &stats, now)),
            });
        });
        vhost.visit_exchanges(|exchange| {
            let policy = rules.for_exchange(&exchange.spec.name);
            if policy != exchange.policy {
                let subject = Destination::Exchange(exchange.spec.name.clone());
                affected.push(Affected { subject, policies: names([&policy, &None]), loss: None });
            }
        });
        affected.sort_by(|a, b| a.subject.name().cmp(b.subject.name()));
        Ok(affected)
    }

    /// What the queue would lose if it had these arguments.
    pub(crate) fn preview_arguments(&self, queue: &Queue, arguments: Table) -> Result<Option<Loss>> {
        let spec = QueueSpec { arguments, ..(*queue.spec).clone() };
        let config = queue.policies.resolve(&spec, &queue.config.vhost)?;
        Ok(loss(&queue.config, &config, &self.shards.queue_stats(queue.addr), self.environment.clock.date()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lower_limit_costs_what_is_over_it_unless_the_queue_refuses_instead() {
        let stats = QueueStats { ready: 300, ready_bytes: 3000, oldest: Some(1000), ..QueueStats::default() };
        let with = |new: QueueConfig| loss(&QueueConfig::default(), &new, &stats, 61_000);
        let short = QueueConfig { max_length: Some(100), ..QueueConfig::default() };
        assert_eq!(with(short.clone()), Some(Loss { messages: 200, ..Loss::default() }));
        assert_eq!(with(QueueConfig { overflow: Overflow::Reject, ..short.clone() }), None);
        let small = QueueConfig { max_bytes: Some(505), ..short };
        assert_eq!(with(small), Some(Loss { messages: 250, is_estimate: true, ..Loss::default() }));
        let keeping = |age| QueueConfig { kind: QueueKind::Stream, max_age: Some(age), ..QueueConfig::default() };
        assert_eq!(with(keeping(61_000)), None);
        assert_eq!(with(keeping(5000)).unwrap().older_than, Some(Duration::from_secs(5)));
    }
}
