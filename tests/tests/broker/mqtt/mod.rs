//! MQTT. Most tests speak through rmqtt-codec, so a decoder that shares no code with the broker reads all it sends.

mod access;
mod cluster;
mod delivery;
pub(crate) mod device;
mod imported;
mod limits;
mod other_protocols;
mod reserved;
mod retained;
mod sessions;
mod shared;
mod statistics;
mod versions;
mod wills;
