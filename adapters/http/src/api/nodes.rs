//! The nodes, with the resource use of their processes.

use axum::http::StatusCode;
use axum::response::Response;
use crossdock_core::MemoryUse;
use crossdock_core::admin::ProcessReport;
use futures_util::future::join_all;
use serde_json::{Value as Json, json};

use super::cluster::node_name;
use super::overview::{RABBITMQ_VERSION, exchange_types};
use crate::caller::Caller;
use crate::error::{ApiError, Result};

/// Reported as `proc_total`. Tasks have no limit, but tools read a missing limit as zero.
const MAX_TASKS: i32 = i32::MAX;

pub(super) struct NodeInfo {
    pub name: String,
    pub is_running: bool,
    /// `None` if the node does not answer.
    pub process: Option<ProcessReport>,
}

/// Whether `given` names the node. `rabbit@HOST` is accepted too, since monitoring scripts build the name that way.
fn is_named(name: &str, given: &str) -> bool {
    name == given || given.strip_prefix("rabbit@").is_some_and(|host| name.strip_prefix("crossdock@") == Some(host))
}

/// The id of the node in the path. It is `None` if the path names this node, or none.
pub(super) fn in_path(caller: &Caller) -> Result<Option<u8>> {
    let Some(given) = caller.optional_segment("node").filter(|given| !is_named(&caller.node.name, given)) else {
        return Ok(None);
    };
    let found = caller.admin.cluster().nodes.into_iter().find(|node| is_named(&node_name(node.id), given));
    found.map(|node| Some(node.id)).ok_or_else(|| no_node(given))
}

fn no_node(name: &str) -> ApiError {
    ApiError::not_found(format!("no node '{name}'"))
}

/// The node in the path. If the path has none, all nodes, sorted by name.
pub(super) async fn find(caller: &Caller) -> Result<Vec<NodeInfo>> {
    caller.require_monitor()?;
    let is_wanted = |name: &str| caller.optional_segment("node").is_none_or(|given| is_named(name, given));
    let cluster = caller.admin.cluster();
    let others = cluster.nodes.iter().filter(|node| Some(node.id) != cluster.node && is_wanted(&node_name(node.id)));
    let mut nodes = join_all(others.map(|node| async {
        let process = if node.running { caller.admin.process_of(Some(node.id)).await.ok() } else { None };
        NodeInfo { name: node_name(node.id), is_running: node.running, process }
    }))
    .await;
    if is_wanted(&caller.node.name) {
        let process = caller.admin.process_of(None).await?;
        nodes.push(NodeInfo { name: caller.node.name.clone(), is_running: true, process: Some(process) });
    }
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(nodes)
}

async fn find_one(caller: &Caller) -> Result<NodeInfo> {
    find(caller).await?.pop().ok_or_else(|| no_node(caller.segment("node")))
}

pub(crate) async fn list(caller: Caller) -> Result<Response> {
    let nodes = find(&caller).await?;
    caller.list(move |caller| Ok(nodes.iter().map(|node| describe(caller, node)).collect())).await
}

pub(crate) async fn show(caller: Caller) -> Result<Response> {
    caller.show(&describe(&caller, &find_one(&caller).await?))
}

/// Only the control socket serves this, since a node that is stopped from afar cannot be started from there.
pub(crate) async fn stop(caller: Caller) -> Result<StatusCode> {
    if !caller.is_owner {
        return Err(ApiError::unauthorized("Only the control socket stops a node"));
    }
    caller.audit_log().log_change("node stopped", None, "");
    caller.node.stop_requested.cancel();
    Ok(StatusCode::ACCEPTED)
}

/// RabbitMQ breaks the total down by Erlang's categories. Here all is `other_system`.
pub(crate) async fn memory<const RELATIVE: bool>(caller: Caller) -> Result<Response> {
    let memory = match find_one(&caller).await?.process.and_then(|process| process.resident_bytes) {
        None => json!("not_available"),
        Some(_) if RELATIVE => json!({ "total": 100, "other_system": 100 }),
        Some(bytes) => json!({ "strategy": "rss", "total": { "rss": bytes }, "other_system": bytes }),
    };
    caller.show(&json!({ "memory": memory }))
}

fn memory_uses(process: &ProcessReport) -> Json {
    MemoryUse::ALL.iter().zip(&process.memory_uses).map(|(usage, &bytes)| (usage.name(), bytes)).collect()
}

fn describe(caller: &Caller, NodeInfo { name, is_running, process }: &NodeInfo) -> Json {
    let Some(process) = process else { return json!({ "name": name, "type": "disc", "running": is_running }) };
    let mut row = json!({
        "name": name,
        "type": "disc",
        "running": is_running,
        "uptime": process.uptime.as_millis() as u64,
        "os_pid": process.id.to_string(),
        "processors": process.processors,
        "run_queue": process.queued_tasks,
        "proc_used": process.tasks,
        "proc_total": MAX_TASKS,
        "fd_used": process.open_files,
        "fd_total": process.max_files,
        "connections": process.connections,
        // The HTTP connection of this request counts too.
        "sockets_used": process.connections + 1,
        "sockets_total": process.max_files,
        "mem_used": process.resident_bytes,
        "mem_limit": process.memory_limit,
        "mem_alarm": process.memory_is_short,
        "mem_budget": memory_uses(process),
        "mem_calculation_strategy": "rss",
        "disk_free": process.disk_free,
        "disk_free_limit": process.disk_free_floor,
        "disk_free_alarm": process.disk_is_low,
        "rabbitmq_version": RABBITMQ_VERSION,
        "rates_mode": "basic",
        "exchange_types": exchange_types(),
        "partitions": [],
        "cluster_links": [],
        "enabled_plugins": [],
    });
    if *name == caller.node.name {
        row["being_drained"] = caller.admin.node().is_stopping.into();
        row["db_dir"] = caller.broker.options().data_dir.to_string_lossy().into();
        row["applications"] = json!([{
            "name": "crossdock",
            "description": "A fast, crash-safe message broker for AMQP, MQTT, STOMP and gRPC",
            "version": env!("CARGO_PKG_VERSION"),
        }]);
    }
    row
}
