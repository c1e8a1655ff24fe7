//! The protocol's response codes, and the errors that end a connection.

use std::fmt::Display;

use crossdock_core::{Error, ErrorKind};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Code {
    Ok = 1,
    NoSuchStream = 2,
    SubscriptionExists = 3,
    NoSuchSubscription = 4,
    StreamExists = 5,
    NotAvailable = 6,
    UnknownMechanism = 7,
    AuthenticationFailure = 8,
    SaslError = 9,
    VhostRefused = 12,
    UnknownFrame = 13,
    FrameTooLarge = 14,
    InternalError = 15,
    AccessRefused = 16,
    PreconditionFailed = 17,
    NoSuchPublisher = 18,
    NoOffset = 19,
    CannotChangeUser = 21,
}

impl Code {
    #[cold]
    pub(crate) fn because(self, reason: impl Display) -> Fault {
        Fault { code: self, text: reason.to_string() }
    }
}

/// Why a request is refused or the connection ends. A response has only the code, so the text goes to the log.
#[derive(Debug, PartialEq)]
pub(crate) struct Fault {
    pub code: Code,
    pub text: String,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            _ if matches!(error, Error::Exists(_)) => Code::StreamExists,
            _ if matches!(error, Error::Reserved { .. }) => Code::PreconditionFailed,
            ErrorKind::NotFound => Code::NoSuchStream,
            ErrorKind::Invalid
            | ErrorKind::TooLarge
            | ErrorKind::LimitReached
            | ErrorKind::Locked
            | ErrorKind::Unsupported => Code::PreconditionFailed,
            ErrorKind::Forbidden => Code::AccessRefused,
            ErrorKind::Unauthenticated => Code::AuthenticationFailure,
            ErrorKind::Unavailable => Code::NotAvailable,
            ErrorKind::Internal => Code::InternalError,
        };
        code.because(error)
    }
}
