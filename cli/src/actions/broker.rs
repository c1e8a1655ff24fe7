//! The broker as a whole: its health, its definitions and its nodes.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value as Json, json};
use ureq::http::Method;

use super::{Change, topology};
use crate::Api;
use crate::api::route;
use crate::output::{JsonExt, plain};

/// Fails unless the broker serves clients. It needs no login.
pub(crate) fn ping(api: &Api, timeout: Duration) -> Result<()> {
    api.get_within("health/checks/is-in-service", timeout).map(drop)
}

/// Fails unless the health check with this route passes.
pub(crate) fn check(api: &Api, route: &str) -> Result<()> {
    api.get(&format!("health/checks/{route}")).map(drop)
}

/// Only the control socket takes it.
pub(crate) fn stop() -> Change {
    Change::post("stop".into(), &json!({}))
}

pub(crate) fn feature_flags(api: &Api) -> Result<Json> {
    api.get("feature-flags")
}

pub(crate) fn enable_feature_flag(name: &str) -> Change {
    Change::put(route!("feature-flags/{}/enable", name), &json!({}))
}

pub(crate) fn status(api: &Api) -> Result<Json> {
    let overview = api.get("overview")?;
    let may_monitor = api.get("whoami")?["tags"].rows().iter().any(|tag| tag == "administrator" || tag == "monitoring");
    let queues = api.get(&format!("queues?sort=messages&sort_reverse=true&columns={}", topology::QUEUE_COLUMNS))?;
    Ok(json!({
        "name": overview["cluster_name"],
        "node": overview["node"],
        "version": overview["product_version"],
        "object_totals": overview["object_totals"],
        "queue_totals": overview["queue_totals"],
        "message_stats": overview["message_stats"],
        "listeners": overview["listeners"],
        "nodes": if may_monitor { api.get("nodes")? } else { json!([]) },
        "alarms": api.get("alerts")?.rows().iter().map(|alert| alert.text("text")).collect::<Json>(),
        "stuck_queues": queues.rows().iter().filter(|queue| topology::is_stuck(queue)).cloned().collect::<Json>(),
    }))
}

fn definitions(vhost: Option<&str>) -> String {
    vhost.map_or("definitions".into(), |vhost| route!("definitions/{}", vhost))
}

pub(crate) fn export(api: &Api, vhost: Option<&str>) -> Result<Json> {
    api.get(&definitions(vhost))
}

pub(crate) fn import(vhost: Option<&str>, file: Vec<u8>) -> Change {
    Change::new(Method::POST, definitions(vhost), file)
}

/// The cluster, in which each node has its row of `/api/nodes` as `resources`.
pub(crate) fn cluster(api: &Api) -> Result<Json> {
    let (mut cluster, rows) = (api.get("cluster")?, api.get("nodes")?);
    for node in cluster["nodes"].as_array_mut().into_iter().flatten() {
        node["resources"] = rows.rows().iter().find(|row| row["name"] == node["name"]).cloned().unwrap_or_default();
    }
    Ok(cluster)
}

/// The node with this id or name, with the queues of which it has the only replica, and its removal.
pub(crate) fn remove_node(api: &Api, node: &str) -> Result<(Json, Change)> {
    let cluster = api.get("cluster")?;
    let found = cluster["nodes"].rows().iter().find(|found| plain(&found["id"]) == node || found["name"] == *node);
    let found = found.with_context(|| format!("there is no node {node}\n`crossdock cluster` lists them."))?;
    let route = route!("cluster/nodes/{}", plain(&found["id"]));
    let details = api.get(&route)?;
    let loses_messages = !details["only_replica_of"].rows().is_empty();
    Ok((details, Change::delete(route).with_query(format!("lose-messages={loses_messages}"))))
}
