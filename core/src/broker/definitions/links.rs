//! Stores the parameters of shovels and federation. The core does not interpret them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::broker::BrokerState;
use crate::broker::topology::{CatalogEdit, Record};
use crate::types::error::{Error, Resource, Result};
use crate::types::message::Value;

/// A shovel, an upstream or a set of upstreams.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LinkParameter {
    pub vhost: String,
    pub component: String,
    pub name: String,
    pub value: Value,
    /// A random id that distinguishes it from a parameter of the same name in another broker. Replacing the parameter
    /// keeps the id.
    pub id: u64,
}

impl LinkParameter {
    pub fn new(vhost: &str, component: &str, name: &str, value: Value) -> Self {
        let id = uuid::Uuid::new_v4().as_u64_pair().1;
        Self { vhost: vhost.to_owned(), component: component.to_owned(), name: name.to_owned(), value, id }
    }

    fn key(&self) -> Key {
        (self.vhost.clone(), self.component.clone(), self.name.clone())
    }
}

type Key = (String, String, String);

#[derive(Default)]
pub(crate) struct LinkParameters {
    pub all: parking_lot::RwLock<BTreeMap<Key, Arc<LinkParameter>>>,
    pub changes: watch::Sender<()>,
}

impl BrokerState {
    /// Returns whether the parameter is new.
    pub(super) fn put_link(&self, mut parameter: LinkParameter, store: impl FnOnce(Record)) -> Result<bool> {
        self.vhost(&parameter.vhost)?;
        let mut all = self.admin.links.all.write();
        parameter.id = all.get(&parameter.key()).map_or(parameter.id, |earlier| earlier.id);
        store(Record::Link(parameter.clone()));
        let is_new = all.insert(parameter.key(), Arc::new(parameter)).is_none();
        self.admin.links.changes.send_replace(());
        Ok(is_new)
    }

    pub(super) fn remove_link(&self, key: Key, edit: &mut CatalogEdit) -> Result<()> {
        if self.remove_links(|found| *found == key, edit) {
            return Ok(());
        }
        Err(Error::NotFound(Resource::in_vhost("parameter", &key.2, &key.0)))
    }

    /// Returns whether any parameter was removed.
    pub(super) fn remove_links(&self, should_remove: impl Fn(&Key) -> bool, edit: &mut CatalogEdit) -> bool {
        let removed: Vec<_> = self.admin.links.all.write().extract_if(.., |key, _| should_remove(key)).collect();
        for (_, parameter) in &removed {
            edit.remove(&Record::Link((**parameter).clone()));
        }
        self.admin.links.changes.send_replace(());
        !removed.is_empty()
    }
}
