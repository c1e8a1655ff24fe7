pub(super) mod io;

use async_trait::async_trait;

use crate::broker::Broker;
use crate::types::message::Dialect;
use crate::types::peer::{Peer, Transport};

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
