//! A producer's requests.

pub(crate) mod message;
pub(crate) mod pending;
pub(crate) mod reply;
pub(crate) mod send;
