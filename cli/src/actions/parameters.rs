//! Runtime parameters and global parameters, whatever they are for.

use anyhow::Result;
use serde_json::{Value as Json, json};

use super::{Change, broker};
use crate::Api;
use crate::api::route;

/// They come from the export, because the list hides the passwords of links.
pub(crate) fn of_vhost(api: &Api, vhost: &str) -> Result<Json> {
    Ok(broker::export(api, Some(vhost))?["parameters"].take())
}

pub(crate) fn global(api: &Api) -> Result<Json> {
    api.get("global-parameters")
}

/// The route of one parameter.
pub(crate) struct Parameter(String);

impl Parameter {
    pub(crate) fn of_vhost(vhost: &str, component: &str, name: &str) -> Self {
        Self(route!("parameters/{}/{}/{}", component, vhost, name))
    }

    pub(crate) fn global(name: &str) -> Self {
        Self(route!("global-parameters/{}", name))
    }

    pub(crate) fn set(self, value: &Json) -> Change {
        Change::put(self.0, &json!({ "value": value }))
    }

    pub(crate) fn delete(self) -> Change {
        Change::delete(self.0)
    }
}
