//! A day of depths and counters, for charts. It is kept in memory, and each node keeps its own.
//!
//! A series has a point only where something changed, and its points thin out as they age. So an idle queue costs one
//! point, and a busy one a few hundred.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::BrokerState;
use super::rpc::{RpcContext, ShardRpc};
use super::samples::{INTERVAL, Load, Sample};
use crate::types::error::Result;
use crate::types::hash::{HashMap, HashSet};
use crate::types::ids::QueueId;
use crate::types::time::{Clock, Millis, Timestamp, difference};

const MINUTE: Millis = 60_000;
const HOUR: Millis = 60 * MINUTE;
/// For each tier, the time between its points and how far back it reaches.
const TIERS: [(Millis, Millis); 3] =
    [(INTERVAL.as_millis() as Millis, 10 * MINUTE), (MINUTE, HOUR), (10 * MINUTE, 24 * HOUR)];
/// One queue has a series for each this many bytes of the memory budget. A full series takes about a fiftieth of it.
const BUDGET_PER_QUEUE: usize = 2 << 20;
const MIN_QUEUES: usize = 50;
const MAX_QUEUES: usize = 2000;

/// The depths at one time, and the counters up to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Figures {
    pub messages: u64,
    pub ready: u64,
    pub unacked: u64,
    pub in_streams: u64,
    pub worst_lag: u64,
    pub published: u64,
    pub delivered: u64,
    pub redelivered: u64,
    pub acked: u64,
}

impl From<&Load> for Figures {
    fn from(load: &Load) -> Self {
        let counters = &load.counters;
        Self {
            messages: load.messages(),
            ready: load.ready,
            unacked: load.unacked,
            in_streams: load.in_streams,
            worst_lag: load.worst_lag,
            published: counters.published,
            delivered: counters.delivered + counters.delivered_auto_ack + counters.fetched + counters.fetched_auto_ack,
            redelivered: counters.redelivered,
            acked: counters.acked,
        }
    }
}

#[derive(Default)]
struct Series {
    /// The newest tier first. Within a tier, the oldest point is first.
    tiers: [VecDeque<(Timestamp, Figures)>; TIERS.len()],
    /// When it last changed or was read.
    used_at: Timestamp,
}

impl Series {
    fn record(&mut self, now: Timestamp, figures: Figures) {
        if self.at(now) != Some(figures) {
            self.tiers[0].push_back((now, figures));
            self.used_at = now;
        }
        for (tier, &(_, reach)) in TIERS.iter().enumerate().take(TIERS.len() - 1) {
            let step = TIERS[tier + 1].0;
            while let Some(point) = self.tiers[tier].pop_front_if(|(time, _)| *time + reach < now) {
                // The last point of each step stays, since it holds until the next one.
                let older = &mut self.tiers[tier + 1];
                older.pop_back_if(|(time, _)| *time / step == point.0 / step);
                older.push_back(point);
            }
            if self.tiers[tier].is_empty() {
                self.tiers[tier].shrink_to_fit();
            }
        }
        let (oldest, (_, reach)) = (&mut self.tiers[TIERS.len() - 1], TIERS[TIERS.len() - 1]);
        while oldest.get(1).is_some_and(|(time, _)| time + reach < now) {
            oldest.pop_front();
        }
    }

    /// `None` for a time before the first point.
    fn at(&self, time: Timestamp) -> Option<Figures> {
        let last_until = |tier: &VecDeque<(Timestamp, Figures)>| {
            Some(tier[tier.partition_point(|point| point.0 <= time).checked_sub(1)?].1)
        };
        self.tiers.iter().find_map(last_until)
    }
}

#[derive(Default)]
pub(crate) struct History {
    queues: HashMap<QueueId, Series>,
    /// Keyed by vhost id. `published` counts this node's clients alone.
    vhosts: HashMap<u64, Series>,
    /// What turns the broker's steady time into the history's.
    shift: Option<i64>,
}

impl History {
    /// A steady time that begins at the date, so that the points which are kept lie where charts ask for them: on whole
    /// minutes.
    fn now(&mut self, clock: &Clock) -> Timestamp {
        let now = clock.now();
        now.saturating_add_signed(*self.shift.get_or_insert_with(|| difference(clock.date_of(now), now)))
    }

    fn record(&mut self, now: Timestamp, sample: &Sample, queues: &[QueueId], room: usize) {
        self.vhosts.retain(|id, _| sample.vhosts.contains_key(id));
        for (&id, (load, traffic)) in &sample.vhosts {
            self.vhosts.entry(id).or_default().record(now, Figures { published: traffic.published, ..load.into() });
        }
        let existing: HashSet<_> = queues.iter().collect();
        self.queues.retain(|id, _| existing.contains(id));
        let figures = |id: &QueueId| sample.queues.get(id).map(Figures::from).unwrap_or_default();
        for (id, series) in &mut self.queues {
            series.record(now, figures(id));
        }
        // The fullest of the others take the free places, and those of series that nobody has needed for an hour.
        let is_waiting = |id: &&QueueId| !self.queues.contains_key(*id) && sample.queues.contains_key(*id);
        let mut waiting: Vec<_> = queues.iter().filter(is_waiting).collect();
        waiting.sort_by_cached_key(|id| figures(id).messages);
        let is_stale = |(_, series): &(&QueueId, &Series)| series.used_at + HOUR < now;
        let mut stale: Vec<_> = self.queues.iter().filter(is_stale).map(|(id, _)| *id).collect();
        while let Some(id) = waiting.pop()
            && (self.queues.len() < room || stale.pop().and_then(|id| self.queues.remove(&id)).is_some())
        {
            self.queues.entry(*id).or_default().record(now, figures(id));
        }
    }

    /// A queue without a series gets one, in place of that which was needed least lately.
    fn series_of(&mut self, queue: QueueId, now: Timestamp, room: usize) -> &Series {
        if !self.queues.contains_key(&queue)
            && self.queues.len() >= room
            && let Some((&unused, _)) = self.queues.iter().min_by_key(|(_, series)| series.used_at)
        {
            self.queues.remove(&unused);
        }
        let series = self.queues.entry(queue).or_default();
        series.used_at = now;
        series
    }
}

impl BrokerState {
    fn history_room(&self) -> usize {
        (self.environment.budget.limit() / BUDGET_PER_QUEUE).clamp(MIN_QUEUES, MAX_QUEUES)
    }

    pub(super) fn record_history(&self, sample: &Sample, queues: &[QueueId]) {
        let mut history = self.admin.history.lock();
        let now = history.now(&self.environment.clock);
        history.record(now, sample, queues, self.history_room());
    }

    /// The queue's figures at each of these ages, in milliseconds.
    pub(crate) fn queue_history(&self, queue: QueueId, ages: &[Millis]) -> Vec<Option<Figures>> {
        let mut history = self.admin.history.lock();
        let now = history.now(&self.environment.clock);
        let series = history.series_of(queue, now, self.history_room());
        ages.iter().map(|&age| series.at(now.checked_sub(age)?)).collect()
    }

    /// The sum of these vhosts' figures at each of these ages. `published` counts this node's clients alone.
    pub(crate) fn vhost_history(&self, vhosts: &[Arc<str>], ages: &[Millis]) -> Vec<Option<Figures>> {
        let now = self.admin.history.lock().now(&self.environment.clock);
        let mut sums = vec![None::<Figures>; ages.len()];
        for vhost in vhosts.iter().flat_map(|name| self.vhost(name)) {
            let history = self.admin.history.lock();
            let Some(series) = history.vhosts.get(&vhost.id) else { continue };
            for (sum, &age) in sums.iter_mut().zip(ages) {
                if let Some(figures) = now.checked_sub(age).and_then(|time| series.at(time)) {
                    sum.get_or_insert_default().add(&figures);
                }
            }
        }
        sums
    }
}

impl Figures {
    fn add(&mut self, other: &Self) {
        self.messages += other.messages;
        self.ready += other.ready;
        self.unacked += other.unacked;
        self.in_streams += other.in_streams;
        self.worst_lag = self.worst_lag.max(other.worst_lag);
        self.published += other.published;
        self.delivered += other.delivered;
        self.redelivered += other.redelivered;
        self.acked += other.acked;
    }
}

/// Asks a node how many messages its clients had published in these vhosts, at each of these ages.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadPublished(pub Vec<Arc<str>>, pub Vec<Millis>);

impl ShardRpc for ReadPublished {
    type Response = Vec<Vec<u64>>;

    async fn run(self, at: RpcContext) -> Result<Self::Response> {
        let figures = at.shared.vhost_history(&self.0, &self.1).into_iter();
        Ok(vec![figures.map(|figures| figures.map_or(0, |figures| figures.published)).collect()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ready(ready: u64) -> Figures {
        Figures { ready, ..Figures::default() }
    }

    #[test]
    fn a_busy_series_covers_a_day_with_a_few_hundred_points() {
        let mut series = Series::default();
        let end = 72 * HOUR;
        for now in (0..=end).step_by(5000) {
            series.record(now, ready(now));
        }
        assert!(series.tiers.iter().map(VecDeque::len).sum::<usize>() <= 330);
        for (age, step) in [(0, 0), (9 * MINUTE, 5000), (50 * MINUTE, MINUTE), (24 * HOUR, 10 * MINUTE)] {
            let found = series.at(end - age).unwrap().ready;
            assert!((end - age - step..=end - age).contains(&found), "{age}: {found}");
        }
        assert_eq!(series.at(end - 25 * HOUR), None);
    }

    #[test]
    fn an_idle_series_keeps_its_one_point_for_ever() {
        let mut series = Series::default();
        for now in (0..48 * HOUR).step_by(60_000) {
            series.record(now, ready(7));
        }
        assert_eq!(series.tiers.iter().map(VecDeque::len).sum::<usize>(), 1);
        assert_eq!(series.at(47 * HOUR), Some(ready(7)));
    }

    #[test]
    fn only_so_many_queues_have_a_series_and_one_that_is_read_gets_one() {
        let mut sample = Sample::default();
        let ids: Vec<_> = (1..=10).collect();
        sample.queues.extend(ids.iter().map(|&id| (id, Load { ready: id, ..Load::default() })));
        let mut history = History::default();
        let tracked = |history: &History| history.queues.keys().copied().collect::<std::collections::BTreeSet<_>>();
        history.record(1000, &sample, &ids, 3);
        assert_eq!(tracked(&history), [8, 9, 10].into());
        history.series_of(1, 2000, 3);
        history.record(3000, &sample, &ids, 3);
        assert_eq!((history.queues.len(), history.queues[&1].at(3000).unwrap().ready), (3, 1));
        history.record(4000, &sample, &[], 3);
        assert!(history.queues.is_empty());
    }
}
