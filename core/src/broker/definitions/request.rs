//! Operators' requests as plain data, so that every node of a cluster can apply them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::apply::Source;
use super::types::{Definition, Removal};
use super::version::Expected;
use crate::broker::BrokerState;
use crate::broker::cluster::{CatalogOp, CatalogOutcome, Cluster};
use crate::broker::events::definitions::Prepared;
use crate::broker::topology::Scope;
use crate::types::error::{Error, Result};

/// Stored by position: add variants at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum AdminRequest {
    Define(Definition),
    Import(Vec<Definition>),
    Remove(Removal),
    /// The request, if its subject is as expected.
    Conditional(Expected, Box<AdminRequest>),
}

impl AdminRequest {
    pub(crate) fn removal(&self) -> Option<&Removal> {
        match self {
            Self::Remove(removal) => Some(removal),
            Self::Conditional(_, request) => request.removal(),
            Self::Define(_) | Self::Import(_) => None,
        }
    }

    pub(crate) fn definitions(&self) -> &[Definition] {
        match self {
            Self::Define(definition) => std::slice::from_ref(definition),
            Self::Import(definitions) => definitions,
            Self::Remove(_) => &[],
            Self::Conditional(_, request) => request.definitions(),
        }
    }

    /// Only then is it worth looking at every open connection.
    fn may_change_grants(&self) -> bool {
        let is_grant = |it: &Definition| matches!(it, Definition::Permission(_) | Definition::TopicPermission(_));
        self.definitions().iter().any(is_grant)
            || matches!(
                self.removal(),
                Some(
                    Removal::Vhost(_) | Removal::User(_) | Removal::Permission { .. } | Removal::TopicPermission { .. }
                )
            )
    }
}

#[derive(Default)]
pub(crate) struct AdminResponse {
    pub is_new: bool,
    pub imported: Option<Imported>,
}

impl BrokerState {
    /// Proposes a request to a cluster's catalog. Conflicts with exclusive queues are refused here, because the catalog
    /// does not see those.
    pub(crate) async fn propose_admin_request(
        self: &Arc<Self>,
        cluster: &Cluster,
        mut request: AdminRequest,
    ) -> Result<AdminResponse> {
        if request.definitions().iter().any(|it| matches!(it, Definition::Queue(..))) {
            cluster.refresh_catalog(None).await?;
            let shared = self.clone();
            let checked = tokio::task::spawn_blocking(move || (shared.check_all(request.definitions()), request));
            let mut problems;
            (problems, request) = checked.await.map_err(|error| Error::Storage(error.to_string()))?;
            if problems.iter().any(|(_, problem)| matches!(problem, Error::Locked(_) | Error::LimitReached { .. })) {
                return match request {
                    AdminRequest::Define(_) => Err(problems.remove(0).1),
                    _ => Ok(AdminResponse { is_new: false, imported: Some(Imported { applied: false, problems }) }),
                };
            }
        }
        match cluster.propose_awaited(CatalogOp::Admin(request)).await? {
            CatalogOutcome::Admin(response) => Ok(response),
            _ => Ok(AdminResponse::default()),
        }
    }

    /// Checks and applies a request. Blocks.
    pub(crate) fn apply_admin_request(&self, request: AdminRequest) -> Result<AdminResponse> {
        let imported =
            |applied, problems| Ok(AdminResponse { is_new: false, imported: Some(Imported { applied, problems }) });
        let may_change_grants = request.may_change_grants();
        let mut problems = self.check_in(Scope::Catalog, request.definitions());
        let response = match request {
            AdminRequest::Define(definition) => match problems.pop() {
                Some((_, problem)) => Err(problem),
                None => self.apply(definition, Source::Operator).map(|is_new| AdminResponse { is_new, imported: None }),
            },
            AdminRequest::Import(definitions) if problems.is_empty() => imported(true, self.apply_all(definitions)),
            AdminRequest::Import(_) => imported(false, problems),
            AdminRequest::Remove(removal) => {
                let events = Prepared::removing(&removal);
                self.remove(removal).inspect(|()| events.report()).map(|()| AdminResponse::default())
            }
            AdminRequest::Conditional(expected, request) => {
                return self.check_expected(&expected).and_then(|()| self.apply_admin_request(*request));
            }
        };
        if may_change_grants {
            self.enforce_grants();
        }
        response
    }
}

/// The result of an import.
#[derive(Debug)]
#[non_exhaustive]
pub struct Imported {
    /// False if the check found problems, in which case nothing has changed. If true, any problems come from a client
    /// that changed the topology at the same time.
    pub applied: bool,
    /// Each problem, with the index of its definition.
    pub problems: Vec<(usize, Error)>,
}
