//! What a protocol adapter is made of.
//!
//! [`Adapter`] is all that the server knows of a protocol. One that runs over a byte stream implements
//! [`Handshake`](protocol::Handshake) and [`Protocol`](protocol::Protocol), and hands each connection to
//! [`drive`](driver::drive). `docs/writing-an-adapter.md` walks through one.

pub(super) mod driver;
mod handshake_wait;
pub(super) mod heartbeat;
mod holdings;
pub(super) mod io;
pub(super) mod protocol;
pub(super) mod replies;
mod shared_bodies;
pub(super) mod stall;

use std::net::SocketAddr;

use async_trait::async_trait;
use tracing::Span;
use tracing::field::Empty;

use self::io::Input;
use crate::broker::Broker;
use crate::types::message::Dialect;
use crate::types::peer::{Peer, Transport};

/// One protocol. The server accepts connections and sets up their transport; the adapter speaks to them.
#[async_trait]
pub trait Adapter: Send + Sync {
    /// The protocol's name in lower case, for logs and listings.
    fn name(&self) -> &'static str;

    /// Reads the properties of the messages that this adapter publishes, unless they are in the native dialect.
    fn dialect(&self) -> Option<&'static dyn Dialect> {
        None
    }

    /// Called for each of the adapter's listeners, before it accepts a connection.
    fn listening(&self, _address: SocketAddr, _is_secure: bool, _broker: &Broker) {}

    /// Serves one connection to its end. It must end soon after an [`Event::Evicted`](crate::Event::Evicted).
    async fn serve(&self, connection: Connection, broker: Broker);

    /// Called when the server stops, to end the connections that have no [`Client`](crate::Client) to evict.
    fn close(&self) {}
}

/// A connection that the server has accepted.
#[non_exhaustive]
pub struct Connection {
    pub transport: Box<dyn Transport>,
    pub peer: Peer,
    /// What [`Self::peek`] has read.
    input: Input,
}

impl Connection {
    pub fn new(transport: impl Transport + 'static, peer: Peer) -> Self {
        Self { transport: Box::new(transport), peer, input: Input::default() }
    }

    /// Reads until `is_enough` holds for the client's first bytes, and returns them. [`drive`](crate::drive) hands them
    /// to the handshake, so several protocols can share a port.
    pub async fn peek(&mut self, is_enough: impl Fn(&[u8]) -> bool) -> std::io::Result<&[u8]> {
        while !is_enough(self.input.bytes()) {
            self.input.fill(&mut *self.transport).await?;
            self.input.release_slack();
        }
        Ok(self.input.bytes())
    }
}

/// The `tracing` span of one connection, with the fields `user` and `vhost` still empty. It is enabled at every log
/// level. [`drive`](crate::drive) makes and fills its own.
pub fn connection_span(protocol: &'static str, peer: &Peer) -> Span {
    tracing::error_span!("connection", peer = %peer.address, protocol, user = Empty, vhost = Empty)
}

/// Compiles the guide's example as a documentation test.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/writing-an-adapter.md")]
struct WritingAnAdapter;
