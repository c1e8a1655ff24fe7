//! `/metrics/rabbitmq`: totals under the names of RabbitMQ's aggregated endpoint, which its Overview dashboard and
//! common alerts use.

use crossdock_core::admin::{Count, MetricsSnapshot, ProtocolReport, QueueReport};

use super::exposition::Exposition;
use super::{objects, rabbitmq_queues};
use crate::api::overview::{RABBITMQ_VERSION, name_of_cluster};
use crate::connection::Context;

pub(super) const HELP: &str = "As in RabbitMQ.";

pub(super) fn write_identity(page: &Exposition<'_>, context: &Context, endpoint: &str) {
    let node = &*context.node.name;
    let cluster = name_of_cluster(&context.broker.admin(), node);
    let identity = [("rabbitmq_node", node), ("rabbitmq_cluster", &cluster), ("rabbitmq_endpoint", endpoint)];
    page.gauge("rabbitmq_identity_info", HELP, &identity, 1.0);
    let versions = [("rabbitmq_version", RABBITMQ_VERSION), ("erlang_version", "none")];
    page.gauge("rabbitmq_build_info", HELP, &versions, 1.0);
}

/// With `per_object`, the metrics of queues have a series for each queue in place of their total.
pub(super) fn write(page: &mut Exposition<'_>, context: &Context, per_object: bool) {
    let snapshot = context.broker.admin().metrics_snapshot(["http"]);
    write_identity(page, context, if per_object { "per-object" } else { "aggregated" });
    if per_object {
        rabbitmq_queues::write_each(page, &snapshot.queues, context.node.metrics_max_series);
    } else {
        rabbitmq_queues::write_totals(page, &snapshot.queues);
    }
    write_gauges(page, context, &snapshot);
    write_counters(page, &snapshot);

    let all_sizes = snapshot.protocols.into_iter().map(|protocol| protocol.sizes).reduce(|mut all, one| {
        for (total, count) in all.counts.iter_mut().zip(one.counts) {
            *total += count;
        }
        all.sum += one.sum;
        all
    });
    page.histograms(
        "rabbitmq_message_size_bytes",
        HELP,
        1.0,
        all_sizes.as_ref().map(|it| (String::new(), it)).as_slice(),
    );
}

fn write_gauges(page: &mut Exposition<'_>, context: &Context, snapshot: &MetricsSnapshot) {
    let process = context.broker.admin().process();
    let queues = |read_stat: fn(&QueueReport) -> u64| Some(snapshot.queues.iter().map(read_stat).sum());
    let protocols = |read_stat: fn(&ProtocolReport) -> u64| Some(snapshot.protocols.iter().map(read_stat).sum());
    for (name, value) in [
        ("rabbitmq_erlang_uptime_seconds", Some(process.uptime.as_secs())),
        ("rabbitmq_process_resident_memory_bytes", process.resident_bytes),
        ("rabbitmq_resident_memory_limit_bytes", Some(process.memory_limit)),
        ("rabbitmq_alarms_memory_used_watermark", Some(process.memory_is_short.into())),
        ("rabbitmq_process_open_fds", process.open_files),
        ("rabbitmq_process_max_fds", process.max_files),
        ("rabbitmq_disk_space_available_bytes", Some(process.disk_free)),
        ("rabbitmq_disk_space_available_limit_bytes", Some(context.broker.options().disk_free_floor)),
        ("rabbitmq_alarms_free_disk_space_watermark", Some(process.disk_is_low.into())),
        ("rabbitmq_connections", protocols(|it| it.connections)),
        ("rabbitmq_channels", Some(snapshot.channels)),
        ("rabbitmq_queues", queues(|_| 1)),
        ("rabbitmq_consumers", queues(|it| it.consumers as u64)),
        ("rabbitmq_global_consumers", queues(|it| it.consumers as u64)),
        ("rabbitmq_global_publishers", protocols(|it| it.publishers)),
    ] {
        if let Some(value) = value {
            page.gauge(name, HELP, &[], value as f64);
        }
    }
}

fn write_counters(
    page: &mut Exposition<'_>,
    MetricsSnapshot { counters, churn, protocols, channels, .. }: &MetricsSnapshot,
) {
    let count = |what| protocols.iter().map(|protocol| protocol.count(what)).sum::<u64>();
    for (name, value) in [
        ("rabbitmq_global_messages_received_total", protocols.iter().flat_map(|it| &it.sizes.counts).sum()),
        ("rabbitmq_global_messages_routed_total", count(Count::Routed)),
        ("rabbitmq_global_messages_received_confirm_total", count(Count::ConfirmsAsked)),
        ("rabbitmq_global_messages_confirmed_total", count(Count::Confirmed)),
        ("rabbitmq_global_messages_unroutable_dropped_total", count(Count::UnroutableDropped)),
        ("rabbitmq_global_messages_unroutable_returned_total", count(Count::UnroutableReturned)),
        ("rabbitmq_global_messages_delivered_total", objects::deliveries(counters)),
        ("rabbitmq_global_messages_redelivered_total", counters.redelivered),
        ("rabbitmq_global_messages_delivered_consume_manual_ack_total", counters.delivered),
        ("rabbitmq_global_messages_delivered_consume_auto_ack_total", counters.delivered_auto_ack),
        ("rabbitmq_global_messages_delivered_get_manual_ack_total", counters.fetched),
        ("rabbitmq_global_messages_delivered_get_auto_ack_total", counters.fetched_auto_ack),
        ("rabbitmq_global_messages_get_empty_total", counters.fetched_empty),
        ("rabbitmq_global_messages_acknowledged_total", counters.acked),
        ("rabbitmq_queues_declared_total", churn.queues_declared),
        ("rabbitmq_queues_created_total", churn.queues_created),
        ("rabbitmq_queues_deleted_total", churn.queues_deleted),
        ("rabbitmq_connections_opened_total", count(Count::ConnectionsOpened)),
        ("rabbitmq_connections_closed_total", count(Count::ConnectionsClosed)),
        ("rabbitmq_channels_opened_total", churn.channels_opened),
        ("rabbitmq_channels_closed_total", churn.channels_opened.saturating_sub(*channels)),
    ] {
        page.counter(name, HELP, &[], value);
    }
}
