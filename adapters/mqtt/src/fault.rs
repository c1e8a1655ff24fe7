//! The errors that refuse a packet or end a connection, and their reason codes.

use std::borrow::Cow;

use crossdock_core::{Error, ErrorKind};

/// The reason codes of MQTT 5 that the broker sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Reason {
    Success = 0x00,
    NoMatchingSubscribers = 0x10,
    Unspecified = 0x80,
    MalformedPacket = 0x81,
    ProtocolError = 0x82,
    ImplementationSpecific = 0x83,
    UnsupportedVersion = 0x84,
    ClientIdNotValid = 0x85,
    BadCredentials = 0x86,
    NotAuthorized = 0x87,
    ShuttingDown = 0x8B,
    BadAuthenticationMethod = 0x8C,
    KeepAliveTimeout = 0x8D,
    SessionTakenOver = 0x8E,
    TopicFilterInvalid = 0x8F,
    TopicNameInvalid = 0x90,
    PacketIdNotFound = 0x92,
    TopicAliasInvalid = 0x94,
    PacketTooLarge = 0x95,
    QuotaExceeded = 0x97,
    AdministrativeAction = 0x98,
}

impl Reason {
    pub(crate) fn is_failure(self) -> bool {
        self as u8 >= 0x80
    }
}

pub(crate) type Result<T, E = Fault> = std::result::Result<T, E>;

/// Something that the broker refuses. It is boxed to keep the results on the hot path small.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Fault(Box<(Reason, Cow<'static, str>)>);

impl Fault {
    pub(crate) fn taken_over() -> Self {
        Self::new(Reason::SessionTakenOver, "another connection has this client id")
    }

    #[cold]
    pub(crate) fn new(reason: Reason, text: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new((reason, text.into())))
    }

    #[cold]
    pub(crate) fn malformed(text: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Reason::MalformedPacket, text)
    }

    #[cold]
    pub(crate) fn protocol(text: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Reason::ProtocolError, text)
    }

    pub(crate) fn reason(&self) -> Reason {
        self.0.0
    }

    pub(crate) fn text(&self) -> &str {
        &self.0.1
    }
}

impl From<Error> for Fault {
    #[cold]
    fn from(error: Error) -> Self {
        let reason = match error.kind() {
            ErrorKind::Unauthenticated => Reason::BadCredentials,
            ErrorKind::Forbidden => Reason::NotAuthorized,
            ErrorKind::TooLarge => Reason::PacketTooLarge,
            ErrorKind::LimitReached => Reason::QuotaExceeded,
            ErrorKind::NotFound | ErrorKind::Invalid | ErrorKind::Locked | ErrorKind::Unsupported => {
                Reason::ImplementationSpecific
            }
            ErrorKind::Internal | ErrorKind::Unavailable => Reason::Unspecified,
        };
        Self::new(reason, error.to_string())
    }
}
