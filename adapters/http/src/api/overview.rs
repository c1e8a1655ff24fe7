//! The overview of the whole broker, its version and its cluster name.

use axum::http::StatusCode;
use axum::response::Response;
use crossdock_core::admin::{Admin, Churn, ClientTotals, Definition, Parameter, Trend, VhostReport};
use serde_json::{Value as Json, json};

use super::history::Charts;
use super::{NO_CONTENT, stats};
use crate::body::JsonObject;
use crate::caller::Caller;
use crate::error::Result;
use crate::json;
use crate::listing::Fields;

/// The RabbitMQ release whose behaviour crossdock follows. Tools choose their requests by it.
pub(crate) const RABBITMQ_VERSION: &str = "4.2.0";

const CLUSTER_NAME: &str = "cluster_name";
const EXCHANGE_TYPES: [&str; 7] =
    ["direct", "fanout", "headers", "topic", "x-consistent-hash", "x-delayed-message", "x-local-random"];

pub(crate) fn write_versions(fields: &mut Fields<'_>) {
    fields.put("rabbitmq_version", RABBITMQ_VERSION);
    fields.put("product_name", "crossdock");
    fields.put("product_version", env!("CARGO_PKG_VERSION"));
}

pub(crate) fn name_of_cluster(admin: &Admin, node: &str) -> String {
    let parameter = admin.parameters().into_iter().find(|parameter| parameter.name == CLUSTER_NAME);
    parameter.and_then(|parameter| parameter.value.to_text()).unwrap_or_else(|| node.to_owned())
}

pub(super) fn exchange_types() -> Json {
    EXCHANGE_TYPES.iter().map(|name| json!({ "name": name, "enabled": true })).collect()
}

pub(crate) async fn overview(caller: Caller) -> Result<Response> {
    let job = caller.begin_job().await?;
    let clients = job.admin.client_totals().await;
    let charts = Charts::of_vhosts(&job, |name| is_counted(&job, name)).await?;
    job.blocking(move |caller| caller.object(|fields| write_overview(fields, caller, &clients, &charts))).await
}

/// The query parameter `vhost` narrows the totals to one.
fn is_counted(caller: &Caller, vhost: &str) -> bool {
    caller.query("vhost").is_none_or(|only| only == vhost) && caller.can_monitor_vhost(vhost)
}

fn write_overview(fields: &mut Fields<'_>, caller: &Caller, clients: &ClientTotals, charts: &Charts) {
    let vhosts = caller.admin.vhost_reports(clients, |name| is_counted(caller, name));
    let mut load = Trend::default();
    let mut traffic = Vec::new();
    for vhost in &vhosts {
        load += &vhost.load;
        traffic.extend_from_slice(&vhost.traffic);
    }
    let total = |count: fn(&VhostReport) -> usize| vhosts.iter().map(count).sum::<usize>();
    write_versions(fields);
    fields.put("management_version", RABBITMQ_VERSION);
    fields.put("erlang_version", "");
    fields.put("erlang_full_version", "");
    fields.put("cluster_name", name_of_cluster(&caller.admin, &caller.node.name));
    fields.put("node", fields.node);
    fields.put("rates_mode", "basic");
    fields.put("disable_stats", false);
    fields.put("enable_queue_totals", false);
    fields.put("is_op_policy_updating_enabled", true);
    fields.put("default_queue_type", caller.broker.options().default_queue_type.as_deref().unwrap_or("classic"));
    fields.put("cluster_tags", json!({}));
    fields.put("node_tags", json!({}));
    fields.put("exchange_types", exchange_types());
    fields.put_object("object_totals", |fields| {
        fields.put("connections", total(|vhost| vhost.connections));
        fields.put("channels", total(|vhost| vhost.channels));
        fields.put("consumers", total(|vhost| vhost.consumers));
        fields.put("exchanges", total(|vhost| vhost.exchanges));
        fields.put("queues", total(|vhost| vhost.queues));
    });
    fields.put_object("churn_rates", |fields| {
        let sum = |count: fn(&Churn) -> u64| vhosts.iter().map(|vhost| count(&vhost.churn)).sum::<u64>();
        let connections = sum(|churn| churn.connections_opened);
        let channels = sum(|churn| churn.channels_opened);
        fields.put("connection_created", connections);
        fields.put("connection_closed", connections.saturating_sub(total(|vhost| vhost.connections) as u64));
        fields.put("channel_created", channels);
        fields.put("channel_closed", channels.saturating_sub(total(|vhost| vhost.channels) as u64));
        fields.put("queue_declared", sum(|churn| churn.queues_declared));
        fields.put("queue_created", sum(|churn| churn.queues_created));
        fields.put("queue_deleted", sum(|churn| churn.queues_deleted));
    });
    // Statistics are read straight from their counters, so no event is ever queued.
    fields.put("statistics_db_event_queue", 0);
    fields.put_object("queue_totals", |fields| stats::put_total_depths(fields, &load, charts));
    stats::put_total_message_stats(fields, &load, &traffic, charts);
    write_listeners(fields, caller);
}

/// Only a user who may monitor sees the listeners. `contexts` is RabbitMQ's word for those that serve HTTP.
fn write_listeners(fields: &mut Fields<'_>, caller: &Caller) {
    let node = &caller.node.name;
    let mut listeners = Vec::new();
    let mut contexts = Vec::new();
    if caller.require_monitor().is_ok() {
        for listener in caller.node.listeners.read().iter() {
            let port = listener.address.port();
            listeners.push(json!({
                "node": node, "protocol": listener.protocol(), "ip_address": listener.address.ip(), "port": port,
                "tls": listener.tls,
            }));
            if listener.adapter == "http" {
                let path = Some(&*caller.node.path_prefix).filter(|prefix| !prefix.is_empty()).unwrap_or("/");
                contexts.push(json!({
                    "node": node, "description": "Management HTTP API", "path": path, "port": port.to_string(),
                }));
            }
        }
    }
    fields.put("contexts", contexts);
    fields.put("listeners", listeners);
}

pub(crate) async fn version() -> Response {
    json::response(&RABBITMQ_VERSION)
}

/// Tells a tool how to log in.
pub(crate) async fn auth() -> Response {
    json::response(&json!({ "oauth_enabled": false }))
}

/// For the lists of things that only RabbitMQ has, such as extensions.
pub(crate) async fn empty_list(caller: Caller) -> Result<Response> {
    caller.list(|_| Ok(Vec::<Json>::new())).await
}

pub(crate) async fn cluster_name(caller: Caller) -> Result<Response> {
    caller.show(&json!({ "name": name_of_cluster(&caller.admin, &caller.node.name) }))
}

pub(crate) async fn rename_cluster(caller: Caller, body: JsonObject) -> Result<StatusCode> {
    caller.require_administrator()?;
    let parameter = Parameter { name: CLUSTER_NAME.into(), value: body.required_text("name")?.into() };
    caller.admin.define(Definition::Parameter(parameter)).await?;
    Ok(NO_CONTENT)
}
