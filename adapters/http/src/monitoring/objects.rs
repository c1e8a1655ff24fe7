//! The series of each queue, group and delayed exchange, as far as the cap allows.

use std::cmp::Reverse;
use std::time::{SystemTime, UNIX_EPOCH};

use crossdock_core::Counters;
use crossdock_core::admin::{Admin, QueueReport};
use crossdock_core::topics::{GroupReport, TopicReport};

use super::page::{Column, Page, join};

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
const OF_QUEUES: [Column<Queue>; 15] = [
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

const OF_GROUPS: [Column<GroupReport>; 4] = [
    ("crossdock_group_lag_messages", "Messages that the group is not done with.", |it| it.lag as f64),
    ("crossdock_group_pending_messages", "Messages that are held, or wait for a retry.", |it| it.pending as f64),
    ("crossdock_group_consumers", "Subscribers and waiting polls.", |it| it.consumers as f64),
    ("crossdock_group_unread_total", "Removed by retention before the group was done.", |it| it.unread as f64),
];

const OF_DELAYS: [Column<u64>; 1] =
    [("crossdock_exchange_messages_delayed", "Messages that wait for their time.", |&count| count as f64)];

pub(super) fn deliveries(counters: &Counters) -> u64 {
    counters.delivered + counters.delivered_auto_ack + counters.fetched + counters.fetched_auto_ack
}

/// What a stream retains is not waiting for anyone.
pub(super) fn backlog(queue: &QueueReport) -> u64 {
    if queue.kind == "stream" { 0 } else { queue.load.now.ready }
}

struct Cap {
    left: usize,
    omitted: usize,
}

impl Cap {
    /// Writes up to `share` series. If they do not all fit, the objects with the most `urgency` stay.
    fn write<T>(
        &mut self,
        page: &mut Page<'_>,
        (columns, mut rows): (&[Column<T>], Vec<(String, T)>),
        share: usize,
        urgency: fn(&T) -> u64,
    ) {
        let room = share / columns.len();
        if rows.len() > room {
            rows.select_nth_unstable_by(room, |a, b| {
                (Reverse(urgency(&a.1)), &a.0).cmp(&(Reverse(urgency(&b.1)), &b.0))
            });
            self.omitted += (rows.len() - room) * columns.len();
            rows.truncate(room);
        }
        self.left -= rows.len() * columns.len();
        page.table(columns, &rows);
    }
}

pub(super) fn write(
    page: &mut Page<'_>,
    admin: &Admin,
    queues: Vec<QueueReport>,
    topics: Vec<TopicReport>,
    max_series: usize,
) {
    let vhosts = admin.vhosts();
    let exchanges = vhosts.iter().flat_map(|vhost| admin.exchanges(&vhost.name).unwrap_or_default());
    let delays: Vec<_> = exchanges
        .filter_map(|it| it.delayed.map(|count| (join(&[("vhost", &it.vhost), ("exchange", &it.spec.name)]), count)))
        .collect();
    let delayed = delays.iter().map(|(_, count)| *count).chain(topics.iter().map(|topic| topic.delayed)).sum::<u64>();
    page.gauge("crossdock_messages_delayed", "Messages that wait for their time.", &[], delayed as f64);

    let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64);
    let queues = queues.into_iter().map(|report| {
        let labels = join(&[("vhost", &report.vhost), ("queue", &report.spec.name), ("type", report.kind)]);
        (labels, Queue { age_seconds: now.saturating_sub(report.oldest.unwrap_or(now)) as f64 / 1000.0, report })
    });

    let groups = topics.into_iter().flat_map(|TopicReport { vhost, name, groups, .. }| {
        groups.into_iter().map(move |it| (join(&[("vhost", &vhost), ("topic", &name), ("group", &it.name)]), it))
    });

    let mut cap = Cap { left: max_series, omitted: 0 };
    cap.write(page, (&OF_DELAYS, delays), cap.left / 4, |&count| count);
    cap.write(page, (&OF_GROUPS, groups.collect()), cap.left / 2, |it| it.lag);
    cap.write(page, (&OF_QUEUES, queues.collect()), cap.left, |it| {
        backlog(&it.report) + it.report.load.now.unacked + it.report.load.now.dead_letters
    });
    page.gauge("crossdock_series_omitted", "Series left out for http.metrics_max_series.", &[], cap.omitted as f64);
}
