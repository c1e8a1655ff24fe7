//! AMQP's wire format. Nothing here knows the state of a connection.

pub(crate) mod content;
pub(crate) mod frame;
pub(crate) mod socket;
pub(crate) mod table;
