//! Stored MQTT sessions and retained messages.

use anyhow::{Context, Result, ensure};
use serde_json::{Value as Json, json};

use super::messages::{Fields, query};
use super::{Change, list, topology};
use crate::Api;
use crate::api::route;
use crate::output::JsonExt;

const PAGE_SIZE: usize = 1000;

pub(crate) fn sessions(api: &Api, vhost: Option<&str>, search: Option<&str>) -> Result<Json> {
    list(api, "mqtt/sessions", vhost, search)
}

pub(crate) fn delete_session(api: &Api, vhost: &str, client_id: &str) -> Result<Change> {
    let near = sessions(api, Some(vhost), Some(client_id))?;
    let found = near.rows().iter().find(|session| session["name"] == client_id);
    let found = found.with_context(|| format!("there is no session {client_id}\n`crossdock sessions` lists them."))?;
    ensure!(found["connected"] != true, "{client_id} is connected\nStop the client first.");
    Ok(topology::delete_queue(vhost, found.text("queue"), false, true))
}

/// Up to `limit` retained messages, and whether there may be more. `report` hears how many have been found.
pub(crate) fn retained(
    api: &Api,
    vhost: &str,
    mut fields: Fields,
    limit: usize,
    mut report: impl FnMut(usize),
) -> Result<(Vec<Json>, bool)> {
    let mut found = Vec::new();
    loop {
        fields.insert("limit".into(), (limit - found.len()).min(PAGE_SIZE).into());
        let page = api.get(&format!("{}?{}", route!("mqtt/retained/{}", vhost), query(&fields)))?;
        found.extend_from_slice(page["messages"].rows());
        report(found.len());
        if page["next"].is_null() || found.len() >= limit {
            return Ok((found, !page["next"].is_null()));
        }
        fields.insert("from".into(), page["next"].clone());
    }
}

/// Deletes those of the listed messages that have not been replaced since. `report` hears how many are deleted.
pub(crate) fn delete_retained(api: &Api, vhost: &str, messages: &[Json], mut report: impl FnMut(u64)) -> Result<u64> {
    let mut done = 0;
    for some in messages.chunks(PAGE_SIZE / 4) {
        let versions: Json = some.iter().map(|message| (message.text("topic"), message.text("version"))).collect();
        done += api.post(&route!("mqtt/retained/{}/delete", vhost), &json!({ "messages": versions }))?.number("done");
        report(done);
    }
    Ok(done)
}
