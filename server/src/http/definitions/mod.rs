//! Definitions files: all that is defined, in the format that RabbitMQ exports and imports.

mod export;
mod read;

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use crossdock_core::admin::Admin;
use crossdock_core::{Broker, Options};

pub(super) use self::export::export;
use self::read::Reading;
use super::body;
use super::caller::Caller;
use super::problem::{Problem, Result};

const MAX_BYTES: usize = 256 << 20;

pub(super) async fn import(caller: Caller, body: Body) -> Result<StatusCode> {
    caller.require_administrator()?;
    let vhost = caller.optional("vhost").map(|_| caller.vhost().map(str::to_owned)).transpose()?;
    let bytes = body::read(body, MAX_BYTES).await?;
    let _turn = caller.node.heavy_jobs.acquire().await.map_err(Problem::internal)?;
    load(caller.admin.clone(), bytes, vhost).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// A file to import at the start. Its outline is checked before the data folder is touched.
pub(crate) struct DefinitionsFile {
    path: PathBuf,
    bytes: Bytes,
    has_users: bool,
}

impl DefinitionsFile {
    pub(crate) fn read(path: &Path) -> anyhow::Result<Self> {
        let bytes = Bytes::from(std::fs::read(path).with_context(|| cannot_load(path))?);
        let has_users = body::text(&bytes).and_then(read::has_users).map_err(|problem| anyhow!(problem.reason));
        Ok(Self { path: path.to_owned(), has_users: has_users.with_context(|| cannot_load(path))?, bytes })
    }

    pub(super) async fn load(self, broker: &Broker) -> anyhow::Result<()> {
        let loaded = load(broker.admin(), self.bytes, None).await;
        loaded
            .map_err(|problem| anyhow!("{}", problem.reason.escape_debug().to_string().replace("\\'", "'")))
            .with_context(|| cannot_load(&self.path))
    }
}

fn cannot_load(path: &Path) -> String {
    format!("cannot load `http.definitions` from {}", path.display())
}

/// A file that brings its own users replaces the default one, as in RabbitMQ.
pub(crate) fn without_needless_guest(mut options: Options, definitions: Option<&DefinitionsFile>) -> Options {
    let default = Options::new("").first_admin;
    options
        .first_admin
        .take_if(|admin| Some(&*admin) == default.as_ref() && definitions.is_some_and(|file| file.has_users));
    options
}

/// With a `vhost`, all goes there, whatever the entries say.
async fn load(admin: Admin, bytes: Bytes, vhost: Option<String>) -> Result<()> {
    let reader = admin.clone();
    let reading = tokio::task::spawn_blocking(move || {
        let mut reading = Reading::of(&reader, body::text(&bytes)?, vhost.as_deref())?;
        if reading.has_problems() {
            // What could be read is checked as well, so that one attempt shows all that is wrong.
            reading.blame(reader.check(&reading.definitions));
            return Err(reading.refusal("nothing was imported"));
        }
        Ok(reading)
    });
    let mut reading = reading.await.map_err(Problem::internal)??;
    let count = reading.definitions.len();
    let imported = admin.import(std::mem::take(&mut reading.definitions)).await?;
    reading.blame(imported.problems);
    if reading.has_problems() {
        return Err(reading.refusal(if imported.applied { "all else was imported" } else { "nothing was imported" }));
    }
    tracing::info!(count, "imported definitions");
    Ok(())
}
