//! The errors of the core's API.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A named thing, for error texts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    kind: &'static str,
    name: String,
    vhost: Option<String>,
}

impl Resource {
    pub(crate) fn global(kind: &'static str, name: &str) -> Self {
        Self { kind, name: name.to_owned(), vhost: None }
    }

    pub(crate) fn in_vhost(kind: &'static str, name: &str, vhost: &str) -> Self {
        Self { kind, name: name.to_owned(), vhost: Some(vhost.to_owned()) }
    }

    pub(crate) fn queue(name: &str, vhost: &str) -> Self {
        Self::in_vhost("queue", name, vhost)
    }

    pub(crate) fn exchange(name: &str, vhost: &str) -> Self {
        Self::in_vhost("exchange", name, vhost)
    }

    pub(crate) fn topic(key: &str, exchange: &str, vhost: &str) -> Self {
        Self::in_vhost("topic", &format!("{key}' in exchange '{exchange}"), vhost)
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}'", self.kind, self.name)?;
        self.vhost.iter().try_for_each(|vhost| write!(f, " in vhost '{vhost}'"))
    }
}

/// Why the core refused a call. The text is meant for the user. Each adapter picks its own code by [`Error::kind`].
// Texts start as RabbitMQ's do, because clients match on them.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("no {0}")]
    NotFound(Resource),
    #[error(
        "inequivalent arg '{setting}' for {resource}: received {requested} but current is {current}; declare it as it \
         is, or delete it first"
    )]
    Mismatch { resource: Box<Resource>, setting: String, requested: String, current: String },
    #[error("invalid arg '{name}': {problem}")]
    InvalidArgument { name: String, problem: String },
    #[error("{resource} {state}")]
    WrongState { resource: Resource, state: &'static str },
    #[error("{what} may be at most {limit} bytes long")]
    TooLong { what: &'static str, limit: usize },
    #[error("message size {size} is larger than configured max size {limit}")]
    MessageTooLarge { size: u64, limit: usize },
    #[error("{what} limit ({limit}) is reached for {resource}")]
    LimitReached { what: &'static str, limit: u64, resource: Resource },
    #[error("cannot obtain exclusive access to locked {0}: it belongs to the connection that declared it")]
    Locked(Resource),
    #[error("{0} in exclusive use")]
    InExclusiveUse(Resource),
    #[error("{resource} {rule}")]
    Reserved { resource: Resource, rule: &'static str },
    #[error("{permission} access to {resource} refused for user '{user}'")]
    AccessRefused { permission: &'static str, resource: Resource, user: String },
    /// The user's back end has to be asked first. See [`Client::must_ask`](crate::Client::must_ask).
    #[error("access is refused, since the user's back end has not been asked for it yet")]
    Undecided(Box<super::login::OpenQuestion>),
    #[error("access to vhost '{vhost}' refused for user '{user}'")]
    VhostRefused { vhost: String, user: String },
    #[error("user_id property set to '{claimed}' but authenticated user was '{user}'")]
    WrongUser { claimed: String, user: String },
    #[error("login refused for user '{user}': {problem}")]
    LoginRefused { user: String, problem: &'static str },
    #[error("{resource} does not support {operation}")]
    Unsupported { resource: Resource, operation: &'static str },
    #[error("the message store has failed: {0}")]
    Storage(String),
    #[error("{0}")]
    Unavailable(String),
    #[error("the broker has no memory to spare for {0}: try again later")]
    ShortOfMemory(&'static str),
    #[error("node {node} holds the only replica of queues that may have messages: {queues}")]
    OnlyReplica { node: u8, queues: String },
    /// The request named a state of something, which has changed since.
    #[error("{0} has changed since it was shown")]
    Changed(Resource),
    #[error("{0} exists already")]
    Exists(Resource),
    /// An error that another node of the cluster returned.
    #[error("{text}")]
    Relayed { kind: ErrorKind, text: String },
}

/// The classes of [`Error`] that protocols tell apart. The set is closed, so that an adapter can match on all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    NotFound,
    /// The call is malformed, or does not fit what exists.
    Invalid,
    TooLarge,
    LimitReached,
    /// Another client owns the queue.
    Locked,
    Forbidden,
    Unauthenticated,
    Unsupported,
    /// Too few nodes of the cluster are reachable. The request may or may not have taken effect.
    Unavailable,
    Internal,
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::NotFound(_) => ErrorKind::NotFound,
            Self::Mismatch { .. }
            | Self::WrongUser { .. }
            | Self::InvalidArgument { .. }
            | Self::WrongState { .. }
            | Self::OnlyReplica { .. }
            | Self::Changed(_)
            | Self::Exists(_)
            | Self::TooLong { .. } => ErrorKind::Invalid,
            Self::MessageTooLarge { .. } => ErrorKind::TooLarge,
            Self::LimitReached { .. } | Self::ShortOfMemory(_) => ErrorKind::LimitReached,
            Self::Locked(_) => ErrorKind::Locked,
            Self::InExclusiveUse(_)
            | Self::Reserved { .. }
            | Self::AccessRefused { .. }
            | Self::Undecided(_)
            | Self::VhostRefused { .. } => ErrorKind::Forbidden,
            Self::LoginRefused { .. } => ErrorKind::Unauthenticated,
            Self::Unsupported { .. } => ErrorKind::Unsupported,
            Self::Storage(_) => ErrorKind::Internal,
            Self::Unavailable(_) => ErrorKind::Unavailable,
            Self::Relayed { kind, .. } => *kind,
        }
    }

    pub(crate) fn invalid(name: &str, problem: impl fmt::Display) -> Self {
        Self::InvalidArgument { name: name.to_owned(), problem: problem.to_string() }
    }
}

impl Error {
    pub(crate) fn cut_off() -> Self {
        Self::Unavailable("this node is cut off from the cluster: connect to another".into())
    }

    pub(crate) fn no_partition(count: u16) -> Self {
        Self::invalid("partition", format!("the topic has {count}, numbered from 0"))
    }

    /// The error for a topic that was deleted while a call was in flight.
    pub(crate) fn topic_gone() -> Self {
        Self::invalid("topic", "it has just been deleted")
    }
}
