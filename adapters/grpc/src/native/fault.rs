//! The core's refusals as gRPC statuses.

use crossdock_core::{Error, ErrorKind};
use tonic::{Code, Status};

/// A status travels in a header, and clients take only a few kilobytes of those.
const MAX_TEXT: usize = 2000;

const MAX_COUNT: u32 = 1000;

pub(super) fn refusal(error: Error) -> Status {
    let code = match (error.kind(), &error) {
        (_, Error::Mismatch { .. } | Error::WrongState { .. } | Error::InExclusiveUse(_)) => Code::FailedPrecondition,
        (ErrorKind::NotFound, _) => Code::NotFound,
        (ErrorKind::Invalid, _) => Code::InvalidArgument,
        (ErrorKind::TooLarge | ErrorKind::LimitReached, _) => Code::ResourceExhausted,
        (ErrorKind::Locked | ErrorKind::Unsupported, _) => Code::FailedPrecondition,
        (ErrorKind::Forbidden, _) => Code::PermissionDenied,
        (ErrorKind::Unauthenticated, _) => Code::Unauthenticated,
        (ErrorKind::Internal | ErrorKind::Unavailable, _) => Code::Unavailable,
    };
    let text = error.to_string();
    Status::new(code, &text[..text.floor_char_boundary(MAX_TEXT)])
}

/// tonic says `OUT_OF_RANGE` of a request that is too large, where the rest of gRPC says `RESOURCE_EXHAUSTED`.
pub(super) fn decoding_error(status: Status) -> Status {
    if status.code() == Code::OutOfRange { Status::resource_exhausted(status.message()) } else { status }
}

/// Says which message of a batch a refusal is for.
#[cold]
pub(super) fn about_message(index: usize, status: &Status) -> Status {
    Status::new(status.code(), format!("message {index}: {}", status.message()))
}

pub(super) fn count(max_messages: u32, default: u32) -> Result<usize, Status> {
    match max_messages {
        0 => Ok(default as usize),
        1..=MAX_COUNT => Ok(max_messages as usize),
        _ => Err(invalid(format!("'max_messages' may be at most {MAX_COUNT}"))),
    }
}

pub(super) fn invalid(problem: impl Into<String>) -> Status {
    Status::invalid_argument(problem)
}

/// An empty name is what a field that was left out looks like.
pub(super) fn required(field: &str, name: String) -> Result<String, Status> {
    if name.is_empty() { Err(invalid(format!("'{field}' is required"))) } else { Ok(name) }
}
