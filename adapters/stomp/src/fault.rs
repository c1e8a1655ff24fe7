//! The errors that end a connection, and their ERROR frame.

use std::fmt::Display;

use crossdock_core::{Error, ErrorKind};

use crate::codec::encode;
use crate::codec::version::Version;

pub(crate) type Result<T, E = Fault> = std::result::Result<T, E>;

/// Something that the broker refuses. It is boxed to keep the results on the hot path small.
#[derive(Debug)]
pub(crate) struct Fault(Box<Inner>);

#[derive(Debug)]
struct Inner {
    /// The `message` header. Clients match on it, so it is fixed, and the same as RabbitMQ's where that has one.
    message: &'static str,
    detail: String,
    headers: Vec<(&'static str, Vec<u8>)>,
}

impl Fault {
    /// The message of a close that is not the client's doing.
    pub(crate) const FORCED: &str = "connection_forced";

    #[cold]
    pub(crate) fn new(message: &'static str, detail: impl Display) -> Self {
        Self(Box::new(Inner { message, detail: detail.to_string(), headers: Vec::new() }))
    }

    pub(crate) fn with_header(mut self, name: &'static str, value: Option<&[u8]>) -> Self {
        self.0.headers.extend(value.map(|value| (name, value.to_vec())));
        self
    }

    pub(crate) fn message(&self) -> &'static str {
        self.0.message
    }

    pub(crate) fn detail(&self) -> &str {
        &self.0.detail
    }

    pub(crate) fn write(&self, version: Version, out: &mut Vec<u8>) {
        out.extend_from_slice(b"ERROR\n");
        encode::header(out, version, b"message", self.0.message.as_bytes());
        for (name, value) in &self.0.headers {
            encode::header(out, version, name.as_bytes(), value);
        }
        out.extend_from_slice(b"version:1.0,1.1,1.2\ncontent-type:text/plain;charset=utf-8\n");
        encode::body(out, format!("{}\n", self.0.detail.replace('\0', "%00")).as_bytes());
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let message = match error.kind() {
            ErrorKind::NotFound => "not_found",
            ErrorKind::Invalid | ErrorKind::TooLarge | ErrorKind::LimitReached => "precondition_failed",
            ErrorKind::Locked => "resource_locked",
            ErrorKind::Forbidden | ErrorKind::Unauthenticated => "access_refused",
            ErrorKind::Unsupported => "not_implemented",
            ErrorKind::Unavailable => "unavailable",
            ErrorKind::Internal => "internal_error",
        };
        Self::new(message, error)
    }
}

/// The start of a client's text in quotes, for an error message.
pub(crate) fn quoted(text: &[u8]) -> String {
    const SHOWN: usize = 200;
    format!(
        "'{}{}'",
        String::from_utf8_lossy(&text[..text.len().min(SHOWN)]),
        if text.len() > SHOWN { "..." } else { "" }
    )
}
