//! What operators ask for, as plain data, so that every node of a cluster can carry it out.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::apply::Source;
use super::{Admin, Definition, Imported, Removal};
use crate::broker::Shared;
use crate::cluster::{Op, Outcome};
use crate::error::{Error, Result};

/// Definitions in one entry of a cluster's log. A node that applied for long would lose its lease.
const SLICE: usize = 2000;

/// Stored by position: add variants at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Define(Definition),
    Import(Vec<Definition>),
    Remove(Removal),
}

#[derive(Default)]
pub(crate) struct Answer {
    pub(super) is_new: bool,
    imported: Option<Imported>,
}

impl Shared {
    /// It blocks.
    pub(crate) fn carry_out(&self, request: Request) -> Result<Answer> {
        let imported = |applied, problems| Ok(Answer { is_new: false, imported: Some(Imported { applied, problems }) });
        let answer = match request {
            Request::Define(definition) => match self.check_all(std::slice::from_ref(&definition)).pop() {
                Some((_, problem)) => Err(problem),
                None => self.apply(definition, Source::Operator).map(|is_new| Answer { is_new, imported: None }),
            },
            Request::Import(definitions) => match self.check_all(&definitions) {
                problems if problems.is_empty() => imported(true, self.apply_all(definitions)),
                problems => imported(false, problems),
            },
            Request::Remove(removal) => self.remove(removal).map(|()| Answer::default()),
        };
        self.enforce_grants();
        answer
    }
}

impl Admin {
    /// The work runs to its end even if the caller hangs up.
    pub(super) async fn request(&self, request: Request) -> Result<Answer> {
        let (shared, log) = (self.0.clone(), self.1.clone());
        let work = async move {
            let changes = log.describe(&request);
            let outcome = request_in_turn(shared, request).await;
            match &outcome {
                Ok(answer) if answer.imported.as_ref().is_none_or(|it| it.applied) => log.log_changes(changes, true),
                Err(error) if error.leaves_outcome_unknown() => log.log_changes(changes, false),
                _ => {}
            }
            outcome
        };
        tokio::spawn(work).await.map_err(broken)?
    }

    pub(super) async fn import_all(&self, definitions: Vec<Definition>) -> Result<Imported> {
        let nothing = || Imported { applied: true, problems: Vec::new() };
        if self.0.shards.cluster().is_none() || definitions.len() <= SLICE {
            return Ok(self.request(Request::Import(definitions)).await?.imported.unwrap_or_else(nothing));
        }
        let admin = self.clone();
        tokio::spawn(async move {
            let shared = admin.0.clone();
            let checked = tokio::task::spawn_blocking(move || (shared.check_all(&definitions), definitions));
            let (mut problems, definitions) = checked.await.map_err(broken)?;
            if !problems.is_empty() {
                return Ok(Imported { applied: false, problems });
            }
            let mut ordered: Vec<_> = definitions.into_iter().enumerate().collect();
            ordered.sort_by_key(|(_, definition)| definition.rank());
            while !ordered.is_empty() {
                let (indexes, slice): (Vec<_>, _) = ordered.drain(..SLICE.min(ordered.len())).unzip();
                let found = admin.request(Request::Import(slice)).await?.imported.unwrap_or_else(nothing).problems;
                problems.extend(found.into_iter().map(|(index, problem)| (indexes[index], problem)));
            }
            Ok(Imported { applied: true, problems })
        })
        .await
        .map_err(broken)?
    }
}

fn broken(error: tokio::task::JoinError) -> Error {
    Error::Storage(error.to_string())
}

async fn request_in_turn(shared: Arc<Shared>, request: Request) -> Result<Answer> {
    let turn = shared.admin.turn.lock().await;
    let (defined, removed) = match &request {
        Request::Define(definition) => (std::slice::from_ref(definition), None),
        Request::Import(definitions) => (&definitions[..], None),
        Request::Remove(Removal::Vhost(name)) => (&[][..], Some(name.clone())),
        Request::Remove(_) => (&[][..], None),
    };
    // A crash or a closing client may have left something under the name of a new vhost.
    for definition in defined {
        if let Definition::Vhost(spec) = definition
            && shared.vhost(&spec.name).is_err()
        {
            shared.forget_kept(&spec.name).await?;
        }
    }
    let answer = match shared.shards.cluster() {
        Some(cluster) => match cluster.propose(Op::Admin(request)).await? {
            Outcome::Admin(answer) => answer,
            _ => Answer::default(),
        },
        None => {
            let shared = shared.clone();
            tokio::task::spawn_blocking(move || shared.carry_out(request)).await.map_err(broken)??
        }
    };
    if let Some(name) = removed {
        shared.forget_kept(&name).await?;
    }
    drop(turn);
    shared.shards.catalog_synced().await.map(|()| answer)
}
