//! The errors that close a channel or a connection, and their reply codes.

use std::fmt::Display;

use amq_protocol::protocol::{AMQPClass, channel, connection};
use amq_protocol::types::ShortString;
use crossdock_core::{Error, ErrorKind};

/// A reply code that closes a channel or the connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Code {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    SyntaxError = 502,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    ResourceError = 506,
    NotAllowed = 530,
    NotImplemented = 540,
    InternalError = 541,
}

impl Code {
    fn name(self) -> &'static str {
        match self {
            Self::ConnectionForced => "CONNECTION_FORCED",
            Self::AccessRefused => "ACCESS_REFUSED",
            Self::NotFound => "NOT_FOUND",
            Self::ResourceLocked => "RESOURCE_LOCKED",
            Self::PreconditionFailed => "PRECONDITION_FAILED",
            Self::FrameError => "FRAME_ERROR",
            Self::SyntaxError => "SYNTAX_ERROR",
            Self::CommandInvalid => "COMMAND_INVALID",
            Self::ChannelError => "CHANNEL_ERROR",
            Self::UnexpectedFrame => "UNEXPECTED_FRAME",
            Self::ResourceError => "RESOURCE_ERROR",
            Self::NotAllowed => "NOT_ALLOWED",
            Self::NotImplemented => "NOT_IMPLEMENTED",
            Self::InternalError => "INTERNAL_ERROR",
        }
    }

    #[cold]
    pub(crate) fn because(self, reason: impl Display) -> Fault {
        Fault(Box::new(Details { code: self, text: format!("{} - {reason}", self.name()), method: (0, 0) }))
    }
}

/// Why a channel or connection closes. Boxed to keep results on the hot path small.
#[derive(Debug, PartialEq)]
pub(crate) struct Fault(Box<Details>);

#[derive(Debug, PartialEq)]
struct Details {
    code: Code,
    text: String,
    /// The class and method that caused it.
    method: (u16, u16),
}

impl Fault {
    pub(crate) fn code(&self) -> Code {
        self.0.code
    }

    pub(crate) fn text(&self) -> &str {
        &self.0.text
    }

    pub(crate) fn caused_by(mut self, method: (u16, u16)) -> Self {
        self.0.method = method;
        self
    }

    pub(crate) fn is_channel_error(&self) -> bool {
        (400..500).contains(&(self.code() as u16))
    }

    pub(crate) fn channel_close(&self) -> AMQPClass {
        let (reply_code, reply_text, (class_id, method_id)) = self.fields();
        AMQPClass::Channel(channel::AMQPMethod::Close(channel::Close { reply_code, reply_text, class_id, method_id }))
    }

    pub(crate) fn connection_close(&self) -> AMQPClass {
        let (reply_code, reply_text, (class_id, method_id)) = self.fields();
        AMQPClass::Connection(connection::AMQPMethod::Close(connection::Close {
            reply_code,
            reply_text,
            class_id,
            method_id,
        }))
    }

    fn fields(&self) -> (u16, ShortString, (u16, u16)) {
        (self.code() as u16, ShortString::truncated(self.text().replace('\0', "\\0")), self.0.method)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::NotFound => Code::NotFound,
            ErrorKind::Invalid | ErrorKind::TooLarge | ErrorKind::LimitReached => Code::PreconditionFailed,
            ErrorKind::Locked => Code::ResourceLocked,
            ErrorKind::Forbidden | ErrorKind::Unauthenticated => Code::AccessRefused,
            ErrorKind::Unsupported => Code::NotImplemented,
            ErrorKind::Internal | ErrorKind::Unavailable => Code::InternalError,
        };
        code.because(error)
    }
}
