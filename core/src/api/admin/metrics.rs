//! All of a broker's figures at once, for monitoring.

use std::sync::atomic::Ordering::Relaxed;

use super::Admin;
use super::report::QueueReport;
use crate::broker::meters::{COUNTS, Count, Refusal};
use crate::broker::samples::Churn;
use crate::broker::{BrokerState, meters};
use crate::types::histogram::Histogram;
use crate::types::stats::Counters;

/// Its totals include what deleted queues and vhosts did. One that is deleted during the count may be missed that once.
#[derive(Debug)]
#[non_exhaustive]
pub struct MetricsSnapshot {
    pub queues: Vec<QueueReport>,
    /// Of queues and streams, without what delayed exchanges hold.
    pub counters: Counters,
    pub churn: Churn,
    pub channels: u64,
    pub protocols: Vec<ProtocolReport>,
    /// By reason.
    pub refusals: Vec<(&'static str, u64)>,
    /// In microseconds.
    pub sync_times: Histogram,
    /// The size of the shards' files.
    pub stored_bytes: u64,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct ProtocolReport {
    /// In lower case, without a version.
    pub name: String,
    pub connections: u64,
    pub blocked: u64,
    /// The open channels that have published, or in a protocol without channels the connections.
    pub publishers: u64,
    /// Of the bodies of all published messages.
    pub sizes: Histogram,
    /// In microseconds, of a sample of the messages.
    pub confirm_times: Histogram,
    counts: [u64; COUNTS],
}

impl ProtocolReport {
    pub fn count(&self, what: Count) -> u64 {
        self.counts[what as usize]
    }
}

impl Admin {
    /// Reports on each of `protocols` even if it has had no client. It reads from the disk.
    pub fn metrics_snapshot<'a>(&self, protocols: impl IntoIterator<Item = &'a str>) -> MetricsSnapshot {
        let (shared, meters) = (&self.0, &self.0.admin.meters);
        protocols.into_iter().for_each(|name| drop(meters.of(name)));
        shared.find_oldest();
        let (mut totals, earlier, mut queues) = (*shared.admin.legacy.lock(), shared.earlier_sample(), Vec::new());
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
        self.shards.engines().into_iter().for_each(|(_, engine)| engine.find_oldest());
    }

    /// With the number of open channels.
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
        let (mut reports, mut all_channels) = (reports.collect::<Vec<_>>(), 0);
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
