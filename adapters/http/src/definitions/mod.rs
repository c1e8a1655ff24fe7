//! Importing and exporting definitions files, which have RabbitMQ's format.

mod export;
mod impact;
mod parse;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use crossdock_core::admin::{Admin, Definition};
use crossdock_core::{Broker, Options};
use serde_json::{Value as Json, json};

pub(crate) use self::export::export;
use self::parse::{ImportTarget, ParsedFile};
use crate::body;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::impact::Impact;
use crate::node::Node;

const MAX_BYTES: usize = 256 << 20;

async fn read_request(caller: &Caller, headers: &HeaderMap, body: Body) -> Result<(ImportTarget, Bytes)> {
    caller.require_administrator()?;
    let vhost = caller.optional_segment("vhost").map(|_| caller.vhost().map(str::to_owned)).transpose()?;
    let bytes = body::file_in(headers, body::read(body, MAX_BYTES, caller.broker.memory_budget()).await?).await?;
    Ok((target(&caller.broker, &caller.node, caller.admin.clone(), vhost), bytes))
}

async fn impact_of(caller: &Caller, target: ImportTarget, bytes: Bytes) -> Result<Impact> {
    let parsed = caller.read_blocking(move |_| Ok(read_and_check(&target, &bytes, Trigger::Preview))).await??;
    impact::describe(caller, parsed).await
}

pub(crate) async fn preview(caller: Caller, headers: HeaderMap, body: Body) -> Result<Response> {
    let (target, bytes) = read_request(&caller, &headers, body).await?;
    crate::impact::respond(&caller, impact_of(&caller, target, bytes).await?)
}

pub(crate) async fn import(caller: Caller, headers: HeaderMap, body: Body) -> Result<Response> {
    let (target, bytes) = read_request(&caller, &headers, body).await?;
    caller.require_as_shown(impact_of(&caller, target.clone(), bytes.clone())).await?;
    let permit = caller.node.heavy_jobs.clone().acquire_owned().await.map_err(ApiError::internal)?;
    // The import runs to its end, and is logged, even if the client disconnects.
    let loading = tokio::spawn(async move {
        let _permit = permit;
        load(target, bytes, Trigger::Request).await
    });
    let result = loading.await.map_err(ApiError::internal)??;
    Ok(caller.done(StatusCode::NO_CONTENT, || result))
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
            .map(drop)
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
    Preview,
    /// At startup nobody can delete a conflicting queue first, so the conflicting entry is skipped.
    Start,
}

/// Returns how many entries were imported, and which were passed over.
async fn load(target: ImportTarget, bytes: Bytes, trigger: Trigger) -> Result<Json> {
    let admin = target.admin.clone();
    let log = target.admin.audit_log().in_vhost(target.vhost.as_deref());
    let parsed = tokio::task::spawn_blocking(move || read_and_check(&target, &bytes, trigger));
    let mut parsed = parsed.await.map_err(ApiError::internal)??;
    let (count, entries) = (parsed.definitions.len(), parsed.entries());
    let imported = admin.import(std::mem::take(&mut parsed.definitions)).await?;
    parsed.add_problems(imported.problems);
    if !imported.applied {
        return Err(parsed.into_error("nothing was imported"));
    }
    log.log_change("imported definitions", None, format_args!("{count} definitions"));
    let skipped = parsed.list_skipped();
    if !skipped.is_empty() {
        log.log_error("some definitions were passed over", skipped.join("; "));
    }
    if parsed.has_problems() {
        let error = parsed.into_error("all else was imported");
        if trigger == Trigger::Request {
            return Err(error);
        }
        log.log_error("some definitions were passed over", error.reason);
    }
    Ok(json!({ "entries": entries, "skipped": skipped }))
}

fn read_and_check(target: &ImportTarget, bytes: &[u8], trigger: Trigger) -> Result<ParsedFile> {
    let mut parsed = ParsedFile::of(target, body::text(bytes)?)?;
    let may_skip = |definition: &Definition| trigger == Trigger::Start || definition.is_of_mqtt_session();
    if parsed.definitions.iter().any(may_skip) {
        let mut conflicts = target.admin.conflicts(&parsed.definitions);
        conflicts.retain(|&(index, _)| may_skip(&parsed.definitions[index]));
        parsed.skip(conflicts);
    }
    if parsed.has_problems() || trigger == Trigger::Preview {
        // The entries that did parse are checked too, so that one attempt reports every problem.
        parsed.add_problems(target.admin.check(&parsed.definitions));
    }
    if parsed.has_problems() { Err(parsed.into_error("nothing was imported")) } else { Ok(parsed) }
}
