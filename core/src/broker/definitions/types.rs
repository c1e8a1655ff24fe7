//! The things that operators define. All are stored by position: add fields and variants at the end.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::links::LinkParameter;
use crate::broker::auth::{AccessSecret, Password};
use crate::types::message::{Table, Value};
use crate::types::spec::{Binding, ExchangeSpec, QueueSpec};
use crate::types::topic::RetryPolicy;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VhostSpec {
    pub name: String,
    pub description: String,
    pub tags: Vec<String>,
    /// The type for queues that are declared without `x-queue-type` and could be of any type.
    pub default_queue_type: Option<String>,
    /// The vhost cannot be deleted while this is set.
    pub protected: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    /// Without a password, the user can log in only by certificate.
    pub password: Option<Password>,
    pub tags: Vec<String>,
}

/// Lets a user into a vhost. The patterns are matched against the names of queues and exchanges.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Permission {
    pub user: String,
    pub vhost: String,
    pub configure: String,
    pub write: String,
    pub read: String,
}

/// Limits the keys with which a user may publish to a topic exchange, and bind to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicPermission {
    pub user: String,
    pub vhost: String,
    pub exchange: String,
    pub write: String,
    pub read: String,
}

/// Settings for the queues or exchanges whose names match. `docs/policies.md` has the rules.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub vhost: String,
    pub name: String,
    /// An operator policy applies on top of the ordinary one.
    pub operator: bool,
    pub pattern: String,
    /// `all`, `exchanges`, `queues`, `classic_queues`, `quorum_queues` or `streams`.
    pub apply_to: String,
    pub priority: i64,
    pub definition: Table,
}

/// What a [`Limit`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Limited {
    VhostConnections,
    VhostQueues,
    UserConnections,
    UserChannels,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    pub what: Limited,
    /// The name of the vhost or the user.
    pub of: String,
    /// `None` lifts the limit.
    pub max: Option<u64>,
}

/// A global parameter: a named value that the broker stores for operators' tools.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    pub name: String,
    pub value: Value,
}

/// Anything that can be defined. Exchanges, queues and bindings come with the name of their vhost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Definition {
    Vhost(VhostSpec),
    User(User),
    Permission(Permission),
    TopicPermission(TopicPermission),
    Limit(Limit),
    Parameter(Parameter),
    Policy(Policy),
    Exchange(Arc<str>, Arc<ExchangeSpec>),
    Queue(Arc<str>, Arc<QueueSpec>),
    Binding(Arc<str>, Arc<Binding>),
    Link(LinkParameter),
    AccessSecret(AccessSecret),
    Group(GroupSpec),
    /// Turns a vhost's firehose on or off. On a single node it ends with a restart, as in RabbitMQ.
    Tracing {
        vhost: String,
        on: bool,
    },
}

impl Definition {
    /// Names what the definition would replace. Queues, exchanges, bindings, groups and limits have no such name.
    pub fn subject(&self) -> Option<Removal> {
        Some(match self.clone() {
            Self::Vhost(VhostSpec { name, .. }) => Removal::Vhost(name),
            Self::User(User { name, .. }) => Removal::User(name),
            Self::AccessSecret(secret) => Removal::AccessSecret(secret.user),
            Self::Permission(Permission { user, vhost, .. }) => Removal::Permission { user, vhost },
            Self::TopicPermission(TopicPermission { user, vhost, exchange, .. }) => {
                Removal::TopicPermission { user, vhost, exchange: Some(exchange) }
            }
            Self::Parameter(Parameter { name, .. }) => Removal::Parameter(name),
            Self::Policy(Policy { vhost, name, operator, .. }) => Removal::Policy { vhost, name, operator },
            Self::Link(LinkParameter { vhost, component, name, .. }) => Removal::Link { vhost, component, name },
            _ => return None,
        })
    }

    /// Sorts a definition after all that it may refer to.
    pub(crate) fn rank(&self) -> u8 {
        match self {
            Self::Vhost(_) | Self::User(_) | Self::Parameter(_) => 0,
            Self::Permission(_) | Self::TopicPermission(_) | Self::Limit(_) | Self::Policy(_) => 1,
            Self::AccessSecret(_) | Self::Tracing { .. } => 1,
            Self::Exchange(..) | Self::Queue(..) => 2,
            Self::Binding(..) => 3,
            // After the queues, because a starting link declares any queue that is missing.
            Self::Link(_) => 4,
            Self::Group(_) => 5,
        }
    }
}

/// Names something to remove.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Removal {
    /// A vhost and everything in it. Its connections are closed.
    Vhost(String),
    /// A user and their permissions. Their connections are closed.
    User(String),
    Permission {
        user: String,
        vhost: String,
    },
    /// A user's topic permissions for one exchange, or with `None` for all.
    TopicPermission {
        user: String,
        vhost: String,
        exchange: Option<String>,
    },
    Policy {
        vhost: String,
        name: String,
        operator: bool,
    },
    Parameter(String),
    Link {
        vhost: String,
        component: String,
        name: String,
    },
    /// The access secret of the user with this name.
    AccessSecret(String),
}

/// A consumer group of a topic. A new group starts at the oldest message, and an existing one keeps its position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupSpec {
    pub vhost: String,
    pub topic: String,
    pub name: String,
    /// The group's retry policy. With `None`, a new group uses the broker's default.
    pub policy: Option<RetryPolicy>,
}
