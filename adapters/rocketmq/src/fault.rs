//! Why a request is refused, or a connection closed.

use crossdock_rocketmq_format::frame::Malformed;
pub(crate) use crossdock_rocketmq_format::refusal::{Code, Refusal, Result};

/// Why a connection is closed.
#[derive(Debug)]
pub(crate) enum Fault {
    Malformed(String),
    /// The request at hand gets the refusal first.
    Refused(Refusal),
    Evicted,
}

impl From<Malformed> for Fault {
    fn from(Malformed(problem): Malformed) -> Self {
        Self::Malformed(problem)
    }
}
