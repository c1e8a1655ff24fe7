//! The errors that end a link, a session or the connection, and their conditions.

use std::fmt::Display;

use crossdock_amqp10_format::Malformed;
use crossdock_core::{Error, ErrorKind};
use fe2o3_amqp_types::definitions::{self, ErrorCondition};

/// The longest description. With it an error fits the smallest frame that a client may ask for.
const MAX_TEXT: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Condition(pub &'static str);

pub(crate) const DECODE_ERROR: Condition = Condition("amqp:decode-error");
pub(crate) const FORCED: Condition = Condition("amqp:connection:forced");
pub(crate) const FRAMING_ERROR: Condition = Condition("amqp:connection:framing-error");
pub(crate) const HANDLE_IN_USE: Condition = Condition("amqp:session:handle-in-use");
pub(crate) const ILLEGAL_STATE: Condition = Condition("amqp:illegal-state");
pub(crate) const INTERNAL_ERROR: Condition = Condition("amqp:internal-error");
pub(crate) const INVALID_FIELD: Condition = Condition("amqp:invalid-field");
pub(crate) const LIMIT_EXCEEDED: Condition = Condition("amqp:resource-limit-exceeded");
pub(crate) const NOT_ALLOWED: Condition = Condition("amqp:not-allowed");
pub(crate) const NOT_FOUND: Condition = Condition("amqp:not-found");
pub(crate) const NOT_IMPLEMENTED: Condition = Condition("amqp:not-implemented");
pub(crate) const PRECONDITION_FAILED: Condition = Condition("amqp:precondition-failed");
pub(crate) const RESOURCE_DELETED: Condition = Condition("amqp:resource-deleted");
pub(crate) const RESOURCE_LOCKED: Condition = Condition("amqp:resource-locked");
pub(crate) const ROLLED_BACK: Condition = Condition("amqp:transaction:rollback");
pub(crate) const TOO_LARGE: Condition = Condition("amqp:link:message-size-exceeded");
pub(crate) const UNATTACHED_HANDLE: Condition = Condition("amqp:session:unattached-handle");
pub(crate) const UNAUTHORIZED: Condition = Condition("amqp:unauthorized-access");
pub(crate) const UNKNOWN_TRANSACTION: Condition = Condition("amqp:transaction:unknown-id");

impl Condition {
    #[cold]
    pub(crate) fn because(self, reason: impl Display) -> Fault {
        let mut text = reason.to_string();
        text.truncate(text.floor_char_boundary(MAX_TEXT));
        Fault(Box::new((self, text)))
    }
}

/// Boxed to keep results on the hot path small.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fault(Box<(Condition, String)>);

impl Fault {
    pub(crate) fn condition(&self) -> Condition {
        self.0.0
    }

    pub(crate) fn text(&self) -> &str {
        &self.0.1
    }

    pub(crate) fn to_error(&self) -> definitions::Error {
        let condition = ErrorCondition::Custom(self.condition().0.into());
        definitions::Error { condition, description: Some(self.text().into()), info: None }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let condition = match error.kind() {
            _ if matches!(error, Error::WrongUser { .. }) => UNAUTHORIZED,
            ErrorKind::NotFound => NOT_FOUND,
            ErrorKind::Invalid => PRECONDITION_FAILED,
            ErrorKind::TooLarge => TOO_LARGE,
            ErrorKind::LimitReached => LIMIT_EXCEEDED,
            ErrorKind::Locked => RESOURCE_LOCKED,
            ErrorKind::Forbidden | ErrorKind::Unauthenticated => UNAUTHORIZED,
            ErrorKind::Unsupported => NOT_IMPLEMENTED,
            ErrorKind::Internal | ErrorKind::Unavailable => INTERNAL_ERROR,
        };
        condition.because(error)
    }
}

impl From<Malformed> for Fault {
    fn from(Malformed(problem): Malformed) -> Self {
        DECODE_ERROR.because(format!("the message is malformed: {problem}"))
    }
}
