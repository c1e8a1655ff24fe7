//! STOMP's wire format. Nothing here knows the state of a connection.

pub(crate) mod decode;
pub(crate) mod encode;
pub(crate) mod frame;
#[cfg(test)]
mod tests;
pub(crate) mod version;
