//! The outcomes of requests, and why one is refused.

use crossdock_core::{Error, ErrorKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Success = 0,
    SystemError = 1,
    Busy = 2,
    UnknownRequest = 3,
    IllegalMessage = 13,
    Unavailable = 14,
    NoPermission = 16,
    NoTopic = 17,
    NothingNew = 19,
    NothingMatched = 20,
    OffsetMoved = 21,
    NotFound = 22,
    BadFilter = 23,
    NoGroup = 26,
    BadParameter = 29,
    NobodyOnline = 206,
    NothingToPop = 210,
    IllegalOperation = 604,
}

/// A request's failure. The connection goes on.
#[derive(Debug)]
pub struct Refusal {
    pub code: Code,
    pub remark: String,
}

pub type Result<T, E = Refusal> = std::result::Result<T, E>;

impl Refusal {
    pub fn new(code: Code, remark: impl Into<String>) -> Self {
        Self { code, remark: remark.into() }
    }

    /// Gives the refusal another code if it has `from`.
    pub fn recode(error: impl Into<Self>, from: Code, to: Code) -> Self {
        let refusal = error.into();
        Self { code: if refusal.code == from { to } else { refusal.code }, ..refusal }
    }

    /// Whether clients cause it in their ordinary work, so that it is not worth a line in the log.
    pub fn is_routine(&self) -> bool {
        matches!(self.code, Code::NoTopic | Code::NotFound | Code::NobodyOnline)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::NotFound => Code::NoTopic,
            ErrorKind::Invalid if error.to_string().starts_with("invalid arg 'filter'") => Code::BadFilter,
            ErrorKind::Invalid if error.to_string().ends_with("has just been deleted") => Code::NoTopic,
            ErrorKind::Invalid | ErrorKind::Unsupported => Code::BadParameter,
            ErrorKind::TooLarge => Code::IllegalMessage,
            ErrorKind::Forbidden | ErrorKind::Unauthenticated | ErrorKind::Locked => Code::NoPermission,
            ErrorKind::LimitReached | ErrorKind::Unavailable => Code::Unavailable,
            ErrorKind::Internal => Code::SystemError,
        };
        Self::new(code, error.to_string())
    }
}
