//! Using a shard that may be on another node.
//!
//! Each node has one stream to whichever node serves the shard, even if that is itself. The guest numbers its requests
//! and keeps them until they are answered. If the stream breaks, it subscribes its consumers again and repeats the
//! rest. The host notes the number of each write in the same frame, so a repeat is dropped and order holds.

pub(super) mod client;
mod lateness;
mod peer_session;
pub(super) mod protocol;
mod server;
mod stream;

pub(crate) use self::server::{LeaderHandle, serve};
pub(crate) use self::stream::keep_connected;
