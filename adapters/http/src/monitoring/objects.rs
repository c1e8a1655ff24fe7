//! The series of each queue, consumer group and delayed exchange, up to `http.metrics_max_series`.

use std::cmp::Reverse;
use std::time::{SystemTime, UNIX_EPOCH};

use crossdock_core::admin::{Admin, QueueReport};
use crossdock_core::topics::{GroupReport, TopicReport};
use crossdock_core::{Counters, FlowStats, HeldBy};

use super::exposition::{Exposition, Metric, format_labels};

struct Queue {
    report: QueueReport,
    age_seconds: f64,
}

impl Queue {
    fn counters(&self) -> &Counters {
        &self.report.load.now.counters
    }
}

#[rustfmt::skip]
const QUEUE_METRICS: [Metric<Queue>; 15] = [
    ("crossdock_queue_messages", "All messages that it holds.", |it| it.report.load.now.messages() as f64),
    ("crossdock_queue_messages_ready", "Messages that wait, or that a stream retains.",
        |it| it.report.load.now.ready as f64),
    ("crossdock_queue_messages_unacked", "Messages that consumers hold.", |it| it.report.load.now.unacked as f64),
    ("crossdock_queue_dead_letters_pending", "Dead letters that no target has taken yet.",
        |it| it.report.load.now.dead_letters as f64),
    ("crossdock_queue_bytes", "The size of all bodies.", |it| (it.report.ready_bytes + it.report.unacked_bytes) as f64),
    ("crossdock_queue_oldest_message_age_seconds", "Since the oldest message arrived, or 0.", |it| it.age_seconds),
    ("crossdock_queue_consumers", "Subscribed consumers.", |it| it.report.consumers as f64),
    ("crossdock_queue_stopped", "1 if its next message cannot be read.", |it| it.report.fault.is_some().into()),
    ("crossdock_queue_published_total", "Messages that it took.", |it| it.counters().published as f64),
    ("crossdock_queue_delivered_total", "Messages sent to consumers.", |it| deliveries(it.counters()) as f64),
    ("crossdock_queue_redelivered_total", "Deliveries that were not the first.", |it| it.counters().redelivered as f64),
    ("crossdock_queue_acked_total", "Messages acknowledged by consumers.", |it| it.counters().acked as f64),
    ("crossdock_queue_dead_lettered_total", "Dead letters that reached a queue.", |it| it.counters().dead_lettered as f64),
    ("crossdock_queue_dropped_total", "Expired, rejected or pushed out, and gone.", |it| it.counters().dropped as f64),
    ("crossdock_queue_refused_total", "Messages turned away while it was full.", |it| it.counters().refused as f64),
];

/// Only the queues that use flow control have these, so that the others cost no more series.
#[rustfmt::skip]
const FLOW_METRICS: [Metric<FlowStats>; 3] = [
    ("crossdock_queue_paused", "1 while it is paused.", |it| it.is_paused().into()),
    ("crossdock_queue_tenants", "The values of its fair key that it keeps track of.", |it| it.tenants as f64),
    ("crossdock_queue_messages_unindexed", "Messages that have no place in its turns yet.", |it| it.unindexed as f64),
];

const HELD_BACK_METRICS: [Metric<u64>; 1] = [(
    "crossdock_queue_held_back_seconds_total",
    "The time for which a pause or a limit has held its deliveries back.",
    |&millis| millis as f64 / 1000.0,
)];

const GROUP_METRICS: [Metric<GroupReport>; 5] = [
    ("crossdock_group_paused", "1 while it is paused.", |it| it.is_paused.into()),
    ("crossdock_group_lag_messages", "Messages that the group is not done with.", |it| it.lag as f64),
    ("crossdock_group_pending_messages", "Messages that are held, or wait for a retry.", |it| it.pending as f64),
    ("crossdock_group_consumers", "Subscribers and waiting polls.", |it| it.consumers as f64),
    ("crossdock_group_unread_total", "Removed by retention before the group was done.", |it| it.unread as f64),
];

const DELAY_METRICS: [Metric<u64>; 1] =
    [("crossdock_exchange_messages_delayed", "Messages that wait for their time.", |&count| count as f64)];

pub(super) fn deliveries(counters: &Counters) -> u64 {
    counters.delivered + counters.delivered_auto_ack + counters.fetched + counters.fetched_auto_ack
}

/// The messages that wait for a consumer. What a stream retains does not count.
pub(super) fn backlog(queue: &QueueReport) -> u64 {
    if queue.kind == "stream" { 0 } else { queue.load.now.ready }
}

pub(super) struct SeriesBudget {
    pub left: usize,
    pub omitted: usize,
}

impl SeriesBudget {
    /// Writes at most `share` series. If not all fit, the objects with the highest `rank` are kept.
    pub(super) fn write<T>(
        &mut self,
        page: &mut Exposition<'_>,
        (columns, mut rows): (&[Metric<T>], Vec<(String, T)>),
        share: usize,
        rank: fn(&T) -> u64,
    ) {
        let room = share / columns.len();
        if rows.len() > room {
            rows.select_nth_unstable_by(room, |a, b| (Reverse(rank(&a.1)), &a.0).cmp(&(Reverse(rank(&b.1)), &b.0)));
            self.omitted += (rows.len() - room) * columns.len();
            rows.truncate(room);
        }
        self.left -= rows.len() * columns.len();
        page.table(columns, &rows);
    }

    pub(super) fn report(&self, page: &Exposition<'_>) {
        page.gauge(
            "crossdock_series_omitted",
            "Series left out for http.metrics_max_series.",
            &[],
            self.omitted as f64,
        );
    }
}

fn write_flow(page: &mut Exposition<'_>, queues: &[QueueReport], budget: &mut SeriesBudget) {
    let (mut states, mut times) = (Vec::new(), Vec::new());
    for queue in queues {
        let held_back = queue.load.now.counters.held_back;
        if queue.flow_config.is_none() && !queue.flow.is_paused() && held_back.iter().all(|&millis| millis == 0) {
            continue;
        }
        let labels = format_labels(&[("vhost", &queue.vhost), ("queue", &queue.spec.name), ("type", queue.kind)]);
        let with_reason = |held_by: &HeldBy| format!("{labels},reason=\"{}\"", held_by.name());
        times.extend(HeldBy::ALL.iter().map(with_reason).zip(held_back));
        states.push((labels, queue.flow));
    }
    budget.write(
        page,
        (&FLOW_METRICS, states),
        budget.left / 8,
        |it| if it.is_paused() { u64::MAX } else { it.tenants },
    );
    budget.write(page, (&HELD_BACK_METRICS, times), budget.left / 8, |&millis| millis);
}

pub(super) fn write(
    page: &mut Exposition<'_>,
    admin: &Admin,
    queues: Vec<QueueReport>,
    topics: Vec<TopicReport>,
    max_series: usize,
) {
    let vhosts = admin.vhosts();
    let exchanges = vhosts.iter().flat_map(|vhost| admin.exchanges(&vhost.name).unwrap_or_default());
    let delays: Vec<_> = exchanges
        .filter_map(|it| {
            it.delayed.map(|count| (format_labels(&[("vhost", &it.vhost), ("exchange", &it.spec.name)]), count))
        })
        .collect();
    let delayed = delays.iter().map(|(_, count)| *count).chain(topics.iter().map(|topic| topic.delayed)).sum::<u64>();
    page.gauge("crossdock_messages_delayed", "Messages that wait for their time.", &[], delayed as f64);

    let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64);
    let mut budget = SeriesBudget { left: max_series, omitted: 0 };
    write_flow(page, &queues, &mut budget);
    let queues = queues.into_iter().map(|report| {
        let labels = format_labels(&[("vhost", &report.vhost), ("queue", &report.spec.name), ("type", report.kind)]);
        (labels, Queue { age_seconds: now.saturating_sub(report.oldest.unwrap_or(now)) as f64 / 1000.0, report })
    });

    let groups = topics.into_iter().flat_map(|TopicReport { vhost, name, groups, .. }| {
        groups
            .into_iter()
            .map(move |it| (format_labels(&[("vhost", &vhost), ("topic", &name), ("group", &it.name)]), it))
    });

    budget.write(page, (&DELAY_METRICS, delays), budget.left / 4, |&count| count);
    budget.write(page, (&GROUP_METRICS, groups.collect()), budget.left / 2, |it| it.lag);
    budget.write(page, (&QUEUE_METRICS, queues.collect()), budget.left, |it| {
        backlog(&it.report) + it.report.load.now.unacked + it.report.load.now.dead_letters
    });
    budget.report(page);
}
