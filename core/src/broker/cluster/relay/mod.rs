//! The relay, which forwards a node's requests for a shard to the shard's leader.
//!
//! Each node has one stream to each shard's leader. If the node is the leader itself, the stream is a pair of channels,
//! and nothing is encoded or copied.
//!
//! The client side numbers its requests and keeps them until they are answered, and it knows what its consumers hold. A
//! new stream begins with those consumers, and then has the unanswered requests again. The shard logs the number of each
//! write in the same frame as the write, so duplicates are dropped and order is kept.

pub(super) mod client;
pub(super) mod payload;
pub(super) mod protocol;
mod server;
mod wire;

pub(crate) use self::client::stream::keep_connected;
pub(crate) use self::server::absence::AwaitIntents;
pub(crate) use self::server::{LeaderHandle, serve_remote};
