//! Connections, channels and consumers.

use anyhow::{Result, bail};
use serde_json::Value as Json;

use super::{Change, list};
use crate::Api;
use crate::api::{escape, route};
use crate::output::{JsonExt, plural};

/// `kind` is `connections` or `channels`. `search` also looks at the names of clients and users.
pub(crate) fn open(api: &Api, kind: &str, vhost: Option<&str>, search: Option<&str>) -> Result<Json> {
    let place = vhost.map(|vhost| route!("vhosts/{}/", vhost)).unwrap_or_default();
    api.get(&format!("{place}{kind}?search={}", escape(&search.unwrap_or_default())))
}

pub(crate) fn client_name(connection: &Json) -> &str {
    connection["user_provided_name"].as_str().unwrap_or(connection["client_properties"].text("client_id"))
}

/// The client's end of a connection's name.
pub(crate) fn address(name: &str) -> &str {
    name.split(" -> ").next().unwrap_or(name)
}

/// The one connection that has this name, client's address or client's name.
pub(crate) fn find(api: &Api, vhost: Option<&str>, given: &str) -> Result<Json> {
    let near = open(api, "connections", vhost, Some(given))?;
    let is_it = |it: &&Json| [it.text("name"), address(it.text("name")), client_name(it)].contains(&given);
    match near.rows().iter().filter(is_it).collect::<Vec<_>>()[..] {
        [one] => Ok(one.clone()),
        [] => bail!("there is no connection {given}\n`crossdock connections` lists them."),
        ref all => bail!("{} are called {given}\nName one by its address.", plural(all.len() as u64, "connection")),
    }
}

pub(crate) fn close(connection: &Json, reason: &str) -> Change {
    Change::delete(route!("connections/{}", connection.text("name"))).with_header("x-reason", reason)
}

pub(crate) fn close_all_of(user: &str, reason: &str) -> Change {
    Change::delete(route!("connections/username/{}", user)).with_header("x-reason", reason)
}

pub(crate) fn consumers(api: &Api, vhost: Option<&str>) -> Result<Json> {
    list(api, "consumers", vhost, None)
}

pub(crate) fn consumers_of(api: &Api, vhost: &str, queue: &str) -> Result<Json> {
    let found = api.get(&route!("queues/{}/{}?columns=consumer_details", vhost, queue));
    Ok(found.map_err(|error| api.suggest(error, "queues", vhost, queue))?["consumer_details"].take())
}

pub(crate) fn holders(api: &Api, vhost: &str, queue: &str) -> Result<Json> {
    api.get(&route!("queues/{}/{}/holders", vhost, queue)).map_err(|error| api.suggest(error, "queues", vhost, queue))
}
