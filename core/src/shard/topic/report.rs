//! What a shard tells about a topic.

use std::ops::Range;

use super::{DELAYED, HALF};
use crate::shard::reader::{Reader, Role};
use crate::shard::{MAIN, QueueKey, Seq, Shard};
use crate::topics::{GroupReport, TopicFigures};

impl Shard {
    /// It need not have been used as a topic. With `only`, other groups are left out.
    pub(crate) fn topic_figures(&self, key: QueueKey, only: Option<&str>) -> Option<TopicFigures> {
        let queue = self.queues.get(key)?;
        let offsets = self.retained(key);
        let parked = |level| {
            let lane = queue.lanes.get(usize::from(level));
            lane.map_or(0, |lane| queue.track(MAIN, level).progress.unsettled(lane.end()))
        };
        let groups = queue.readers.iter().filter_map(|reader| match &reader.role {
            Role::Group(name) if only.is_none_or(|only| only == name) => Some(describe(name, reader, &offsets)),
            _ => None,
        });
        Some(TopicFigures {
            bytes: queue.ready().1,
            delayed: parked(DELAYED),
            half: parked(HALF),
            groups: groups.collect(),
            offsets,
        })
    }

    /// The offsets that readers can see.
    pub(crate) fn visible(&self, key: QueueKey) -> Range<Seq> {
        self.retained(key).start..self.queues.get(key).map_or(0, |queue| queue.lane(0).synced_end)
    }
}

fn describe(name: &str, reader: &Reader, offsets: &Range<Seq>) -> GroupReport {
    let (track, managed) = (&reader.tracks[0], reader.managed.as_ref());
    GroupReport {
        name: name.to_owned(),
        offset: track.progress.next_unsettled(offsets.start),
        lag: track.progress.unsettled_in(offsets.clone()),
        pending: track.out + track.progress.deferred.len(),
        consumers: reader.members.len() + managed.map_or(0, |managed| managed.polls.open()),
        unread: reader.unread,
        filter: reader.filter.as_ref().map(|filter| filter.text().to_owned()),
        policy: managed.map(|managed| managed.rules.policy.clone()),
        has_own_policy: managed.is_some_and(|managed| managed.rules.is_own),
    }
}
