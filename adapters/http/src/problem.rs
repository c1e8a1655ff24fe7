//! Answers that are not a success.

use std::fmt::Display;

use axum::http::header::WWW_AUTHENTICATE;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use crossdock_core::{Error, ErrorKind};
use serde_json::json;

use crate::json;

/// Some tools give their login only to the realm that they know.
const CHALLENGE: &str = "Basic realm=\"RabbitMQ Management\"";

pub(crate) type Result<T, E = Problem> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) struct Problem {
    status: StatusCode,
    /// RabbitMQ's word for it.
    error: &'static str,
    pub reason: String,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, error: &'static str, reason: impl Display) -> Self {
        Self { status, error, reason: reason.to_string() }
    }

    pub(crate) fn bad(reason: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", reason)
    }

    pub(crate) fn unauthorised(reason: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "not_authorised", reason)
    }

    pub(crate) fn not_found(reason: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, "Object Not Found", reason)
    }

    pub(crate) fn unavailable(reason: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "service_unavailable", reason)
    }

    pub(crate) fn internal(reason: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_server_error", reason)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound => Self::not_found(error),
            ErrorKind::Forbidden | ErrorKind::Unauthenticated => Self::unauthorised(error),
            ErrorKind::Unavailable => Self::unavailable(error),
            ErrorKind::Internal => Self::internal(error),
            ErrorKind::Invalid
            | ErrorKind::TooLarge
            | ErrorKind::LimitReached
            | ErrorKind::Locked
            | ErrorKind::Unsupported => Self::bad(error),
        }
    }
}

/// Stays with a problem's response, for the audit trail.
#[derive(Clone)]
pub(crate) struct Reason(pub String);

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = json::answer(&json!({ "error": self.error, "reason": self.reason }));
        *response.status_mut() = self.status;
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static(CHALLENGE));
        }
        response.extensions_mut().insert(Reason(self.reason));
        response
    }
}
