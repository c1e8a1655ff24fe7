//! A client's lines in the audit log.

use std::fmt::Display;

use super::Client;
use crate::broker::audit::{AuditLog, Kind, PendingLine};

impl Client {
    /// A handle for writing this client's audit lines, which can outlive the client.
    pub fn audit_log(&self) -> AuditLog {
        let session = self.session();
        let actor = Some((session.identity.clone(), session.info.clone()));
        AuditLog { shared: self.broker().0.clone(), actor, vhost: Some(session.vhost.name.clone()) }
    }

    /// Logs a channel or protocol error with this client's user, vhost and address. `what` says what the adapter does
    /// about it, such as "closing an AMQP channel". The error may quote the client: it is escaped.
    pub fn log_error(&self, what: &str, error: impl Display) {
        self.audit_log().log_error(what, error);
    }

    pub(crate) fn begin_deletion(&self, what: &'static str, name: &str) -> PendingLine {
        self.audit_log().begin(Kind::Deletion, what, name)
    }
}
