//! Using a shard that may be on another node.
//!
//! Each node has one stream to whichever node serves the shard, even if that is itself. The guest numbers its requests
//! and keeps them until they are answered. If the stream breaks, it subscribes its consumers again and repeats the
//! rest. The host notes the number of each write in the same frame, so a repeat is dropped and order holds.

mod guest;
mod host;
mod lateness;
mod protocol;
mod session;
mod stream;

pub(crate) use self::guest::{BatchAck, Relay};
pub(crate) use self::host::{LeaderHandle, serve};
#[cfg(fuzzing)]
pub(crate) use self::protocol::fuzz_frame;
pub(crate) use self::protocol::{Refusals, Subscription};
pub(super) use self::stream::keep_connected;
