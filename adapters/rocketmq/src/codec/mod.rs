//! The bytes on the wire.

pub(crate) mod reply;

pub(crate) use crossdock_rocketmq_format::{batch, frame, inflate, properties};
