//! Error responses, in RabbitMQ's format.

use std::fmt::Display;

use axum::http::header::WWW_AUTHENTICATE;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use crossdock_core::{Error, ErrorKind};
use serde_json::json;

use crate::json;

/// The `WWW-Authenticate` header. Some tools send their credentials only to RabbitMQ's realm.
const CHALLENGE: &str = "Basic realm=\"RabbitMQ Management\"";

pub(crate) type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) struct ApiError {
    pub status: StatusCode,
    /// RabbitMQ's name for this kind of error.
    pub error: &'static str,
    pub reason: String,
    /// The parts of `reason` that are about one entry each, if the request had several.
    pub problems: Vec<String>,
}

impl ApiError {
    pub(crate) fn new(status: StatusCode, error: &'static str, reason: impl Display) -> Self {
        Self { status, error, reason: reason.to_string(), problems: Vec::new() }
    }

    pub(crate) fn bad_request(reason: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", reason)
    }

    pub(crate) fn unauthorized(reason: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "not_authorised", reason)
    }

    pub(crate) fn not_found(reason: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, "Object Not Found", reason)
    }

    pub(crate) fn precondition_failed(reason: impl Display) -> Self {
        Self::new(StatusCode::PRECONDITION_FAILED, "precondition_failed", reason)
    }

    pub(crate) fn unavailable(reason: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "service_unavailable", reason)
    }

    pub(crate) fn internal(reason: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_server_error", reason)
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        match error.kind() {
            _ if matches!(error, Error::ShortOfMemory(_)) => Self::unavailable(error),
            _ if matches!(error, Error::Changed(_) | Error::Exists(_)) => Self::precondition_failed(error),
            ErrorKind::NotFound => Self::not_found(error),
            ErrorKind::Forbidden | ErrorKind::Unauthenticated => Self::unauthorized(error),
            ErrorKind::Unavailable => Self::unavailable(error),
            ErrorKind::Internal => Self::internal(error),
            ErrorKind::Invalid
            | ErrorKind::TooLarge
            | ErrorKind::LimitReached
            | ErrorKind::Locked
            | ErrorKind::Unsupported => Self::bad_request(error),
        }
    }
}

/// The reason of an [`ApiError`], attached to its response for the audit log.
#[derive(Clone)]
pub(crate) struct ErrorReason(pub String);

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut body = json!({ "error": self.error, "reason": self.reason });
        if !self.problems.is_empty() {
            body["problems"] = self.problems.into();
        }
        let mut response = json::response(&body);
        *response.status_mut() = self.status;
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static(CHALLENGE));
        }
        response.extensions_mut().insert(ErrorReason(self.reason));
        response
    }
}
