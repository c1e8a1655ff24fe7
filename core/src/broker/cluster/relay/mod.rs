//! Using a shard through its leader, which may be another node.
//!
//! Each node has one stream to each shard's leader. If that is the node itself, the stream is a pair of channels, and
//! nothing is encoded or copied. The client side numbers its requests and keeps them until they are answered. If the
//! stream breaks, it subscribes its consumers again and repeats the rest. The server side logs the number of each write
//! in the same frame, so a repeat is dropped and order holds.

pub(super) mod client;
mod lateness;
pub(super) mod payload;
mod peer_session;
pub(super) mod protocol;
mod server;
mod stream;
mod wire;

pub(crate) use self::server::{LeaderHandle, serve_remote};
pub(crate) use self::stream::keep_connected;
