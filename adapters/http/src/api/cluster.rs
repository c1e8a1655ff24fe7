//! The nodes and Raft groups of a cluster.

use axum::http::StatusCode;
use axum::response::Response;
use crossdock_core::admin::GroupReport;
use serde_json::{Value as Json, json};

use super::NO_CONTENT;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::listing::Fields;

pub(crate) fn node_name(id: u8) -> String {
    format!("crossdock@{id}")
}

fn names(ids: &[u8]) -> Vec<String> {
    ids.iter().copied().map(node_name).collect()
}

/// Writes which nodes hold a queue.
pub(super) fn write_replicas(fields: &mut Fields<'_>, replicas: Option<&GroupReport>) {
    let Some(replicas) = replicas else { return fields.put("node", fields.node) };
    fields.put("node", replicas.leader.or(replicas.members.first().copied()).map(node_name));
    fields.put("leader", replicas.leader.map(node_name));
    fields.put("members", names(&replicas.members));
    fields.put("online", names(&replicas.online));
}

/// The Raft groups that would lose their majority if this node stopped.
pub(super) fn critical_groups(caller: &Caller) -> Vec<Json> {
    let cluster = caller.admin.cluster();
    let is_critical = |group: &&GroupReport| {
        cluster.node.is_some_and(|own| group.online.contains(&own))
            && 2 * (group.online.len() - 1) <= group.members.len()
    };
    cluster.groups.iter().filter(is_critical).map(describe).collect()
}

fn describe(group: &GroupReport) -> Json {
    let GroupReport { shard, leader, term, members, learners, online, committed, .. } = group;
    json!({
        "shard": shard, "leader": leader, "term": term, "members": members, "learners": learners, "online": online,
        "committed": committed,
    })
}

pub(crate) async fn show(caller: Caller) -> Result<Response> {
    caller.require_monitor()?;
    let cluster = caller.admin.cluster();
    let nodes = cluster.nodes.iter();
    let nodes =
        nodes.map(|it| json!({ "id": it.id, "name": node_name(it.id), "address": it.address, "running": it.running }));
    let groups = cluster.groups.iter().map(describe);
    caller.show(&json!({ "node": cluster.node, "nodes": nodes.collect::<Json>(), "groups": groups.collect::<Json>() }))
}

pub(crate) async fn remove_node(caller: Caller) -> Result<StatusCode> {
    caller.require_administrator()?;
    let id = caller.segment("id");
    caller.admin.remove_node(id.parse().map_err(|_| ApiError::not_found(format!("no node '{id}'")))?).await?;
    Ok(NO_CONTENT)
}

/// Does nothing, since leaders are balanced automatically.
pub(crate) async fn rebalance(caller: Caller) -> Result<StatusCode> {
    caller.require_administrator().map(|()| NO_CONTENT)
}
