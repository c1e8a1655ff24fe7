//! What a shard tells about a topic.

use std::ops::Range;

use super::{DELAYED, HALF};
use crate::shard::log::entry::{MAIN, ReaderId};
use crate::shard::partition::commits;
use crate::shard::queue::Queue;
use crate::shard::reader::{Reader, ReaderRole};
use crate::shard::views::InspectView;
use crate::types::ids::{QueueKey, Seq};
use crate::types::topic::{GroupReport, TopicStats};

impl InspectView<'_> {
    /// The stream need not have been used as a topic. With `only`, other groups are left out.
    pub(crate) fn topic_stats(&self, key: QueueKey, only: Option<&str>) -> Option<TopicStats> {
        let queue = self.shard.queues.get(key)?;
        let offsets = self.retained(key);
        let held = |lane_id| {
            let lane = queue.lanes.get(lane_id);
            lane.map_or(0, |lane| queue.delivery_state(MAIN, lane_id).acks.unsettled(lane.end()))
        };
        let groups = (0..).zip(queue.readers.iter()).filter_map(|(id, reader)| match &reader.role {
            ReaderRole::Group(name) if only.is_none_or(|only| only == name) => {
                let mut report = describe(name, queue, id, &offsets);
                report.consumers += reader.pulling().map_or(0, |pulling| pulling.pullers(self.shard.cx.clock.now()));
                Some(report)
            }
            _ => None,
        });
        Some(TopicStats {
            bytes: queue.ready().1,
            delayed: held(DELAYED),
            half: held(HALF),
            is_partitioned: queue.partitions().is_some() || queue.config.partitions.is_some(),
            is_paused: queue.is_paused(MAIN),
            groups: groups.collect(),
            offsets,
        })
    }

    pub(crate) fn worst_lag(&self, queue: &Queue) -> u64 {
        let offsets = self.retained(queue.key);
        let groups = queue.readers.iter().filter(|reader| matches!(reader.role, ReaderRole::Group(_)));
        groups.map(|reader| lag(queue, reader, &offsets)).max().unwrap_or(0)
    }

    /// The average size of the bodies that a topic retains.
    pub(crate) fn usual_body_len(&self, key: QueueKey) -> u64 {
        let (messages, bytes) = self.shard.queues.get(key).map_or((0, 0), |queue| queue.ready());
        bytes / messages.max(1)
    }

    /// The offsets that readers can see.
    pub(crate) fn visible(&self, key: QueueKey) -> Range<Seq> {
        self.retained(key).start..self.shard.queues.get(key).map_or(0, |queue| queue.lane(0).synced_end)
    }
}

fn lag(queue: &Queue, reader: &Reader, offsets: &Range<Seq>) -> u64 {
    let unsettled = reader.delivery_states[0].acks.unsettled_in(offsets.clone());
    unsettled.min(commits::most_lag(queue, reader).unwrap_or(u64::MAX))
}

fn describe(name: &str, queue: &Queue, id: ReaderId, offsets: &Range<Seq>) -> GroupReport {
    let reader = &queue.readers[id];
    let delivery_state = &reader.delivery_states[0];
    let group = reader.group.as_ref();
    GroupReport {
        name: name.to_owned(),
        offset: delivery_state.acks.next_unsettled(offsets.start),
        lag: lag(queue, reader, offsets),
        pending: delivery_state.out + delivery_state.acks.deferred.len(),
        consumers: reader.members.len() + group.map_or(0, |group| group.polls.open()),
        unread: reader.unread,
        filter: reader.filter.as_ref().map(|filter| filter.text().to_owned()),
        policy: group.map(|group| group.config.policy.clone()),
        has_own_policy: group.is_some_and(|group| group.config.is_own),
        is_paused: queue.has_own_pause(id),
    }
}
