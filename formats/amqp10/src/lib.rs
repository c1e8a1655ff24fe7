//! AMQP 1.0's encoding of values and messages. AMQP 1.0 and RabbitMQ's stream protocol both carry it.
//!
//! It reads in place and allocates nothing, because it is on every message's way.

pub mod address;
mod convert;
mod dialect;
mod incoming;
mod item;
mod outgoing;
mod stored;
#[cfg(test)]
mod tests;
pub mod write;

pub use self::dialect::{AMQP10, Amqp10Dialect, STREAM_ENTRY, filter_value_of};
pub use self::incoming::{Incoming, Malformed};
pub use self::item::{Item, MAX_DEPTH};
pub use self::outgoing::{write_for_link, write_for_stream};
pub use self::stored::{Marks, Property, Stored};
