//! Definitions files: all that is defined, in the format that RabbitMQ exports and imports.

mod export;
mod read;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode};
use crossdock_core::admin::{Admin, Definition};
use crossdock_core::{Broker, Options};

pub(crate) use self::export::export;
use self::read::{Reading, Target};
use crate::body;
use crate::caller::Caller;
use crate::node::Node;
use crate::problem::{Problem, Result};

const MAX_BYTES: usize = 256 << 20;

pub(crate) async fn import(caller: Caller, headers: HeaderMap, body: Body) -> Result<StatusCode> {
    caller.require_administrator()?;
    let vhost = caller.optional("vhost").map(|_| caller.vhost().map(str::to_owned)).transpose()?;
    let bytes = body::file_in(&headers, body::read(body, MAX_BYTES).await?).await?;
    let turn = caller.node.heavy_jobs.clone().acquire_owned().await.map_err(Problem::internal)?;
    let target = target(&caller.broker, &caller.node, caller.admin.clone(), vhost);
    // It runs to its end, and is logged, even if the caller hangs up.
    let loading = tokio::spawn(async move {
        let _turn = turn;
        load(target, bytes, Occasion::Request).await
    });
    loading.await.map_err(Problem::internal)??;
    Ok(StatusCode::NO_CONTENT)
}

/// A file to import at the start. Its outline is checked before the data folder is touched.
pub struct DefinitionsFile {
    path: PathBuf,
    bytes: Bytes,
    has_users: bool,
}

impl DefinitionsFile {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let bytes = Bytes::from(std::fs::read(path).with_context(|| cannot_load(path))?);
        let has_users = body::text(&bytes).and_then(read::has_users).map_err(|problem| anyhow!(problem.reason));
        Ok(Self { path: path.to_owned(), has_users: has_users.with_context(|| cannot_load(path))?, bytes })
    }

    /// Keeps a new data folder from getting the user `guest` if the file has users of its own, as in RabbitMQ.
    pub fn replace_default_admin(&self, options: &mut Options) {
        if self.has_users && options.first_admin == Options::new("").first_admin {
            options.first_admin = None;
        }
    }

    pub(crate) async fn import(self, broker: &Broker, node: &Arc<Node>) -> anyhow::Result<()> {
        let loaded = load(target(broker, node, broker.admin(), None), self.bytes, Occasion::Start).await;
        loaded
            .map_err(|problem| anyhow!("{}", problem.reason.escape_debug().to_string().replace("\\'", "'")))
            .with_context(|| cannot_load(&self.path))
    }
}

fn cannot_load(path: &Path) -> String {
    format!("cannot load `http.definitions` from {}", path.display())
}

fn target(broker: &Broker, node: &Arc<Node>, admin: Admin, vhost: Option<String>) -> Target {
    Target { admin, node: node.clone(), vhost, default_retries: broker.options().topics.retries.clone() }
}

#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    Request,
    /// Nobody can delete a queue that is in the way before the broker has started, so it stays as it is.
    Start,
}

async fn load(target: Target, bytes: Bytes, occasion: Occasion) -> Result<()> {
    let (admin, log) = (target.admin.clone(), target.admin.audit_log().in_vhost(target.vhost.as_deref()));
    let reading = tokio::task::spawn_blocking(move || read_and_check(&target, &bytes, occasion));
    let mut reading = reading.await.map_err(Problem::internal)??;
    let count = reading.definitions.len();
    let imported = admin.import(std::mem::take(&mut reading.definitions)).await?;
    reading.blame(imported.problems);
    if !imported.applied {
        return Err(reading.refusal("nothing was imported"));
    }
    log.log_change("imported definitions", None, format_args!("{count} definitions"));
    if let Some(remarks) = reading.remarks() {
        log.log_error("some definitions were passed over", remarks);
    }
    if reading.has_problems() {
        let problem = reading.refusal("all else was imported");
        if occasion == Occasion::Request {
            return Err(problem);
        }
        log.log_error("some definitions were passed over", problem.reason);
    }
    Ok(())
}

fn read_and_check(target: &Target, bytes: &[u8], occasion: Occasion) -> Result<Reading> {
    let mut reading = Reading::of(target, body::text(bytes)?)?;
    let may_stay = |definition: &Definition| occasion == Occasion::Start || definition.is_of_mqtt_session();
    if reading.definitions.iter().any(may_stay) {
        let mut conflicts = target.admin.conflicts(&reading.definitions);
        conflicts.retain(|&(index, _)| may_stay(&reading.definitions[index]));
        reading.pass_over(conflicts);
    }
    if reading.has_problems() {
        // What could be read is checked as well, so that one attempt shows all that is wrong.
        reading.blame(target.admin.check(&reading.definitions));
        return Err(reading.refusal("nothing was imported"));
    }
    Ok(reading)
}
