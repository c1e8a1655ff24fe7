//! Importing and exporting definitions files, which have RabbitMQ's format.

mod export;
mod impact;
mod parse;
mod startup;

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use crossdock_core::Broker;
use crossdock_core::admin::{Admin, Definition};
use serde_json::{Value as Json, json};

pub(crate) use self::export::export;
use self::parse::{ImportTarget, ParsedFile};
pub use self::startup::DefinitionsFile;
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
    target.admin.add_default_types(&mut parsed.definitions);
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
