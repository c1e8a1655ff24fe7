//! The definitions that are imported at startup, from a file or from a folder of them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use axum::body::Bytes;
use crossdock_core::{Broker, Options};

use super::{Trigger, load, parse, target};
use crate::body;
use crate::node::Node;

/// Definitions to import at startup. Their structure is checked before the data folder is touched.
pub struct DefinitionsFile {
    files: Vec<(PathBuf, Bytes)>,
    has_users: bool,
    has_vhosts: bool,
}

impl DefinitionsFile {
    /// Reads a file, or each file of a folder in the order of their names.
    pub fn read(path: &Path) -> Result<Self> {
        let mut all = Self { files: Vec::new(), has_users: false, has_vhosts: false };
        for path in files_at(path).with_context(|| cannot_load(path))? {
            let bytes = Bytes::from(fs::read(&path).with_context(|| cannot_load(&path))?);
            let found = body::text(&bytes).and_then(parse::has_users_and_vhosts).map_err(|error| anyhow!(error.reason));
            let [has_users, has_vhosts] = found.with_context(|| cannot_load(&path))?;
            all.has_users |= has_users;
            all.has_vhosts |= has_vhosts;
            all.files.push((path, bytes));
        }
        Ok(all)
    }

    /// Keeps a new data folder from getting the user `guest` if the definitions have users of their own, as in RabbitMQ.
    /// With `replaces_vhost`, it does not get the vhost `/` either if they have vhosts too.
    pub fn replace_default_admin(&self, options: &mut Options, replaces_vhost: bool) {
        let defaults = Options::new("");
        if self.has_users && options.first_admin == defaults.first_admin {
            options.first_admin = None;
            options.creates_default_vhost =
                !(replaces_vhost && self.has_vhosts) || options.default_vhost != defaults.default_vhost;
        }
    }

    pub(crate) async fn import(self, broker: &Broker, node: &Arc<Node>) -> Result<()> {
        for (path, bytes) in self.files {
            load(target(broker, node, broker.admin(), None), bytes, Trigger::Start)
                .await
                .map_err(|error| anyhow!("{}", error.reason.escape_debug().to_string().replace("\\'", "'")))
                .with_context(|| cannot_load(&path))?;
        }
        Ok(())
    }
}

/// Hidden files and inner folders are passed over: Kubernetes and editors keep their own there.
fn files_at(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") && !entry.path().is_dir() {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

fn cannot_load(path: &Path) -> String {
    format!("cannot load `http.definitions` from {}", path.display())
}
