//! What each job asks of the broker. Nothing here reads a flag or prints, so any syntax can sit on top.

pub(crate) mod access;
pub(crate) mod broker;
mod change;
pub(crate) mod clients;
pub(crate) mod links;
pub(crate) mod messages;
pub(crate) mod mqtt;
pub(crate) mod parameters;
pub(crate) mod topics;
pub(crate) mod topology;

use anyhow::Result;
use serde_json::Value as Json;

pub(crate) use self::change::Change;
use crate::Api;
use crate::api::escape;

/// One of the API's lists, in one vhost or in all, narrowed to the rows that have `search` in a name.
fn list(api: &Api, list: &str, vhost: Option<&str>, search: Option<&str>) -> Result<Json> {
    let vhost = vhost.map(|vhost| format!("/{}", escape(&vhost))).unwrap_or_default();
    api.get(&format!("{list}{vhost}?search={}", escape(&search.unwrap_or_default())))
}
