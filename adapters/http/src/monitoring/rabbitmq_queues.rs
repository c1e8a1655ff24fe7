//! The metrics of queues under RabbitMQ's names: as totals, for each queue, or by family.

use crossdock_core::admin::QueueReport;

use super::exposition::{Exposition, Metric, format_labels};
use super::objects::{SeriesBudget, backlog};
use super::rabbitmq::HELP;

struct QueueMetric {
    name: &'static str,
    /// Its name on the detailed path, and the families that have it there.
    detailed_name: &'static str,
    families: &'static [&'static str],
    read: fn(&&QueueReport) -> f64,
}

macro_rules! metric {
    ($name:literal, $families:expr, |$queue:ident| $value:expr) => {
        QueueMetric {
            name: concat!("rabbitmq_queue_", $name),
            detailed_name: concat!("rabbitmq_detailed_queue_", $name),
            families: $families,
            read: |$queue| $value as f64,
        }
    };
}

const COARSE: &[&str] = &["queue_coarse_metrics"];
const SIZES: &[&str] = &["queue_metrics"];
const DELIVERIES: &[&str] = &["queue_delivery_metrics"];

const GAUGES: [QueueMetric; 7] = [
    metric!("messages", COARSE, |it| it.load.now.messages()),
    metric!("messages_ready", COARSE, |it| it.load.now.ready),
    metric!("messages_unacked", COARSE, |it| it.load.now.unacked),
    metric!("consumers", &["queue_consumer_count", "queue_metrics"], |it| it.consumers),
    metric!("messages_bytes", SIZES, |it| it.ready_bytes + it.unacked_bytes),
    metric!("messages_ready_bytes", SIZES, |it| it.ready_bytes),
    metric!("messages_unacked_bytes", SIZES, |it| it.unacked_bytes),
];

/// These have no totals, which would fall with each queue that is deleted. The `rabbitmq_global_` counters stand in.
const COUNTERS: [QueueMetric; 8] = [
    metric!("messages_published_total", &["queue_exchange_metrics"], |it| it.load.now.counters.published),
    metric!("messages_delivered_ack_total", DELIVERIES, |it| it.load.now.counters.delivered),
    metric!("messages_delivered_total", DELIVERIES, |it| it.load.now.counters.delivered_auto_ack),
    metric!("messages_redelivered_total", DELIVERIES, |it| it.load.now.counters.redelivered),
    metric!("messages_acked_total", DELIVERIES, |it| it.load.now.counters.acked),
    metric!("get_ack_total", DELIVERIES, |it| it.load.now.counters.fetched),
    metric!("get_total", DELIVERIES, |it| it.load.now.counters.fetched_auto_ack),
    metric!("get_empty_total", DELIVERIES, |it| it.load.now.counters.fetched_empty),
];

pub(super) fn write_totals(page: &Exposition<'_>, queues: &[QueueReport]) {
    for metric in &GAUGES {
        page.gauge(metric.name, HELP, &[], queues.iter().fold(0.0, |sum, queue| sum + (metric.read)(&queue)));
    }
}

pub(super) fn write_each(page: &mut Exposition<'_>, queues: &[QueueReport], max_series: usize) {
    let columns: Vec<_> = GAUGES.iter().chain(&COUNTERS).map(|it| (it.name, HELP, it.read)).collect();
    write_table(page, &columns, queues, max_series);
}

pub(super) fn write_families(page: &mut Exposition<'_>, queues: &[QueueReport], wanted: &[String], max_series: usize) {
    let is_wanted = |metric: &&QueueMetric| wanted.iter().any(|family| metric.families.contains(&family.as_str()));
    let metrics = GAUGES.iter().chain(&COUNTERS).filter(is_wanted);
    let columns: Vec<_> = metrics.map(|it| (it.detailed_name, HELP, it.read)).collect();
    if !columns.is_empty() {
        write_table(page, &columns, queues, max_series);
    }
}

fn write_table<'a>(
    page: &mut Exposition<'_>,
    columns: &[Metric<&'a QueueReport>],
    queues: &'a [QueueReport],
    max_series: usize,
) {
    let rows = queues.iter().map(|it| (format_labels(&[("vhost", &it.vhost), ("queue", &it.spec.name)]), it));
    let mut budget = SeriesBudget { left: max_series, omitted: 0 };
    budget.write(page, (columns, rows.collect()), max_series, |it| backlog(it) + it.load.now.unacked);
    budget.report(page);
}
