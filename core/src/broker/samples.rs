//! Periodic samples of the metrics, from which rates are computed.

use std::ops::AddAssign;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::types::hash::HashMap;
use serde::{Deserialize, Serialize};

use super::topology::Vhost;
use super::{Broker, BrokerState};
use crate::types::ids::{ClientId, QueueId};
use crate::types::stats::{Counters, QueueStats};

pub(super) const INTERVAL: Duration = Duration::from_secs(5);

/// Metrics now, and as they were five to ten seconds ago.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trend<T> {
    pub now: T,
    pub earlier: T,
    pub seconds: f64,
}

impl<T> Trend<T> {
    /// The change of one metric per second.
    pub fn rate(&self, metric: impl Fn(&T) -> u64) -> f64 {
        (metric(&self.now) as f64 - metric(&self.earlier) as f64) / self.seconds.max(0.001)
    }
}

impl<T: for<'a> AddAssign<&'a T>> AddAssign<&Self> for Trend<T> {
    fn add_assign(&mut self, other: &Self) {
        self.now += &other.now;
        self.earlier += &other.earlier;
        self.seconds = other.seconds;
    }
}

/// The messages in, and through, a queue, a channel or all queues of a vhost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Load {
    /// Messages ready for delivery, including those that wait for a retry.
    pub ready: u64,
    pub unacked: u64,
    /// Dead letters that the queue keeps until their targets have taken them.
    pub dead_letters: u64,
    /// The part of `ready` that waits for a retry.
    pub retrying: u64,
    /// The part of `ready` that streams retain.
    pub in_streams: u64,
    /// The lag of the slowest group.
    pub worst_lag: u64,
    pub counters: Counters,
}

impl Load {
    pub fn messages(&self) -> u64 {
        self.ready + self.unacked + self.dead_letters
    }
}

impl From<&QueueStats> for Load {
    fn from(stats: &QueueStats) -> Self {
        Self {
            ready: stats.ready + stats.backing_off,
            unacked: stats.unacked,
            dead_letters: stats.leaving,
            retrying: stats.backing_off,
            in_streams: stats.in_stream,
            worst_lag: stats.worst_lag,
            counters: stats.counters,
        }
    }
}

impl AddAssign<&Self> for Load {
    fn add_assign(&mut self, other: &Self) {
        self.ready += other.ready;
        self.unacked += other.unacked;
        self.dead_letters += other.dead_letters;
        self.retrying += other.retrying;
        self.in_streams += other.in_streams;
        self.worst_lag = self.worst_lag.max(other.worst_lag);
        self.counters += &other.counters;
    }
}

/// The traffic of one connection, or of all connections that a vhost has had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Traffic {
    pub bytes_received: u64,
    pub bytes_sent: u64,
    /// Each message counts once, however many queues it reaches.
    pub published: u64,
    pub unroutable: u64,
}

impl AddAssign<&Self> for Traffic {
    fn add_assign(&mut self, other: &Self) {
        self.bytes_received += other.bytes_received;
        self.bytes_sent += other.bytes_sent;
        self.published += other.published;
        self.unroutable += other.unroutable;
    }
}

/// The metrics at one moment. An absent entry stands for all zeros.
pub(crate) struct Sample {
    at: Instant,
    pub queues: HashMap<QueueId, Load>,
    pub connections: HashMap<ClientId, Traffic>,
    /// Keyed by [`Channel`](crate::Channel) id.
    pub channels: HashMap<u64, Load>,
    /// Keyed by vhost id.
    pub vhosts: HashMap<u64, (Load, Traffic)>,
}

impl Default for Sample {
    fn default() -> Self {
        let (queues, connections, channels, vhosts) = Default::default();
        Self { at: Instant::now(), queues, connections, channels, vhosts }
    }
}

impl Sample {
    pub(crate) fn trend<T: Copy + Default>(&self, now: T, earlier: Option<&T>) -> Trend<T> {
        Trend { now, earlier: earlier.copied().unwrap_or_default(), seconds: self.at.elapsed().as_secs_f64() }
    }
}

#[derive(Default)]
pub(super) struct Samples {
    older: Arc<Sample>,
    newer: Arc<Sample>,
}

pub(crate) async fn keep_sampling(broker: Broker) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let shared = broker.0.clone();
        let sampling = crate::types::host::blocking(move || {
            shared.find_oldest();
            let mut lasting = Vec::new();
            let sample = Arc::new(shared.take_sample(&mut lasting));
            shared.record_history(&sample, &lasting);
            let mut samples = shared.admin.samples.lock();
            samples.older = std::mem::replace(&mut samples.newer, sample);
            Ok(())
        });
        let _ = sampling.await;
    }
}

impl BrokerState {
    pub(crate) fn earlier_sample(&self) -> Arc<Sample> {
        self.admin.samples.lock().older.clone()
    }

    /// Also lists the queues that outlast their connection.
    fn take_sample(&self, lasting: &mut Vec<QueueId>) -> Sample {
        let mut sample = Sample::default();
        for vhost in self.all_vhosts() {
            let mut total = Load { counters: vhost.read().counters_of_deleted(), ..Load::default() };
            vhost.visit_queues(&self.shards, |queue, stats| {
                lasting.extend(queue.owner.is_none().then_some(queue.addr.key.id));
                let load = Load::from(&stats);
                if load != Load::default() {
                    total += &load;
                    sample.queues.insert(queue.addr.key.id, load);
                }
            });
            sample.vhosts.insert(vhost.id, (total, *vhost.past_traffic.lock()));
        }
        for session in self.sessions.all() {
            let traffic = session.traffic();
            sample.connections.insert(session.id, traffic);
            sample.vhosts.entry(session.vhost.id).or_default().1 += &traffic;
            let loads = session.channels().into_iter().map(|channel| (channel.id, channel.state.lock().load()));
            sample.channels.extend(loads.filter(|(_, load)| *load != Load::default()));
        }
        sample
    }
}

/// The summed counters of deleted vhosts.
#[derive(Clone, Copy, Default)]
pub(crate) struct DeletedVhostTotals(pub Counters, pub Churn);

impl DeletedVhostTotals {
    pub(crate) fn add(&mut self, vhost: &Vhost) {
        let Self(counters, churn) = self;
        let topology = vhost.read();
        *counters += &topology.counters_of_deleted();
        churn.connections_opened += vhost.connections_opened.load(Relaxed);
        churn.channels_opened += vhost.channels_opened.load(Relaxed);
        churn.queues_declared += topology.churn.queues_declared;
        churn.queues_created += topology.churn.queues_created;
        churn.queues_deleted += topology.churn.queues_deleted;
    }
}

/// How many connections, channels and queues have been created or deleted since the broker started.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Churn {
    pub connections_opened: u64,
    pub channels_opened: u64,
    pub queues_declared: u64,
    pub queues_created: u64,
    pub queues_deleted: u64,
}
