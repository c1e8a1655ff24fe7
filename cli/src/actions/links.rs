//! Shovels, federation and bridges.

use anyhow::{Result, ensure};
use serde_json::{Value as Json, json};

use super::{Change, list};
use crate::Api;
use crate::api::{Condition, route};
use crate::output::JsonExt;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Shovel,
    Upstream,
}

/// The shovels, the federation links and the bridges, each with its `kind`.
pub(crate) fn links(api: &Api, vhost: Option<&str>) -> Result<Json> {
    let mut all = Vec::new();
    for (kind, route) in [("shovel", "shovels"), ("federation", "federation-links"), ("bridge", "bridges")] {
        for mut link in list(api, route, vhost, None)?.rows().iter().cloned() {
            link["kind"] = kind.into();
            all.push(link);
        }
    }
    Ok(all.into())
}

pub(crate) fn upstreams(api: &Api, vhost: Option<&str>) -> Result<Json> {
    list(api, "parameters/federation-upstream", vhost, None)
}

fn parameter(kind: Kind, vhost: &str, name: &str) -> String {
    route!("parameters/{}/{}/{}", if kind == Kind::Shovel { "shovel" } else { "federation-upstream" }, vhost, name)
}

pub(crate) fn add(kind: Kind, vhost: &str, name: &str, settings: &Json) -> Result<Change> {
    let has_target = ["dest-queue", "dest-exchange", "dest-exchange-key"].iter().any(|key| !settings[key].is_null());
    ensure!(
        kind != Kind::Shovel || has_target || !settings["src-exchange"].is_null(),
        "a shovel from a queue needs a destination\nGive dest-queue or dest-exchange."
    );
    Ok(Change::put(parameter(kind, vhost, name), &json!({ "value": settings })).only_if(Condition::Absent))
}

/// The settings that are not given stay as they are. One that is null is removed.
pub(crate) fn change(api: &Api, kind: Kind, vhost: &str, name: &str, settings: &Json) -> Result<Change> {
    let route = parameter(kind, vhost, name);
    let (current, unchanged) = api.get_to_change(&route)?;
    let mut value = current["value"].as_object().cloned().unwrap_or_default();
    value.extend(settings.as_object().cloned().unwrap_or_default());
    value.retain(|_, setting| !setting.is_null());
    Ok(Change::put(route, &json!({ "value": value })).only_if(unchanged))
}

pub(crate) fn delete(kind: Kind, vhost: &str, name: &str) -> Change {
    Change::delete(parameter(kind, vhost, name))
}

pub(crate) fn restart_bridge(api: &Api, vhost: &str, name: &str) -> Result<u64> {
    api.delete(&route!("bridges/vhost/{}/{}/restart", vhost, name)).map(|()| 1)
}

/// Restarts the shovel with this name, or each link from the upstream with it. Returns how many that were.
pub(crate) fn restart(api: &Api, kind: Kind, vhost: &str, name: &str) -> Result<u64> {
    if kind == Kind::Shovel {
        return api.delete(&route!("shovels/vhost/{}/{}/restart", vhost, name)).map(|()| 1);
    }
    let all = list(api, "federation-links", Some(vhost), None)?;
    let own: Vec<_> = all.rows().iter().filter(|link| link["upstream"] == name).collect();
    ensure!(!own.is_empty(), "no link runs from the upstream {name}\n`crossdock links` lists them.");
    for link in &own {
        api.delete(&route!("federation-links/vhost/{}/{}/{}/restart", vhost, link.text("id"), link.text("node")))?;
    }
    Ok(own.len() as u64)
}
