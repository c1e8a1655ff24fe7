//! The administration API: vhosts, users, permissions, policies and limits, and reports on what the broker is doing.
//!
//! [`Admin`] checks no permissions. Whoever offers it to users decides who may call what.

mod backup;
mod cluster;
mod conflicts;
mod connections;
mod export;
mod groups;
mod history;
mod links;
mod metrics;
mod preview;
mod process;
mod report;
mod request;
mod sessions;
mod topics;

use std::sync::Arc;

pub use self::backup::Backup;
pub use self::cluster::LoneQueue;
pub use self::metrics::{MetricsSnapshot, ProtocolReport};
pub use self::report::{ClientTotals, ConsumerReport, ExchangeReport, NodeReport, QueueReport, VhostReport};
pub use self::sessions::SessionReport;
use crate::broker::audit::AuditLog;
use crate::broker::auth::Identity;
pub use crate::broker::auth::password::{HashAlgorithm, Password};
pub use crate::broker::auth::signature::AccessSecret;
pub use crate::broker::cluster::report::{ClusterNode, ClusterReport, GroupReport};
pub use crate::broker::definitions::links::LinkParameter;
pub use crate::broker::definitions::request::Imported;
pub use crate::broker::definitions::types::{
    Definition, GroupSpec, Limit, Limited, Parameter, Permission, Policy, Removal, TopicPermission, User, VhostSpec,
};
use crate::broker::definitions::{AdminRequest, Expected};
pub use crate::broker::history::Figures;
pub use crate::broker::meters::Count;
pub use crate::broker::nodes::Survey;
pub use crate::broker::nodes::alarms::Alarm;
pub use crate::broker::nodes::connections::ConnectionFilter;
pub use crate::broker::nodes::links::{LinkEndpoint, LinkKind, LinkReport, LinkRunner, LinkState};
pub use crate::broker::process::ProcessReport;
pub use crate::broker::samples::{Churn, Load, Traffic, Trend};
use crate::broker::sessions::ClientInfo;
pub use crate::broker::sessions::report::{ChannelReport, ConnectionReport};
pub use crate::broker::topology::explain::{BindingMatch, Route, RouteStep};
pub use crate::broker::topology::preview::{Affected, Loss};
use crate::broker::traces::Trace;
use crate::broker::{Broker, BrokerState};
use crate::types::error::{Error, Result};
pub use crate::types::histogram::Histogram;
use crate::types::message::Draft;
pub use crate::types::pattern::Pattern;
pub use crate::types::stats::ConsumerDemand;

/// A broker as its operators see it.
///
/// When a call returns, its change is on disk, in force on open connections, and in the audit trail. Calls that list
/// things take time in proportion to their number, so run those that are not async on a blocking thread.
#[derive(Clone)]
pub struct Admin(Arc<BrokerState>, AuditLog, Option<Expected>);

impl Broker {
    /// An [`Admin`] whose changes the audit trail attributes to the broker itself.
    pub fn admin(&self) -> Admin {
        Admin(self.0.clone(), AuditLog::new(&self.0, None), None)
    }

    /// An [`Admin`] whose changes the audit trail attributes to this user.
    pub fn admin_for(&self, identity: Identity, info: ClientInfo) -> Admin {
        Admin(self.0.clone(), AuditLog::new(&self.0, Some((identity, Arc::new(info)))), None)
    }
}

impl Admin {
    pub fn audit_log(&self) -> &AuditLog {
        &self.1
    }

    pub async fn hash_password(&self, password: Vec<u8>) -> Result<Password> {
        self.0.gate.hasher.hash(password).await
    }

    /// What is stored of the thing that `subject` names. Only topic permissions can be several.
    pub fn stored(&self, subject: &Removal) -> Vec<Definition> {
        self.0.stored(subject)
    }

    /// Changes whenever [`Self::stored`] does. `None` if there is no such thing.
    pub fn version_of(&self, subject: &Removal) -> Option<u64> {
        self.0.version_of(subject)
    }

    /// An [`Admin`] whose changes fail unless `subject` has this version, or with `None` does not exist.
    pub fn expecting(&self, subject: Removal, version: Option<u64>) -> Self {
        Self(self.0.clone(), self.1.clone(), Some(Expected { subject, version }))
    }

    /// Creates or replaces something, and returns whether it is new. An existing exchange or queue must be equivalent.
    pub async fn define(&self, mut definition: Definition) -> Result<bool> {
        self.add_default_types(std::slice::from_mut(&mut definition));
        match definition {
            Definition::Policy(ref policy) => {
                policy.check_new()?;
                self.0.vhost(&policy.vhost)?.read().check_against_queues(policy)?;
            }
            Definition::Group(spec) => return self.open_group(spec).await,
            _ => {}
        }
        Ok(self.request(AdminRequest::Define(definition)).await?.is_new)
    }

    /// Defines many things, given in any order, with shared fsyncs. All are checked before anything changes.
    pub async fn import(&self, mut definitions: Vec<Definition>) -> Result<Imported> {
        self.add_default_types(&mut definitions);
        if flow_problems(&definitions).next().is_some() {
            return Ok(Imported { applied: false, problems: self.check(&definitions) });
        }
        let mut groups = Vec::new();
        for (index, definition) in definitions.iter().enumerate() {
            if let Definition::Group(spec) = definition {
                groups.push((index, spec.clone()));
            }
        }
        let mut imported = self.import_all(definitions).await?;
        if imported.applied {
            imported.problems.extend(self.open_groups(groups).await);
        }
        Ok(imported)
    }

    /// Gives the broker's default type to the queues that get it when they are defined.
    pub fn add_default_types(&self, definitions: &mut [Definition]) {
        self.0.add_default_types(definitions);
    }

    /// The problems that [`Self::import`] would find.
    pub fn check(&self, definitions: &[Definition]) -> Vec<(usize, Error)> {
        let mut problems = self.0.check_all(definitions);
        problems.extend(flow_problems(definitions));
        problems
    }

    pub async fn remove(&self, removal: Removal) -> Result<()> {
        self.request(AdminRequest::Remove(removal)).await.map(drop)
    }

    /// Logs each policy that matches some queues but is ignored by them, because it has a key for another queue type.
    pub fn warn_of_skipped_policies(&self) {
        for vhost in self.0.all_vhosts() {
            vhost.read().warn_of_skipped_policies();
        }
    }

    /// Where a message would go if it were published now.
    pub fn explain(&self, vhost: &str, draft: &Draft<'_>) -> Result<Route> {
        self.0.explain(&*self.0.vhost(vhost)?, super::client::readdress(draft).as_ref().unwrap_or(draft))
    }

    /// The running traces of a vhost, sorted by name.
    pub fn traces(&self, vhost: &str) -> Result<Vec<Trace>> {
        self.0.traces_in(vhost)
    }
}

/// These checks stay out of a cluster's log, which has older imports that must replay as they ran.
fn flow_problems(definitions: &[Definition]) -> impl Iterator<Item = (usize, Error)> {
    definitions.iter().enumerate().filter_map(|(index, definition)| match definition {
        Definition::Queue(_, spec) => Some((index, crate::broker::topology::check_flow_arguments(spec).err()?)),
        _ => None,
    })
}
