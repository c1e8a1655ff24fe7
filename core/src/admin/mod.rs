//! Running a broker: its vhosts, users, permissions, policies and limits, and reports on what it is doing.
//!
//! [`Admin`] checks no permissions. Whoever offers it to users decides who may call what.

mod apply;
mod backup;
mod census;
mod check;
mod cluster;
mod conflicts;
mod definition;
mod export;
mod groups;
mod links;
mod process;
mod remove;
mod report;
mod request;
mod restore;
mod samples;
mod topics;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

pub use self::backup::Backup;
pub use self::census::{MetricsSnapshot, ProtocolReport};
pub use self::cluster::{ClusterNode, ClusterReport, GroupReport};
pub use self::definition::{
    Definition, Limit, Limited, Parameter, Permission, Policy, Removal, TopicPermission, User, VhostSpec,
};
pub use self::groups::GroupSpec;
pub(crate) use self::links::GetConsumerDemand;
pub use self::links::{ConsumerDemand, LinkParameter};
pub(crate) use self::process::DescribeProcess;
pub use self::process::ProcessReport;
pub use self::report::{
    ChannelReport, Churn, ConnectionReport, ConsumerReport, ExchangeReport, NodeReport, QueueReport, VhostReport,
};
pub(crate) use self::request::{AdminRequest, AdminResponse};
pub(crate) use self::restore::first_records;
pub(crate) use self::samples::keep_sampling;
pub use self::samples::{Load, Traffic, Trend};
use crate::access::Identity;
pub use crate::access::{AccessSecret, HashAlgorithm, Password, Pattern};
use crate::audit::{AuditLog, Trail};
use crate::broker::{Broker, BrokerState};
use crate::client::ClientInfo;
use crate::error::{Error, Resource, Result};
use crate::inspect::{Trace, Traces};
use crate::message::{Draft, Value};
use crate::meters::Meters;
pub use crate::meters::{Count, Histogram};
pub use crate::topology::{BindingMatch, Route, RouteStep};

/// A broker as its operators see it.
///
/// A change is on the disk, in force on open connections and in the audit trail when its call returns. Calls that list things take time
/// in proportion to what there is, so make them off the workers.
#[derive(Clone)]
pub struct Admin(Arc<BrokerState>, AuditLog);

#[derive(Debug)]
#[non_exhaustive]
pub struct Imported {
    /// False if the check found problems, and so nothing has changed. If true, there are problems only where a client
    /// changed the topology at the same time.
    pub applied: bool,
    /// Each with the index of its definition.
    pub problems: Vec<(usize, Error)>,
}

#[derive(Default)]
pub(crate) struct AdminState {
    /// Changes are made one at a time, so that what was checked still holds when it is applied.
    turn: tokio::sync::Mutex<()>,
    parameters: RwLock<BTreeMap<String, Value>>,
    links: links::LinkParameters,
    samples: Mutex<samples::Samples>,
    /// Of deleted vhosts.
    legacy: Mutex<census::DeletedVhostTotals>,
    backup: Arc<tokio::sync::Mutex<()>>,
    started: process::Started,
    pub trail: Trail,
    pub meters: Meters,
    pub traces: Traces,
}

impl Broker {
    /// The audit trail puts its changes down to the broker itself.
    pub fn admin(&self) -> Admin {
        Admin(self.0.clone(), AuditLog::new(&self.0, None))
    }

    /// The audit trail puts its changes down to this user.
    pub fn admin_for(&self, identity: Identity, info: ClientInfo) -> Admin {
        Admin(self.0.clone(), AuditLog::new(&self.0, Some((identity, Arc::new(info)))))
    }
}

impl Admin {
    pub fn audit_log(&self) -> &AuditLog {
        &self.1
    }

    pub async fn hash_password(&self, password: Vec<u8>) -> Result<Password> {
        self.0.hasher.hash(password).await
    }

    /// Creates or replaces something, and returns whether it is new. An exchange or queue that exists must be alike.
    pub async fn define(&self, definition: Definition) -> Result<bool> {
        match definition {
            Definition::Policy(ref policy) => policy.check_new()?,
            Definition::Group(spec) => return self.open_group(spec).await,
            _ => {}
        }
        Ok(self.request(AdminRequest::Define(definition)).await?.is_new)
    }

    /// Defines many things, in any order, sharing syncs between them. All are checked before anything changes.
    pub async fn import(&self, definitions: Vec<Definition>) -> Result<Imported> {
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

    /// The problems that [`Self::import`] would find.
    pub fn check(&self, definitions: &[Definition]) -> Vec<(usize, Error)> {
        self.0.check_all(definitions)
    }

    pub async fn remove(&self, removal: Removal) -> Result<()> {
        self.request(AdminRequest::Remove(removal)).await.map(drop)
    }

    /// Asks the connection with this [`ConnectionReport::id`] to close.
    pub fn close_connection(&self, id: u64, reason: &str) -> Result<()> {
        let session = self.0.sessions.get(id);
        let session = session.ok_or_else(|| Error::NotFound(Resource::global("connection", &id.to_string())))?;
        session.evict(reason);
        let (name, detail) = (session.info.peer.address.to_string(), format!("of user '{}'", session.identity.user()));
        self.1.in_vhost(Some(&session.vhost.name)).log_deletion("connection closed", &name, detail);
        Ok(())
    }

    /// Logs each policy that queues match and yet pass over, because it has a key for another type of queue.
    pub fn warn_of_skipped_policies(&self) {
        for vhost in self.0.all_vhosts() {
            vhost.read().warn_of_skipped_policies();
        }
    }

    /// Where a message would go if it were published now.
    pub fn explain(&self, vhost: &str, draft: &Draft<'_>) -> Result<Route> {
        self.0.explain(&*self.0.vhost(vhost)?, crate::client::readdress(draft).as_ref().unwrap_or(draft))
    }

    /// By name.
    pub fn traces(&self, vhost: &str) -> Result<Vec<Trace>> {
        self.0.traces_in(vhost)
    }
}
