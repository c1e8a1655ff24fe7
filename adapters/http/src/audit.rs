//! Writing refused requests to the audit log.

use std::sync::{Arc, OnceLock};

use axum::http::{Method, StatusCode, Uri};
use axum::response::Response;
use crossdock_core::AuditLog;

use crate::connection::Context;
use crate::error::ErrorReason;

const REFUSAL_MESSAGE: &str = "refusing an HTTP request";

/// The audit log of a request's user. It is in the request's extensions, and is set once the user has logged in.
#[derive(Clone, Default)]
pub(crate) struct RequestAudit(pub Arc<OnceLock<AuditLog>>);

/// Logs a request that was refused. A failed GET and a first request without credentials are routine, and are left out.
/// The core logs failed logins.
pub(crate) fn log_refusal(context: &Context, user: &RequestAudit, method: &Method, uri: &Uri, response: &Response) {
    let Some(ErrorReason(reason)) = response.extensions().get() else { return };
    match (user.0.get(), response.status()) {
        (Some(log), status) if status == StatusCode::UNAUTHORIZED || !method.is_safe() => {
            log.log_error(REFUSAL_MESSAGE, format_args!("{method} {}: {reason}", uri.path()));
        }
        (None, StatusCode::FORBIDDEN) => context.broker.log_peer_error(&context.peer, REFUSAL_MESSAGE, reason),
        _ => {}
    }
}
