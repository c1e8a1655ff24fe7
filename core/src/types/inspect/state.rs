//! The state of a browsed message, and the reasons why an action skips one.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MessageState {
    Ready,
    Unacked,
    /// It waits for its retry delay to pass.
    Retrying,
    /// It is on its way to the dead-letter exchange, or out of a delayed one.
    Leaving,
    Delayed,
    /// Its record cannot be read, so it is shown empty.
    Damaged,
}

/// Why a chosen message stays where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SkipReason {
    /// A consumer holds it, or it is already leaving.
    Unacked,
    /// It has left the queue meanwhile.
    Gone,
    /// It was never dead-lettered.
    NoOrigin,
    Unroutable,
    /// Its target is full.
    Refused,
    /// The user may not publish with its routing key.
    Forbidden,
    Damaged,
}

impl SkipReason {
    pub const ALL: [Self; 7] =
        [Self::Unacked, Self::Gone, Self::NoOrigin, Self::Unroutable, Self::Refused, Self::Forbidden, Self::Damaged];
}
