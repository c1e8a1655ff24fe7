//! Runs operators' changes one at a time, and writes them to the audit trail.

use std::sync::Arc;

use super::Admin;
use crate::broker::definitions::{AdminRequest, AdminResponse, Definition, Imported, Removal};
use crate::broker::{BrokerState, events};
use crate::types::error::{Error, Result};

impl Admin {
    /// Applies a request. It runs to completion even if the caller is cancelled.
    pub(super) async fn request(&self, request: AdminRequest) -> Result<AdminResponse> {
        let shared = self.0.clone();
        let log = self.1.clone();
        let request = match self.2.clone() {
            Some(expected) => AdminRequest::Conditional(expected, Box::new(request)),
            None => request,
        };
        let work = async move {
            let changes = log.describe(&request);
            let actor = shared.actor(log.actor.as_ref().map(|(identity, _)| identity));
            let outcome = events::during(actor, request_serialized(shared, request, log.actor.is_some())).await;
            match &outcome {
                Ok(response) if response.imported.as_ref().is_none_or(|it| it.applied) => {
                    log.log_changes(changes, true)
                }
                Err(error) if error.leaves_outcome_unknown() => log.log_changes(changes, false),
                _ => {}
            }
            outcome
        };
        tokio::spawn(work).await.map_err(task_failed)?
    }

    pub(super) async fn import_all(&self, definitions: Vec<Definition>) -> Result<Imported> {
        let nothing = || Imported { applied: true, problems: Vec::new() };
        if self.0.shards.cluster().is_none() || definitions.len() <= IMPORT_BATCH {
            return Ok(self.request(AdminRequest::Import(definitions)).await?.imported.unwrap_or_else(nothing));
        }
        let admin = self.clone();
        tokio::spawn(async move {
            let shared = admin.0.clone();
            let checked = tokio::task::spawn_blocking(move || (shared.check_all(&definitions), definitions));
            let (mut problems, definitions) = checked.await.map_err(task_failed)?;
            if !problems.is_empty() {
                return Ok(Imported { applied: false, problems });
            }
            let mut ordered: Vec<_> = definitions.into_iter().enumerate().collect();
            ordered.sort_by_key(|(_, definition)| definition.rank());
            while !ordered.is_empty() {
                let (indexes, batch): (Vec<_>, _) = ordered.drain(..IMPORT_BATCH.min(ordered.len())).unzip();
                let found = admin.request(AdminRequest::Import(batch)).await?.imported.unwrap_or_else(nothing).problems;
                problems.extend(found.into_iter().map(|(index, problem)| (indexes[index], problem)));
            }
            Ok(Imported { applied: true, problems })
        })
        .await
        .map_err(task_failed)?
    }
}

fn task_failed(error: tokio::task::JoinError) -> Error {
    Error::Storage(error.to_string())
}

async fn request_serialized(shared: Arc<BrokerState>, request: AdminRequest, by_user: bool) -> Result<AdminResponse> {
    let turn = shared.admin.change_lock.lock().await;
    if by_user {
        shared.keep_an_administrator(&request)?;
    }
    let removed = if let Some(Removal::Vhost(name)) = request.removal() { Some(name.clone()) } else { None };
    // A crash or a closing client may have left rows, such as wills, under the name of a new vhost.
    for definition in request.definitions() {
        if let Definition::Vhost(spec) = definition
            && shared.vhost(&spec.name).is_err()
        {
            shared.drop_vhost_rows(&spec.name).await?;
        }
    }
    let response = match shared.shards.cluster() {
        Some(cluster) => shared.propose_admin_request(cluster, request).await?,
        None => {
            let shared = shared.clone();
            let actor = events::current_actor();
            let apply = move || events::by(actor, || shared.apply_admin_request(request));
            tokio::task::spawn_blocking(apply).await.map_err(task_failed)??
        }
    };
    if let Some(name) = removed {
        shared.drop_vhost_rows(&name).await?;
    }
    drop(turn);
    shared.shards.catalog_synced().await.map(|()| response)
}

/// The most definitions in one entry of a cluster's log. A node that took too long to apply an entry would lose its
/// lease.
const IMPORT_BATCH: usize = 2000;
