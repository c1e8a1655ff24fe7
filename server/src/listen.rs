//! Accepting connections and handing them to an adapter.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use crossdock_core::{Adapter, Broker, Connection, Peer};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::protocols::Protocol;
use crate::transport::{Handshakes, Layers};

const BACKLOG: u32 = 16_384;

/// For the listeners, the runtime and the standard streams.
const OWN_DESCRIPTORS: usize = 32;

/// A socket that has its address, and turns clients away until it listens.
pub(crate) struct Port {
    socket: TcpSocket,
    pub address: SocketAddr,
    pub adapter: Arc<dyn Adapter>,
    pub layers: Layers,
}

impl Port {
    pub(crate) fn bind_all(protocols: &[Protocol]) -> Result<Vec<Self>> {
        let mut ports: Vec<Self> = Vec::new();
        for Protocol { adapter, endpoints } in protocols {
            for &(address, layers) in endpoints {
                let key = layers.key(adapter.name());
                // The system would notice this only when the second one listens.
                if let Some(other) = ports.iter().find(|port| overlap(port.address, address)) {
                    bail!("`{key}` and `{}` both use port {}", other.key(), address.port());
                }
                let socket = bind(address).with_context(|| format!("cannot listen on {address} for `{key}`"))?;
                ports.push(Self { address: socket.local_addr()?, socket, adapter: adapter.clone(), layers });
            }
        }
        Ok(ports)
    }

    pub(crate) fn key(&self) -> String {
        self.layers.key(self.adapter.name())
    }
}

fn bind(address: SocketAddr) -> Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Without this, a restart would have to wait for the last run's connections to time out.
    socket.set_reuseaddr(address.port() != 0)?;
    socket.bind(address)?;
    Ok(socket)
}

fn overlap(a: SocketAddr, b: SocketAddr) -> bool {
    let covers = |a: SocketAddr, b: SocketAddr| a.ip().is_unspecified() && (a.is_ipv6() || b.is_ipv4());
    a.port() == b.port() && (a.ip() == b.ip() || covers(a, b) || covers(b, a))
}

/// All listeners and their connections.
pub(crate) struct Listeners {
    broker: Broker,
    handshakes: Handshakes,
    /// One permit for each connection, so that a crowd cannot take the descriptors that the store needs.
    room: Arc<Semaphore>,
    connections: TaskTracker,
    closing: CancellationToken,
}

impl Listeners {
    pub(crate) fn new(broker: &Broker, handshakes: Handshakes) -> Arc<Self> {
        let room = raise_descriptor_limit().saturating_sub(broker.descriptors_needed() + OWN_DESCRIPTORS).max(1);
        Arc::new(Self {
            broker: broker.clone(),
            handshakes,
            room: Arc::new(Semaphore::new(room.min(Semaphore::MAX_PERMITS))),
            connections: TaskTracker::new(),
            closing: CancellationToken::new(),
        })
    }

    pub(crate) fn start(self: &Arc<Self>, port: Port) -> Result<()> {
        let (key, Port { socket, address, adapter, layers }) = (port.key(), port);
        let listener = socket.listen(BACKLOG).with_context(|| format!("cannot listen on {address} for `{key}`"))?;
        tracing::info!(protocol = %layers.label(adapter.name()), %address, "listening");
        tokio::spawn(self.closing.clone().run_until_cancelled_owned(self.clone().accept(listener, adapter, layers)));
        Ok(())
    }

    /// Stops accepting, and gives connections this long to say goodbye.
    pub(crate) async fn close(&self, patience: Duration) {
        self.closing.cancel();
        self.broker.evict_all("the broker is shutting down");
        self.connections.close();
        let _ = tokio::time::timeout(patience, self.connections.wait()).await;
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, adapter: Arc<dyn Adapter>, layers: Layers) {
        let mut was_full = false;
        loop {
            let (socket, address) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let Ok(permit) = self.room.clone().try_acquire_owned() else {
                if !std::mem::replace(&mut was_full, true) {
                    tracing::warn!("turning connections away: raise the limit on open files to take more");
                }
                continue;
            };
            was_full = false;
            let Ok(local_address) = socket.set_nodelay(true).and_then(|()| socket.local_addr()) else { continue };
            let (adapter, broker, peer) = (adapter.clone(), self.broker.clone(), Peer::new(address, local_address));
            if layers.is_bare() {
                let connection = Connection::new(socket, peer);
                self.connections.spawn(async move {
                    adapter.serve(connection, broker).await;
                    drop(permit);
                });
            } else {
                // Boxed, so that its kilobytes are freed when it is done.
                let handshake = Box::pin(self.clone().shake_hands(socket, peer, layers));
                self.connections.spawn(async move {
                    if let Some(connection) = handshake.await {
                        adapter.serve(connection, broker).await;
                    }
                    drop(permit);
                });
            }
        }
    }

    async fn shake_hands(self: Arc<Self>, socket: TcpStream, peer: Peer, layers: Layers) -> Option<Connection> {
        let (stranger, listener) = (peer.clone(), peer.local_address);
        let handshake = tokio::time::timeout(self.handshakes.timeout, async {
            // A load balancer's probe connects and leaves without a word. That is no failure.
            socket.peek(&mut [0]).await.ok().filter(|&len| len > 0)?;
            Some(self.handshakes.complete(socket, peer, layers).await)
        });
        let problem = match self.closing.run_until_cancelled(handshake).await?.transpose()? {
            Ok(Ok(connection)) => return Some(connection),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it took too long".into(),
        };
        self.broker.log_peer_error(&stranger, "a handshake failed", format_args!("at {listener}: {problem}"));
        None
    }
}

/// Returns the limit that holds afterwards.
fn raise_descriptor_limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}
