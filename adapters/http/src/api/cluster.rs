//! The nodes and Raft groups of a cluster.

use std::borrow::Cow;

use axum::http::StatusCode;
use axum::response::Response;
use crossdock_core::Error;
use crossdock_core::admin::{ClusterNode, GroupReport};
use serde_json::{Value as Json, json};

use super::NO_CONTENT;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::impact;
use crate::listing::Fields;

/// The query parameter that confirms the removal of a node with the only replica of a queue.
const LOSE_MESSAGES: &str = "lose-messages";

pub(crate) fn node_name(id: u8) -> String {
    format!("crossdock@{id}")
}

/// The name of a cluster's node. Without an id it is this node, whose name is `own`.
pub(super) fn name_or_own(id: Option<u8>, own: &str) -> Cow<'_, str> {
    id.map_or(own.into(), |id| node_name(id).into())
}

pub(super) fn write_node(fields: &mut Fields<'_>, id: Option<u8>) {
    fields.put("node", name_or_own(id, fields.node));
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

/// A leader that has lost its majority may not know it yet, so the replicas that answer decide.
fn group_state(group: &GroupReport) -> &'static str {
    if 2 * (group.online.len() + group.behind.len()) <= group.members.len() {
        "minority"
    } else if group.leader.is_none() {
        "leaderless"
    } else if group.online.len() < group.members.len() + group.learners.len() {
        "degraded"
    } else {
        "healthy"
    }
}

fn describe(group: &GroupReport) -> Json {
    let GroupReport { shard, leader, term, members, learners, online, behind, committed, .. } = group;
    json!({
        "shard": shard, "leader": leader, "term": term, "members": members, "learners": learners, "online": online,
        "behind": behind, "committed": committed, "state": group_state(group),
    })
}

pub(crate) async fn show(caller: Caller) -> Result<Response> {
    caller.require_monitor()?;
    let cluster = caller.admin.cluster();
    let nodes = cluster.nodes.iter();
    let nodes = nodes.map(|it| {
        json!({ "id": it.id, "name": node_name(it.id), "address": it.address, "running": it.running,
            "feature_level": it.level, "clock_offset_ms": it.clock_offset })
    });
    let groups = cluster.groups.iter().map(describe);
    caller.show(&json!({ "node": cluster.node, "feature_level": cluster.level, "nodes": nodes.collect::<Json>(), "groups": groups.collect::<Json>() }))
}

fn no_node(caller: &Caller) -> ApiError {
    ApiError::not_found(format!("no node '{}'", caller.segment("id")))
}

pub(crate) fn node_in_path(caller: &Caller) -> Result<ClusterNode> {
    caller.require_administrator()?;
    let node = caller.admin.cluster().nodes.into_iter().find(|node| caller.segment("id").parse() == Ok(node.id));
    node.ok_or_else(|| no_node(caller))
}

/// Shows what removing the node would lose. It needs an administrator, since it names queues of every vhost.
pub(crate) async fn show_node(caller: Caller) -> Result<Response> {
    let show = |caller: &Caller| {
        let node = node_in_path(caller)?;
        let queues = caller.admin.queues_only_on(node.id).into_iter();
        let queues = queues.map(|it| json!({ "vhost": &*it.vhost, "name": &*it.name, "messages": it.messages }));
        caller.show(&json!({
            "id": node.id, "name": node_name(node.id), "address": node.address, "running": node.running,
            "only_replica_of": queues.collect::<Json>(),
        }))
    };
    caller.run_blocking(show).await
}

pub(crate) async fn remove_node(caller: Caller) -> Result<StatusCode> {
    caller.require_administrator()?;
    let id = caller.segment("id").parse().map_err(|_| no_node(&caller))?;
    caller.require_as_shown(impact::access::remove_node(&caller)).await?;
    let outcome = match caller.query_flag(LOSE_MESSAGES)? {
        true => caller.admin.remove_node_losing_messages(id).await,
        false => caller.admin.remove_node(id).await,
    };
    if let Err(refusal @ Error::OnlyReplica { .. }) = &outcome {
        let reason = format!("{refusal}. To remove it and lose their messages, add ?{LOSE_MESSAGES}=true");
        return Err(ApiError::precondition_failed(reason));
    }
    outcome?;
    Ok(NO_CONTENT)
}

/// Does nothing, since leaders are balanced automatically.
pub(crate) async fn rebalance(caller: Caller) -> Result<StatusCode> {
    caller.require_administrator().map(|()| NO_CONTENT)
}
