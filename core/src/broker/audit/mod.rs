//! The audit trail: who changed, deleted or was refused what, in which vhost and from where. It is rate-limited.

mod changes;
mod limiter;
mod trail;

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;

use self::changes::OUTCOME_UNKNOWN;
pub(crate) use self::limiter::Kind;
use self::trail::Line;
pub(crate) use self::trail::{Trail, keep_reporting_suppressed};
use super::auth::Identity;
use super::sessions::ClientInfo;
use super::{Broker, BrokerState};
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::peer::Peer;

/// The user name that is logged for the broker's own actions.
const BROKER: &str = "(broker)";

/// Writes to the audit trail in the name of one user on one connection, or of the broker.
///
/// `what` is a fixed phrase, such as "queue purged". All other text may come from users, and is escaped and truncated.
#[derive(Clone)]
pub struct AuditLog {
    pub(crate) shared: Arc<BrokerState>,
    pub(crate) actor: Option<(Identity, Arc<ClientInfo>)>,
    pub(crate) vhost: Option<Arc<str>>,
}

impl AuditLog {
    pub(crate) fn new(shared: &Arc<BrokerState>, actor: Option<(Identity, Arc<ClientInfo>)>) -> Self {
        Self { shared: shared.clone(), actor, vhost: None }
    }

    /// A copy of this log whose lines name `vhost`.
    pub fn in_vhost(&self, vhost: Option<&str>) -> Self {
        Self { vhost: vhost.map(Arc::from), ..self.clone() }
    }

    /// Logs an administrative action that does not go through [`Admin`](crate::admin::Admin), which logs its own.
    pub fn log_change(&self, what: &str, name: Option<&str>, detail: impl Display) {
        self.write(Kind::Change, what, name, &detail.to_string());
    }

    /// Logs a deletion that does not go through a [`Client`](crate::Client), which logs its own.
    pub fn log_deletion(&self, what: &str, name: &str, detail: impl Display) {
        self.write(Kind::Deletion, what, Some(name), &detail.to_string());
    }

    /// Logs a channel or protocol error. `what` says how the adapter reacts.
    pub fn log_error(&self, what: &str, error: impl Display) {
        self.write(Kind::Error, what, None, &error.to_string());
    }

    /// Prepares the line for some work. Call this before the work begins.
    pub(crate) fn begin(self, kind: Kind, what: &'static str, name: &str) -> PendingLine {
        PendingLine { log: Some(self), kind, what, name: name.to_owned() }
    }

    fn write(&self, kind: Kind, what: &str, name: Option<&str>, text: &str) {
        let mut line = Line { user: Some(BROKER), vhost: self.vhost.as_deref(), name, text, ..Line::default() };
        if let Some((identity, info)) = &self.actor {
            line.protocol = Some(info.protocol);
            line.client_id = info.client_id.as_deref();
            if !identity.is_broker() {
                line.user = Some(identity.user());
                line.peer = Some(info.peer.address);
            }
        }
        self.shared.admin.trail.write(kind, what, line);
    }
}

/// The audit line for work in progress. If it is dropped, as when the caller disconnects, the work may still happen, so
/// the line is written with an unknown outcome.
#[must_use]
pub(crate) struct PendingLine {
    log: Option<AuditLog>,
    kind: Kind,
    what: &'static str,
    name: String,
}

impl PendingLine {
    /// Writes the line, unless the work was refused or there is no `detail`.
    pub(crate) fn finish<T>(mut self, outcome: Result<T>, detail: impl FnOnce(&T) -> Option<String>) -> Result<T> {
        let detail = match &outcome {
            Ok(done) => detail(done),
            Err(error) if error.leaves_outcome_unknown() => return outcome,
            Err(_) => None,
        };
        if let Some((log, detail)) = self.log.take().zip(detail) {
            log.write(self.kind, self.what, Some(&self.name), &detail);
        }
        outcome
    }
}

impl Drop for PendingLine {
    fn drop(&mut self) {
        if let Some(log) = &self.log {
            log.write(self.kind, self.what, Some(&self.name), OUTCOME_UNKNOWN);
        }
    }
}

impl Error {
    pub(crate) fn leaves_outcome_unknown(&self) -> bool {
        matches!(self.kind(), ErrorKind::Unavailable | ErrorKind::Internal)
    }
}

impl Broker {
    /// Like [`AuditLog::log_error`], for a peer that has no client yet. The core itself logs what `log_in` and `open`
    /// refuse.
    pub fn log_peer_error(&self, peer: &Peer, what: &str, error: impl Display) {
        let line = Line { peer: Some(peer.address), text: &error.to_string(), ..Line::default() };
        self.0.admin.trail.write(Kind::Error, what, line);
    }

    /// Logs a refused login. `into` is the vhost and the protocol, which are known only after authentication.
    pub(crate) fn log_refused_login(&self, user: &str, peer: SocketAddr, into: Option<(&str, &str)>, error: &Error) {
        if into.is_none() {
            self.0.report_refused_login(user, peer);
        }
        let (vhost, protocol) = into.unzip();
        let text = &error.to_string();
        let line = Line { user: Some(user), vhost, peer: Some(peer), protocol, text, ..Line::default() };
        self.0.admin.trail.write(Kind::RefusedLogin, "login refused", line);
    }
}
