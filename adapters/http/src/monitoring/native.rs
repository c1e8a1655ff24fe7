//! `/metrics`: the series of the node and of each protocol, under crossdock's own names.

use crossdock_core::admin::{
    ClusterReport, Count, GroupReport, Histogram, MetricsSnapshot, ProtocolReport, QueueReport,
};
use crossdock_core::topics::TopicReport;
use crossdock_core::{HeldBy, MemoryUse};

use super::exposition::{Exposition, Metric, format_labels};
use super::objects;
use crate::connection::Context;

const MICROSECONDS: f64 = 1e6;

#[rustfmt::skip]
const PROTOCOL_METRICS: [Metric<ProtocolReport>; 13] = [
    ("crossdock_connections", "Open connections.", |it| it.connections as f64),
    ("crossdock_connections_blocked", "Connections that have published while the disk is low.", |it| it.blocked as f64),
    ("crossdock_publishers", "Open channels, or else connections, that have published.", |it| it.publishers as f64),
    ("crossdock_connections_opened_total", "Connections that logged in.", |it| it.count(Count::ConnectionsOpened) as f64),
    ("crossdock_connections_closed_total", "Connections that ended.", |it| it.count(Count::ConnectionsClosed) as f64),
    ("crossdock_messages_published_total", "Messages from publishers.", |it| it.sizes.counts.iter().sum::<u64>() as f64),
    ("crossdock_messages_routed_total", "Messages, once for each queue reached.", |it| it.count(Count::Routed) as f64),
    ("crossdock_messages_unroutable_dropped_total", "Messages that reached no queue and were dropped.",
        |it| it.count(Count::UnroutableDropped) as f64),
    ("crossdock_messages_unroutable_returned_total", "Messages that reached no queue and were handed back.",
        |it| it.count(Count::UnroutableReturned) as f64),
    ("crossdock_messages_confirmed_total", "Messages confirmed to publishers.", |it| it.count(Count::Confirmed) as f64),
    ("crossdock_messages_nacked_total", "Messages whose publishers were told that a queue is full.",
        |it| it.count(Count::Refused) as f64),
    ("crossdock_messages_delivered_total", "Messages sent to consumers.", |it| it.count(Count::Delivered) as f64),
    ("crossdock_messages_acked_total", "Messages acknowledged by consumers.", |it| it.count(Count::Acked) as f64),
];

#[rustfmt::skip]
const RAFT_METRICS: [Metric<(GroupReport, bool)>; 6] = [
    ("crossdock_raft_leader", "1 on the node that leads the group.", |(_, leads)| u8::from(*leads).into()),
    ("crossdock_raft_has_leader", "1 while this node knows a leader.", |(it, _)| u8::from(it.leader.is_some()).into()),
    ("crossdock_raft_term", "Goes up with each election.", |(it, _)| it.term as f64),
    ("crossdock_raft_members", "The nodes that keep the group's data.", |(it, _)| it.members.len() as f64),
    ("crossdock_raft_members_online", "Those of them that answer.", |(it, _)| it.online.len() as f64),
    ("crossdock_raft_committed_index", "The last entry that a majority has.", |(it, _)| it.committed as f64),
];

pub(super) fn write(page: &mut Exposition<'_>, context: &Context, topics: Vec<TopicReport>, max_series: usize) {
    let admin = context.broker.admin();
    // A protocol that has a listener gets its series before its first client. HTTPS gets them on first use.
    let mut protocols = Vec::new();
    for listener in context.node.listeners.read().iter() {
        if listener.protocol() != "https" && listener.adapter != crate::node::METRICS {
            protocols.push(listener.adapter);
        }
    }
    let snapshot = admin.metrics_snapshot(protocols);
    write_node(page, context, &snapshot);
    write_totals(page, &snapshot);
    write_protocols(page, snapshot.protocols);
    write_cluster(page, admin.cluster());
    objects::write(page, &admin, snapshot.queues, topics, max_series);
    page.record(|| admin.run_collectors());
}

fn write_node(page: &mut Exposition<'_>, context: &Context, snapshot: &MetricsSnapshot) {
    let admin = context.broker.admin();
    let node = admin.node();
    let process = admin.process();
    let identity = [("version", env!("CARGO_PKG_VERSION")), ("node", &context.node.name)];
    page.gauge("crossdock_build_info", "The version and the node's name.", &identity, 1.0);
    let floor = context.broker.options().disk_free_floor;
    for (name, help, value) in [
        ("crossdock_start_time_seconds", "When the broker started.", Some(node.started_at / 1000)),
        ("crossdock_disk_free_bytes", "Free space for the data folder.", Some(node.disk_free)),
        ("crossdock_disk_free_floor_bytes", "Publishers are blocked below this.", Some(floor)),
        ("crossdock_disk_alarm", "1 while publishers are blocked for lack of space.", Some(node.disk_is_low.into())),
        ("crossdock_disk_used_bytes", "The size of logs and indexes.", Some(snapshot.stored_bytes)),
        ("crossdock_memory_resident_bytes", "Memory in use.", process.resident_bytes),
        ("crossdock_memory_limit_bytes", "The budget for what clients make it hold.", Some(process.memory_limit)),
        ("crossdock_memory_alarm", "1 while clients wait for memory.", Some(process.memory_is_short.into())),
        ("crossdock_open_files", "Open files and sockets.", process.open_files),
        ("crossdock_max_files", "The limit on open files and sockets.", process.max_files),
    ] {
        if let Some(value) = value {
            page.gauge(name, help, &[], value as f64);
        }
    }
    for (usage, &bytes) in MemoryUse::ALL.iter().zip(&process.memory_uses) {
        page.gauge(
            "crossdock_memory_used_bytes",
            "What counts against the budget.",
            &[("use", usage.name())],
            bytes as f64,
        );
    }
    let cpu = process.cpu_seconds.map(|seconds| (String::new(), seconds));
    page.table(&[("crossdock_cpu_seconds_total", "Processor time used.", |&seconds| seconds)], cpu.as_slice());
    let syncs = [(String::new(), &snapshot.sync_times)];
    page.histograms("crossdock_sync_duration_seconds", "How long a sync of the log takes.", MICROSECONDS, &syncs);
    let holds = [(String::new(), &snapshot.lock_hold_times)];
    page.histograms("crossdock_lock_hold_duration_seconds", "How long a shard's lock is held.", MICROSECONDS, &holds);
    let waits = [(String::new(), &snapshot.lock_wait_times)];
    let help = "How long a thread waits for a shard's lock that another has.";
    page.histograms("crossdock_lock_wait_duration_seconds", help, MICROSECONDS, &waits);
}

fn write_cluster(page: &mut Exposition<'_>, cluster: ClusterReport) {
    let row = |group: GroupReport| {
        let name = group.shard.map_or("metadata".into(), |shard| format!("shard-{shard}"));
        let leads = group.leader == cluster.node;
        (format_labels(&[("group", &name)]), (group, leads))
    };
    page.table(&RAFT_METRICS, &cluster.groups.into_iter().map(row).collect::<Vec<_>>());
}

fn write_totals(page: &mut Exposition<'_>, snapshot: &MetricsSnapshot) {
    let sum = |read_stat: fn(&QueueReport) -> u64| snapshot.queues.iter().map(read_stat).sum::<u64>();
    for (name, help, value) in [
        ("crossdock_queues", "Queues and streams.", snapshot.queues.len() as u64),
        ("crossdock_queues_stopped", "Queues whose next message cannot be read.", sum(|it| it.fault.is_some().into())),
        ("crossdock_queues_paused", "Queues and streams that are paused.", sum(|it| it.flow.is_paused().into())),
        ("crossdock_messages_damaged", "Messages set aside, because they cannot be read.", sum(|it| it.damaged)),
        ("crossdock_channels", "Open channels.", snapshot.channels),
        ("crossdock_consumers", "Subscribed consumers.", sum(|it| it.consumers as u64)),
        ("crossdock_messages_ready", "Messages that wait in queues, but not in streams.", sum(objects::backlog)),
        ("crossdock_messages_unacked", "Messages that consumers hold.", sum(|it| it.load.now.unacked)),
        (
            "crossdock_dead_letters_pending",
            "Dead letters that no target has taken yet.",
            sum(|it| it.load.now.dead_letters),
        ),
    ] {
        page.gauge(name, help, &[], value as f64);
    }
    let counters = &snapshot.counters;
    for (name, help, value) in [
        ("crossdock_messages_redelivered_total", "Deliveries that were not the first.", counters.redelivered),
        ("crossdock_messages_dead_lettered_total", "Dead letters that reached a queue.", counters.dead_lettered),
        ("crossdock_messages_dropped_total", "Expired, rejected or pushed out, and gone.", counters.dropped),
        ("crossdock_messages_duplicate_total", "Dropped because their queue had seen their id.", counters.duplicates),
        ("crossdock_messages_unread_total", "Removed by retention before a group was done.", counters.unread),
        ("crossdock_transactions_undecided_total", "Half messages that no check decided.", counters.undecided),
    ] {
        page.counter(name, help, &[], value);
    }
    for (held_by, millis) in HeldBy::ALL.iter().zip(counters.held_back) {
        let help = "The time for which deliveries were held back, summed over all queues.";
        page.counter("crossdock_held_back_seconds_total", help, &[("reason", held_by.name())], millis / 1000);
    }
    for &(reason, count) in snapshot.refusals.iter().chain(&[("queue_full", counters.refused)]) {
        page.counter("crossdock_refusals_total", "What the broker turned away.", &[("reason", reason)], count);
    }
}

fn write_protocols(page: &mut Exposition<'_>, protocols: Vec<ProtocolReport>) {
    let rows: Vec<_> =
        protocols.into_iter().map(|report| (format_labels(&[("protocol", &report.name)]), report)).collect();
    page.table(&PROTOCOL_METRICS, &rows);
    let each = |read: fn(&ProtocolReport) -> &Histogram| {
        rows.iter().map(|(labels, report)| (labels.clone(), read(report))).collect::<Vec<_>>()
    };
    page.histograms("crossdock_message_size_bytes", "The bodies of published messages.", 1.0, &each(|it| &it.sizes));
    let help = "From reading a message to confirming it, for one message at a time on each connection.";
    page.histograms("crossdock_confirm_duration_seconds", help, MICROSECONDS, &each(|it| &it.confirm_times));
}
