//! Putting refused requests into the audit trail.

use std::sync::{Arc, OnceLock};

use axum::http::{Method, StatusCode, Uri};
use axum::response::Response;
use crossdock_core::AuditLog;

use crate::connection::Context;
use crate::problem::Reason;

const REFUSING: &str = "refusing an HTTP request";

/// Travels with a request, and is filled once its user has logged in.
#[derive(Clone, Default)]
pub(crate) struct LoggedIn(pub Arc<OnceLock<AuditLog>>);

/// A GET for what does not exist is routine, as is a first request without a login. The core logs a wrong login.
pub(crate) fn log_refusal(context: &Context, user: &LoggedIn, method: &Method, uri: &Uri, response: &Response) {
    let Some(Reason(reason)) = response.extensions().get() else { return };
    match (user.0.get(), response.status()) {
        (Some(log), status) if status == StatusCode::UNAUTHORIZED || !method.is_safe() => {
            log.log_error(REFUSING, format_args!("{method} {}: {reason}", uri.path()));
        }
        (None, StatusCode::FORBIDDEN) => context.broker.log_peer_error(&context.peer, REFUSING, reason),
        _ => {}
    }
}
