//! Reports on a broker's queues, exchanges, consumers and vhosts.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::types::hash::HashMap;

use super::Admin;
use crate::broker::cluster::GroupReport;
use crate::broker::definitions::{Policy, VhostSpec};
use crate::broker::nodes::totals::{CountClients, VhostClients};
use crate::broker::samples::{Churn, Load, Sample, Traffic, Trend};
use crate::broker::shards::Shards;
use crate::broker::topology::{Exchange, Queue, merge_policies, queue_type_name};
use crate::types::error::Result;
use crate::types::flow::{FlowConfig, FlowStats};
use crate::types::message::Table;
use crate::types::spec::{ExchangeSpec, QueueSpec};
use crate::types::stats::{ConsumerStats, QueueStats};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueueReport {
    pub vhost: Arc<str>,
    pub spec: Arc<QueueSpec>,
    /// Tells the queue from earlier and later ones of the same name.
    pub id: u64,
    /// How many messages it has ever stored.
    pub arrivals: u64,
    /// Its dead-letter exchange and the key that replaces a dead letter's own, with its policies applied.
    pub dead_letter: Option<(String, Option<String>)>,
    /// The most messages that may be ready in it, likewise.
    pub max_length: Option<u64>,
    /// For how many milliseconds it keeps a message, likewise.
    pub message_ttl: Option<u64>,
    /// `classic`, `quorum` or `stream`.
    pub kind: &'static str,
    /// In a cluster, the queue's replicas.
    pub replicas: Option<GroupReport>,
    /// For an exclusive queue, the id of the connection that owns it.
    pub owner: Option<u64>,
    pub policy: Option<Arc<Policy>>,
    pub operator_policy: Option<Arc<Policy>>,
    /// The delivery limit, with the queue's policies applied.
    pub delivery_limit: Option<u64>,
    pub ready_bytes: u64,
    pub unacked_bytes: u64,
    pub consumers: usize,
    /// When its oldest message arrived, in milliseconds since the Unix epoch.
    pub oldest: Option<u64>,
    /// Why the queue has stopped, if it has.
    pub fault: Option<String>,
    /// Messages that are set aside, because they cannot be read.
    pub damaged: u64,
    /// Its fair key and its limits on deliveries, with its policies applied.
    pub flow_config: Option<Arc<FlowConfig>>,
    pub flow: FlowStats,
    pub load: Trend<Load>,
}

impl QueueReport {
    pub(super) fn new(queue: &Queue, stats: QueueStats, earlier: &Sample, shards: &Shards) -> Self {
        Self {
            vhost: queue.config.vhost.clone(),
            spec: queue.spec.clone(),
            id: queue.addr.key.id,
            arrivals: stats.arrivals,
            dead_letter: queue.config.dead_letter.clone().map(|route| (route.exchange, route.routing_key)),
            max_length: queue.config.max_length,
            message_ttl: queue.config.message_ttl,
            kind: queue_type_name(queue.config.kind),
            replicas: shards.cluster().map(|cluster| cluster.report.read().replicas_of(queue.addr.shard)),
            owner: queue.owner,
            policy: queue.policies.ordinary.clone(),
            operator_policy: queue.policies.operator.clone(),
            delivery_limit: queue.config.delivery_limit,
            load: earlier.trend(Load::from(&stats), earlier.queues.get(&queue.addr.key.id)),
            ready_bytes: stats.ready_bytes + stats.backing_off_bytes,
            unacked_bytes: stats.unacked_bytes,
            consumers: stats.consumers,
            oldest: stats.oldest,
            fault: stats.fault,
            damaged: stats.damaged,
            flow_config: queue.config.flow.clone(),
            flow: stats.flow,
        }
    }

    /// The queue's ordinary policy and operator policy, merged.
    pub fn effective_policy(&self) -> Table {
        merge_policies(self.policy.as_deref(), self.operator_policy.as_deref())
    }
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExchangeReport {
    pub vhost: Arc<str>,
    pub spec: Arc<ExchangeSpec>,
    pub policy: Option<Arc<Policy>>,
    /// Its alternate exchange, with its policy applied.
    pub alternate: Option<String>,
    /// The messages that a delayed exchange holds.
    pub delayed: Option<u64>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConsumerReport {
    pub vhost: Arc<str>,
    pub queue: Arc<QueueSpec>,
    pub single_active: bool,
    pub stats: ConsumerStats,
}

/// What each node has counted of its clients, by vhost.
#[derive(Default)]
pub struct ClientTotals(HashMap<Arc<str>, Vec<(Option<u8>, VhostClients)>>);

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VhostReport {
    pub spec: VhostSpec,
    pub is_traced: bool,
    pub exchanges: usize,
    pub queues: usize,
    pub consumers: usize,
    pub connections: usize,
    pub channels: usize,
    /// The names of the queues that have stopped, or hold damaged messages.
    pub faulty_queues: Vec<String>,
    pub load: Trend<Load>,
    /// The nodes whose clients are counted.
    pub nodes: Vec<Option<u8>>,
    /// The traffic of each of `nodes`. Their samples differ in age, so add up the rates and not the trends.
    pub traffic: Vec<Trend<Traffic>>,
    pub churn: Churn,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NodeReport {
    /// When the broker started, in milliseconds since the Unix epoch.
    pub started_at: u64,
    pub disk_free: u64,
    pub disk_size: u64,
    pub disk_is_low: bool,
    /// Whether the broker has begun to stop, its store has failed, or it is cut off from its cluster.
    pub is_stopping: bool,
    /// Whether the node is out of touch with a majority of its cluster.
    pub is_cut_off: bool,
}

impl Admin {
    pub fn queues(&self, vhost: &str) -> Result<Vec<QueueReport>> {
        let earlier = self.0.earlier_sample();
        let mut reports = Vec::new();
        let vhost = self.0.vhost(vhost)?;
        vhost.visit_queues(&self.0.shards, |queue, stats| {
            reports.extend((!queue.is_for_replies()).then(|| QueueReport::new(queue, stats, &earlier, &self.0.shards)));
        });
        Ok(reports)
    }

    pub fn queue(&self, vhost: &str, name: &str) -> Result<QueueReport> {
        let vhost = self.0.vhost(vhost)?;
        let topology = vhost.read();
        let queue = topology.queue(name)?;
        Ok(QueueReport::new(queue, self.0.shards.queue_stats(queue.addr), &self.0.earlier_sample(), &self.0.shards))
    }

    pub fn exchanges(&self, vhost: &str) -> Result<Vec<ExchangeReport>> {
        let vhost = self.0.vhost(vhost)?;
        let mut reports = Vec::new();
        vhost.visit_exchanges(|exchange| reports.push(self.describe_exchange(&vhost.name, exchange)));
        Ok(reports)
    }

    pub fn exchange(&self, vhost: &str, name: &str) -> Result<ExchangeReport> {
        let vhost = self.0.vhost(vhost)?;
        Ok(self.describe_exchange(&vhost.name, vhost.read().exchange(name)?))
    }

    fn describe_exchange(&self, vhost: &Arc<str>, exchange: &Exchange) -> ExchangeReport {
        let waiting = exchange.delay_queue.map(|addr| self.0.shards.queue_stats(addr));
        let delayed = waiting.map(|stats| stats.ready + stats.leaving);
        let Exchange { spec, policy, alternate, .. } = exchange;
        ExchangeReport {
            vhost: vhost.clone(),
            spec: spec.clone(),
            policy: policy.clone(),
            alternate: alternate.clone(),
            delayed,
        }
    }

    /// The consumers of one queue, or of all queues in the vhost.
    pub fn consumers(&self, vhost: &str, queue: Option<&str>) -> Result<Vec<ConsumerReport>> {
        let vhost = self.0.vhost(vhost)?;
        let mut reports = Vec::new();
        let mut add = |queue: &Queue| {
            let all = self.0.shards.consumer_stats(queue.addr);
            reports.extend(all.into_iter().map(|stats| ConsumerReport {
                vhost: vhost.name.clone(),
                queue: queue.spec.clone(),
                single_active: queue.config.single_active_consumer,
                stats,
            }));
        };
        match queue {
            Some(name) => add(vhost.read().queue(name)?),
            None => vhost.visit_queues(&self.0.shards, |queue, stats| {
                if stats.consumers > 0 && !queue.is_for_replies() {
                    add(queue);
                }
            }),
        }
        Ok(reports)
    }

    /// Counts the clients of all running nodes, for [`Self::vhost_reports`].
    pub async fn client_totals(&self) -> ClientTotals {
        let mut totals = ClientTotals::default();
        for (node, clients) in self.0.ask_all(CountClients).await.found {
            totals.0.entry(clients.vhost.clone()).or_default().push((node, clients));
        }
        totals
    }

    /// The totals of each vhost that is `wanted`, by name.
    pub fn vhost_reports(&self, clients: &ClientTotals, wanted: impl Fn(&str) -> bool) -> Vec<VhostReport> {
        let earlier = self.0.earlier_sample();
        let vhosts = self.0.all_vhosts().into_iter().filter(|vhost| wanted(&vhost.name));
        let reports = vhosts.map(|vhost| {
            let (spec, exchanges, counters, churn) = {
                let topology = vhost.read();
                (
                    self.0.effective_spec(topology.spec()),
                    topology.exchange_count(),
                    topology.counters_of_deleted(),
                    topology.churn,
                )
            };
            let before = earlier.vhosts.get(&vhost.id);
            let mut report = VhostReport {
                is_traced: vhost.is_traced(),
                spec,
                exchanges,
                churn,
                queues: 0,
                consumers: 0,
                connections: 0,
                channels: 0,
                faulty_queues: Vec::new(),
                load: earlier.trend(Load { counters, ..Load::default() }, before.map(|before| &before.0)),
                nodes: Vec::new(),
                traffic: Vec::new(),
            };
            vhost.visit_queues(&self.0.shards, |queue, stats| {
                report.load.now += &Load::from(&stats);
                if !queue.is_for_replies() {
                    report.queues += 1;
                    report.consumers += stats.consumers;
                    if stats.fault.is_some() || stats.damaged > 0 {
                        report.faulty_queues.push(queue.spec.name.clone());
                    }
                }
            });
            for (node, clients) in clients.0.get(&vhost.name).into_iter().flatten() {
                report.nodes.push(*node);
                report.traffic.push(clients.traffic);
                report.connections += clients.connections;
                report.channels += clients.channels;
                report.churn.connections_opened += clients.connections_opened;
                report.churn.channels_opened += clients.channels_opened;
            }
            report
        });
        reports.collect()
    }

    pub fn node(&self) -> NodeReport {
        let health = &self.0.environment.health;
        NodeReport {
            started_at: self.0.started_at,
            disk_free: health.free_bytes.load(Relaxed),
            disk_size: health.disk_size.get().copied().unwrap_or(0),
            disk_is_low: health.disk_is_low(),
            is_cut_off: self.0.shards.lease().is_none(),
            is_stopping: self.0.sessions.is_closed()
                || self.0.shards.lease().is_none()
                || health.failed_with().is_some(),
        }
    }
}
