//! A consumer's requests.

pub(crate) mod assignment;
pub(crate) mod filters;
pub(crate) mod locks;
pub(crate) mod offsets;
pub(crate) mod pop;
pub(crate) mod pull;
pub(crate) mod retry_queue;
pub(crate) mod send_back;
