//! Importing and exporting definitions files, which have RabbitMQ's format.

mod export;
mod parse;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode};
use crossdock_core::admin::{Admin, Definition};
use crossdock_core::{Broker, Options};

pub(crate) use self::export::export;
use self::parse::{ImportTarget, ParsedFile};
use crate::body;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::node::Node;

const MAX_BYTES: usize = 256 << 20;

pub(crate) async fn import(caller: Caller, headers: HeaderMap, body: Body) -> Result<StatusCode> {
    caller.require_administrator()?;
    let vhost = caller.optional_segment("vhost").map(|_| caller.vhost().map(str::to_owned)).transpose()?;
    let bytes = body::file_in(&headers, body::read(body, MAX_BYTES, caller.broker.memory_budget()).await?).await?;
    let permit = caller.node.heavy_jobs.clone().acquire_owned().await.map_err(ApiError::internal)?;
    let target = target(&caller.broker, &caller.node, caller.admin.clone(), vhost);
    // The import runs to its end, and is logged, even if the client disconnects.
    let loading = tokio::spawn(async move {
        let _permit = permit;
        load(target, bytes, Trigger::Request).await
    });
    loading.await.map_err(ApiError::internal)??;
    Ok(StatusCode::NO_CONTENT)
}

/// A definitions file to import at startup. Its structure is checked before the data folder is touched.
pub struct DefinitionsFile {
    path: PathBuf,
    bytes: Bytes,
    has_users: bool,
}

impl DefinitionsFile {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let bytes = Bytes::from(std::fs::read(path).with_context(|| cannot_load(path))?);
        let has_users = body::text(&bytes).and_then(parse::has_users).map_err(|error| anyhow!(error.reason));
        Ok(Self { path: path.to_owned(), has_users: has_users.with_context(|| cannot_load(path))?, bytes })
    }

    /// Keeps a new data folder from getting the user `guest` if the file has users of its own, as in RabbitMQ.
    pub fn replace_default_admin(&self, options: &mut Options) {
        if self.has_users && options.first_admin == Options::new("").first_admin {
            options.first_admin = None;
        }
    }

    pub(crate) async fn import(self, broker: &Broker, node: &Arc<Node>) -> anyhow::Result<()> {
        let loaded = load(target(broker, node, broker.admin(), None), self.bytes, Trigger::Start).await;
        loaded
            .map_err(|error| anyhow!("{}", error.reason.escape_debug().to_string().replace("\\'", "'")))
            .with_context(|| cannot_load(&self.path))
    }
}

fn cannot_load(path: &Path) -> String {
    format!("cannot load `http.definitions` from {}", path.display())
}

fn target(broker: &Broker, node: &Arc<Node>, admin: Admin, vhost: Option<String>) -> ImportTarget {
    ImportTarget { admin, node: node.clone(), vhost, default_retries: broker.options().topics.retries.clone() }
}

#[derive(Clone, Copy, PartialEq)]
enum Trigger {
    Request,
    /// At startup nobody can delete a conflicting queue first, so the conflicting entry is skipped.
    Start,
}

async fn load(target: ImportTarget, bytes: Bytes, trigger: Trigger) -> Result<()> {
    let admin = target.admin.clone();
    let log = target.admin.audit_log().in_vhost(target.vhost.as_deref());
    let parsed = tokio::task::spawn_blocking(move || read_and_check(&target, &bytes, trigger));
    let mut parsed = parsed.await.map_err(ApiError::internal)??;
    let count = parsed.definitions.len();
    let imported = admin.import(std::mem::take(&mut parsed.definitions)).await?;
    parsed.add_problems(imported.problems);
    if !imported.applied {
        return Err(parsed.into_error("nothing was imported"));
    }
    log.log_change("imported definitions", None, format_args!("{count} definitions"));
    if let Some(skipped) = parsed.describe_skipped() {
        log.log_error("some definitions were passed over", skipped);
    }
    if parsed.has_problems() {
        let error = parsed.into_error("all else was imported");
        if trigger == Trigger::Request {
            return Err(error);
        }
        log.log_error("some definitions were passed over", error.reason);
    }
    Ok(())
}

fn read_and_check(target: &ImportTarget, bytes: &[u8], trigger: Trigger) -> Result<ParsedFile> {
    let mut parsed = ParsedFile::of(target, body::text(bytes)?)?;
    let may_skip = |definition: &Definition| trigger == Trigger::Start || definition.is_of_mqtt_session();
    if parsed.definitions.iter().any(may_skip) {
        let mut conflicts = target.admin.conflicts(&parsed.definitions);
        conflicts.retain(|&(index, _)| may_skip(&parsed.definitions[index]));
        parsed.skip(conflicts);
    }
    if parsed.has_problems() {
        // The entries that did parse are checked too, so that one attempt reports every problem.
        parsed.add_problems(target.admin.check(&parsed.definitions));
        return Err(parsed.into_error("nothing was imported"));
    }
    Ok(parsed)
}
