//! Queues, exchanges, bindings and policies.

use anyhow::{Context, Result};
use serde_json::{Value as Json, json};

use super::{Change, list};
use crate::Api;
use crate::api::{Condition, escape, route};
use crate::output::JsonExt;

/// The fields of a queue that a table needs.
pub(crate) const QUEUE_COLUMNS: &str = "name,vhost,type,state,activity,policy,fault,consumers,messages,messages_ready,\
    messages_unacknowledged,message_stats.publish_details,message_stats.deliver_get_details,oldest_message_at,members,\
    online,messages_dlx,messages_retrying,messages_damaged,waiting_for";

/// Sorts from the largest `sort` field down. Without `columns`, each queue has all its fields.
pub(crate) fn queues(api: &Api, vhost: Option<&str>, name: &str, sort: &str, columns: &str) -> Result<Json> {
    let list = vhost.map_or("queues".into(), |vhost| route!("queues/{}", vhost));
    let (name, reverse) = (escape(&name), !sort.is_empty());
    api.get(&format!("{list}?name={name}&sort={sort}&sort_reverse={reverse}&columns={columns}"))
}

/// Whether the queue holds messages and gets rid of none, or cannot serve at all.
pub(crate) fn is_stuck(queue: &Json) -> bool {
    !matches!(queue.text("activity"), "flowing" | "limited" | "idle" | "degraded" | "retrying")
}

pub(crate) fn require_queue(api: &Api, vhost: &str, name: &str) -> Result<()> {
    let found = api.get(&route!("queues/{}/{}?columns=name", vhost, name));
    found.map(drop).map_err(|error| api.suggest(error, "queues", vhost, name))
}

pub(crate) fn declare_queue(vhost: &str, name: &str, spec: &Json) -> Change {
    Change::put(route!("queues/{}/{}", vhost, name), spec)
}

pub(crate) fn set_paused(vhost: &str, name: &str, is_paused: bool) -> Change {
    Change::put(route!("queues/{}/{}/{}", vhost, name, if is_paused { "pause" } else { "resume" }), &json!({}))
}

/// A queue's fair key and its count of tenants, with `largest_tenants`.
pub(crate) fn queue_with_tenants(api: &Api, vhost: &str, name: &str) -> Result<Json> {
    let route = route!("queues/{}/{}", vhost, name);
    let found = api.get(&format!("{route}?columns=vhost,name,fair_key,tenants,messages_unindexed,waiting_for"));
    let mut queue = found.map_err(|error| api.suggest(error, "queues", vhost, name))?;
    queue["largest_tenants"] = api.get(&format!("{route}/tenants"))?;
    Ok(queue)
}

pub(crate) fn purge(vhost: &str, name: &str) -> Change {
    Change::delete(route!("queues/{}/{}/contents", vhost, name))
}

pub(crate) fn delete_queue(vhost: &str, name: &str, if_empty: bool, if_unused: bool) -> Change {
    Change::delete(route!("queues/{}/{}", vhost, name)).with_query(format!("if-empty={if_empty}&if-unused={if_unused}"))
}

pub(crate) fn exchanges(api: &Api, vhost: Option<&str>, search: Option<&str>) -> Result<Json> {
    list(api, "exchanges", vhost, search)
}

pub(crate) fn declare_exchange(vhost: &str, name: &str, spec: &Json) -> Change {
    Change::put(route!("exchanges/{}/{}", vhost, name), spec)
}

pub(crate) fn delete_exchange(vhost: &str, name: &str) -> Change {
    Change::delete(route!("exchanges/{}/{}", vhost, name))
}

pub(crate) fn all_bindings(api: &Api, vhost: Option<&str>) -> Result<Json> {
    list(api, "bindings", vhost, None)
}

/// Leaves out those of the default exchange, which every queue has. `name` keeps those with it at either end.
pub(crate) fn bindings(api: &Api, vhost: Option<&str>, name: Option<&str>) -> Result<Json> {
    let all = all_bindings(api, vhost)?;
    let is_wanted =
        |it: &&Json| it["source"] != "" && name.is_none_or(|name| it["source"] == name || it["destination"] == name);
    Ok(all.rows().iter().filter(is_wanted).cloned().collect())
}

pub(crate) struct Binding<'a> {
    pub vhost: &'a str,
    pub source: &'a str,
    pub destination: &'a str,
    pub to_exchange: bool,
    pub key: &'a str,
    pub arguments: Json,
}

impl Binding<'_> {
    fn route(&self) -> String {
        let kind = if self.to_exchange { "e" } else { "q" };
        route!("bindings/{}/e/{}/{}/{}", self.vhost, self.source, kind, self.destination)
    }

    pub(crate) fn add(&self) -> Change {
        Change::post(self.route(), &json!({ "routing_key": self.key, "arguments": self.arguments }))
    }

    pub(crate) fn delete(&self, api: &Api) -> Result<Change> {
        let between = api.get(&self.route())?;
        let found = between.rows().iter().find(|it| it["routing_key"] == self.key && it["arguments"] == self.arguments);
        let found = found.context("there is no such binding\n`crossdock bindings` lists them.")?;
        Ok(Change::delete(format!("{}/{}", self.route(), escape(&found.text("properties_key")))))
    }
}

fn policy_list(operator: bool) -> &'static str {
    if operator { "operator-policies" } else { "policies" }
}

/// Both kinds, each with `operator` to tell them apart.
pub(crate) fn policies(api: &Api, vhost: Option<&str>) -> Result<Json> {
    let mut all = Vec::new();
    for operator in [false, true] {
        for mut policy in list(api, policy_list(operator), vhost, None)?.rows().iter().cloned() {
            policy["operator"] = operator.into();
            all.push(policy);
        }
    }
    Ok(all.into())
}

pub(crate) fn set_policy(vhost: &str, name: &str, operator: bool, policy: &Json, replace: bool) -> Change {
    let change = Change::put(format!("{}/{}", policy_list(operator), route!("{}/{}", vhost, name)), policy);
    change.only_if(if replace { Condition::None } else { Condition::Absent })
}

pub(crate) fn delete_policy(vhost: &str, name: &str, operator: bool) -> Change {
    Change::delete(format!("{}/{}", policy_list(operator), route!("{}/{}", vhost, name)))
}
