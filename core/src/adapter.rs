use std::net::SocketAddr;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::broker::Broker;
use crate::message::Dialect;

/// One protocol. The server accepts connections and sets up their transport; the adapter speaks to them.
#[async_trait]
pub trait Adapter: Send + Sync {
    /// In lower case, for logs and listings.
    fn name(&self) -> &'static str;

    /// Reads the properties of the messages that this adapter publishes, unless they are in the native dialect.
    fn dialect(&self) -> Option<&'static dyn Dialect> {
        None
    }

    /// Serves one connection to its end. It must end soon after an [`Event::Evicted`](crate::Event::Evicted).
    async fn serve(&self, connection: Connection, broker: Broker);

    /// The server is stopping. This is for connections that have no [`Client`](crate::Client) to be evicted by.
    fn close(&self) {}
}

/// A stream of bytes to a client.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

/// A connection that the server has accepted.
#[non_exhaustive]
pub struct Connection {
    pub transport: Box<dyn Transport>,
    pub peer: Peer,
}

impl Connection {
    pub fn new(transport: impl Transport + 'static, peer: Peer) -> Self {
        Self { transport: Box::new(transport), peer }
    }
}

/// The two ends of a connection.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Peer {
    pub address: SocketAddr,
    pub local_address: SocketAddr,
    /// Whether TLS protects it.
    pub secure: bool,
    /// The user that its verified client certificate names.
    pub certified_user: Option<String>,
    /// A web page of another site has opened it, so it says nothing that the browser is on this machine.
    pub is_cross_site: bool,
}

impl Peer {
    pub fn new(address: SocketAddr, local_address: SocketAddr) -> Self {
        Self { address, local_address, secure: false, certified_user: None, is_cross_site: false }
    }
}
