//! The relay, which forwards a node's requests for a shard to the shard's leader.
//!
//! Each node has one stream to each shard's leader. If the node is the leader itself, the stream is a pair of channels,
//! and nothing is encoded or copied.
//!
//! The client side numbers its requests, and keeps them until they are answered. If the stream breaks, it subscribes
//! its consumers again and resends those requests. The server side logs the number of each write in the same frame as
//! the write, so duplicates are dropped and order is kept.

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
