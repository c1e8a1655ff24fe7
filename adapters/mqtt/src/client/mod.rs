//! The client's side of MQTT, for a bridge to another broker: packets as bytes, and messages as this broker stores
//! them. Only [`subscriber`] owns a socket.

mod message;
mod read;
pub mod subscriber;
mod write;

use crossdock_core::Broker;

pub use self::message::{Author, EXCHANGE, Message, TopicFilter, check_topic, is_system_topic};
pub use self::read::{ConnAck, Packet, describe_code};
pub use self::write::{Connect, DISCONNECT, PING, write_ack, write_subscribe, write_unsubscribe};
pub use crate::codec::frame::Ack;
pub use crate::codec::{Qos, Version};
use crate::fault::Fault;

/// What is wrong with a packet, a topic or a filter.
#[derive(Debug)]
pub struct Invalid(String);

impl From<Fault> for Invalid {
    fn from(fault: Fault) -> Self {
        Self(fault.text().to_owned())
    }
}

impl std::fmt::Display for Invalid {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Invalid {}

/// The largest PUBLISH that this broker could take.
pub fn largest_packet(broker: &Broker) -> usize {
    crate::codec::frame::MAX_PACKET.min(broker.options().max_message_size + crate::handshake::PUBLISH_OVERHEAD)
}
