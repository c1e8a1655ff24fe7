//! Which of RocketMQ's queues goes where.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crossdock_rocketmq_format::names::group_of_retries;

use super::source::Broker;
use super::target::Ledger;

/// A queue of one of RocketMQ's brokers.
pub(super) struct Queue<'a> {
    pub broker: &'a Broker,
    pub topic: &'a str,
    pub id: u32,
    /// Those that are to be in crossdock.
    pub offsets: Range<u64>,
}

impl Queue<'_> {
    /// Its name in crossdock's ledgers. A topic's name has no slash, so no two are the same.
    pub(super) fn source(&self) -> String {
        format!("{}/{}/{}", self.broker.name, self.topic, self.id)
    }

    pub(super) fn len(&self) -> u64 {
        self.offsets.end - self.offsets.start
    }

    pub(super) fn position_of(&self, group: &str) -> u64 {
        self.broker.positions.get(self.topic, group, self.id)
    }
}

pub(super) fn broker_in(source: &str) -> &str {
    source.rsplitn(3, '/').last().unwrap_or_default()
}

/// A queue of retries. Its offsets are those that its group has not consumed.
pub(super) struct Retries<'a> {
    pub queue: Queue<'a>,
    pub group: &'a str,
    /// A group that pops has such queues for each topic. Otherwise each message names its own.
    pub of_topic: Option<&'a str>,
}

#[derive(Default)]
pub(super) struct Plan<'a> {
    /// Each topic's queues, from one broker to the next.
    pub topics: BTreeMap<&'a str, Vec<Queue<'a>>>,
    pub retries: Vec<Retries<'a>>,
}

impl<'a> Plan<'a> {
    pub(super) fn of(brokers: &'a [Broker]) -> Self {
        let mut plan = Self::default();
        for broker in brokers {
            for (topic, found) in &broker.topics {
                let queues =
                    (0..).zip(&found.queues).map(|(id, offsets)| Queue { broker, topic, id, offsets: offsets.clone() });
                let Some(name) = group_of_retries(topic) else {
                    plan.topics.entry(topic).or_default().extend(queues);
                    continue;
                };
                let (group, of_topic) =
                    popped(broker, name).map_or((name, None), |(group, topic)| (group, Some(topic)));
                plan.retries.extend(queues.map(|mut queue| {
                    queue.offsets.start = queue.position_of(group).clamp(queue.offsets.start, queue.offsets.end);
                    Retries { queue, group, of_topic }
                }));
            }
        }
        plan
    }
}

/// The group and the topic in a name like `GROUP_TOPIC` or `GROUP+TOPIC`, unless all of it is a group's.
fn popped<'a>(broker: &Broker, name: &'a str) -> Option<(&'a str, &'a str)> {
    let mut splits = name.match_indices(['_', '+']).map(|(at, _)| (&name[..at], &name[at + 1..]));
    let found = splits.find(|(group, topic)| broker.groups.contains_key(*group) && broker.topics.contains_key(*topic));
    found.filter(|_| !broker.groups.contains_key(name))
}

/// The partition for each of a topic's sources: that of an earlier run, or else its rank, or else the first that is free.
pub(super) fn partitions(sources: &[String], ledgers: &[Ledger]) -> Vec<u32> {
    let earlier: BTreeMap<_, _> =
        ledgers.iter().filter(|it| it.retries_of.is_none()).map(|it| (&it.source, it.partition)).collect();
    let mut used: BTreeSet<_> = earlier.values().copied().collect();
    let first_choice = |(rank, source)| earlier.get(source).copied().or_else(|| used.insert(rank).then_some(rank));
    let chosen: Vec<_> = (0..).zip(sources).map(first_choice).collect();
    let mut free = (0..).filter(|partition| !used.contains(partition));
    chosen.into_iter().filter_map(|partition| partition.or_else(|| free.next())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queue_keeps_its_partition_when_the_source_gains_others_before_it() {
        let sources = ["a/t/0", "a/t/1", "b/t/0", "b/t/1"].map(String::from);
        assert_eq!(partitions(&sources, &[]), [0, 1, 2, 3]);
        let earlier = serde_json::json!([{ "source": "b/t/0", "partition": 1, "taken": [[0, 5]] }]);
        assert_eq!(partitions(&sources, &serde_json::from_value::<Vec<_>>(earlier).unwrap()), [0, 2, 1, 3]);
        assert_eq!(broker_in("eu/b/t/0"), "eu/b");
    }
}
