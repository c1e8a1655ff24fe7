//! The audit trail: who did what, in which vhost and from where.

use std::fmt::Display;

use crate::client::Client;

impl Client {
    /// Logs a channel or protocol error with this client's user, vhost and address. `what` says what the adapter does
    /// about it, such as "closing an AMQP channel". The error may quote the client: it is escaped.
    pub fn log_error(&self, what: &str, error: impl Display) {
        let (info, error) = (self.info(), error.to_string());
        let (user, vhost, protocol) = (self.user(), self.vhost(), info.protocol);
        tracing::warn!(user, vhost, peer = %info.peer.address, protocol, error, "{what}");
    }
}
