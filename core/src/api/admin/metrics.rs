//! A snapshot of all of a broker's metrics, for monitoring.

use std::sync::atomic::Ordering::Relaxed;

use super::Admin;
use super::report::QueueReport;
use crate::broker::meters::{COUNTS, Count, Refusal};
use crate::broker::samples::Churn;
use crate::broker::{BrokerState, meters};
use crate::types::histogram::Histogram;
use crate::types::stats::Counters;

/// The broker's metrics at one moment. Totals include deleted queues and vhosts, although one that is deleted during
/// the snapshot may be missing from it.
#[derive(Debug)]
#[non_exhaustive]
pub struct MetricsSnapshot {
    pub queues: Vec<QueueReport>,
    /// The totals of all queues and streams, without delayed exchanges.
    pub counters: Counters,
    pub churn: Churn,
    pub channels: u64,
    pub protocols: Vec<ProtocolReport>,
    /// How many refusals there were, by reason.
    pub refusals: Vec<(&'static str, u64)>,
    /// How long fsyncs took, in microseconds.
    pub sync_times: Histogram,
    /// How long shards' locks were held, in microseconds.
    pub lock_hold_times: Histogram,
    /// How long threads waited for a shard's lock that another had, in microseconds.
    pub lock_wait_times: Histogram,
    /// The size of the shards' files.
    pub stored_bytes: u64,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct ProtocolReport {
    /// The protocol's name in lower case, without a version.
    pub name: String,
    pub connections: u64,
    pub blocked: u64,
    /// The open channels that have published, or in a protocol without channels the connections.
    pub publishers: u64,
    /// The body sizes of all published messages.
    pub sizes: Histogram,
    /// How long confirms took, in microseconds, for a sample of the messages.
    pub confirm_times: Histogram,
    counts: [u64; COUNTS],
}

impl ProtocolReport {
    pub fn count(&self, what: Count) -> u64 {
        self.counts[what as usize]
    }
}

impl Admin {
    /// Takes a snapshot. It includes each of `protocols` even if that has had no client. This reads from the disk.
    pub fn metrics_snapshot<'a>(&self, protocols: impl IntoIterator<Item = &'a str>) -> MetricsSnapshot {
        let shared = &self.0;
        let meters = &self.0.admin.meters;
        for name in protocols {
            meters.of(name);
        }
        shared.find_oldest();
        let mut totals = *shared.admin.deleted_vhost_totals.lock();
        let earlier = shared.earlier_sample();
        let mut queues = Vec::new();
        for vhost in shared.all_vhosts() {
            totals.add(&vhost);
            vhost.visit_queues(&shared.shards, |queue, stats| {
                totals.0 += &stats.counters;
                queues.extend(
                    (!queue.is_for_replies()).then(|| QueueReport::new(queue, stats, &earlier, &shared.shards)),
                );
            });
        }
        let (protocols, channels) = shared.count_clients();
        MetricsSnapshot {
            queues,
            counters: totals.0,
            churn: totals.1,
            channels,
            protocols,
            refusals: Refusal::NAMES.into_iter().zip(meters.refusals.iter().map(|it| it.load(Relaxed))).collect(),
            sync_times: shared.environment.health.sync_times.read(),
            lock_hold_times: shared.environment.health.lock_hold_times.read(),
            lock_wait_times: shared.environment.health.lock_wait_times.read(),
            stored_bytes: shared.shards.engines().into_iter().map(|(_, engine)| engine.stored_bytes()).sum(),
        }
    }

    /// Calls each function of [`Broker::add_collector`](crate::Broker::add_collector).
    pub fn run_collectors(&self) {
        self.0.admin.meters.run_collectors();
    }
}

impl BrokerState {
    pub(crate) fn find_oldest(&self) {
        for (_, engine) in self.shards.engines() {
            engine.find_oldest();
        }
    }

    /// A report for each protocol, and the total number of open channels.
    fn count_clients(&self) -> (Vec<ProtocolReport>, u64) {
        let known = self.admin.meters.protocols.lock().clone();
        let reports = known.into_iter().map(|(name, meters)| ProtocolReport {
            name,
            connections: 0,
            blocked: 0,
            publishers: 0,
            sizes: meters.sizes.read(),
            confirm_times: meters.confirm_times.read(),
            counts: meters.counts.each_ref().map(|count| count.load(Relaxed)),
        });
        let mut reports = reports.collect::<Vec<_>>();
        let mut all_channels = 0;
        for session in self.sessions.all().iter().filter(|session| session.is_listed()) {
            let family = meters::family(session.info.protocol);
            let Some(report) = reports.iter_mut().find(|it| it.name.eq_ignore_ascii_case(family)) else { continue };
            let channels = session.channels();
            all_channels += channels.len() as u64;
            report.connections += 1;
            report.blocked += u64::from(session.blocked.load(Relaxed));
            report.publishers += match channels.len() {
                0 => u64::from(session.traffic().published > 0),
                _ => channels.iter().filter(|channel| channel.state.lock().counters.published > 0).count() as u64,
            };
        }
        (reports, all_channels)
    }
}
