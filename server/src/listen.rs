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

use crate::listeners::{Endpoint, ListenerRules};
use crate::transport::{Handshakes, Layers};

const LISTEN_BACKLOG: u32 = 16_384;

/// File descriptors kept for the listeners, the runtime and the standard streams.
const RESERVED_DESCRIPTORS: usize = 32;

/// The most that the kernel takes beyond what it can send. By default it wakes a writer only once megabytes have
/// drained, so a slow reader would look stalled.
#[cfg(target_os = "linux")]
const MAX_UNSENT: u32 = 256 << 10;

/// A socket that is bound but not yet listening. Clients are refused until [`Listeners::start`].
pub(crate) struct Port {
    socket: TcpSocket,
    pub address: SocketAddr,
    pub adapter: Arc<dyn Adapter>,
    pub layers: Layers,
    rules: Arc<ListenerRules>,
}

impl Port {
    pub(crate) fn bind_all(endpoints: &[Endpoint]) -> Result<Vec<Self>> {
        let mut ports: Vec<Self> = Vec::new();
        for &Endpoint { address, ref adapter, layers, ref rules } in endpoints {
            let key = rules.key.clone().unwrap_or_else(|| layers.key(adapter.name()));
            // The kernel would report this conflict only when the second socket listens.
            if let Some(other) = ports.iter().find(|port| overlap(port.address, address)) {
                bail!("`{key}` and `{}` both use port {}", other.key(), address.port());
            }
            let has_ipv4_twin = endpoints.iter().any(|it| it.address.is_ipv4() && it.address.port() == address.port());
            let socket =
                bind(address, has_ipv4_twin).with_context(|| format!("cannot listen on {address} for `{key}`"))?;
            ports.push(Self {
                address: socket.local_addr()?,
                socket,
                adapter: adapter.clone(),
                layers,
                rules: rules.clone(),
            });
        }
        Ok(ports)
    }

    pub(crate) fn key(&self) -> String {
        self.rules.key.clone().unwrap_or_else(|| self.layers.key(self.adapter.name()))
    }
}

/// `[::]` takes IPv4 too, unless another listener has its port for that.
fn bind(address: SocketAddr, has_ipv4_twin: bool) -> Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if address.is_ipv6() && has_ipv4_twin && address.port() != 0 {
        socket2::SockRef::from(&socket).set_only_v6(true)?;
    }
    // Without this, a restart would have to wait for the last run's connections to time out.
    socket.set_reuseaddr(address.port() != 0)?;
    // Accepted connections inherit it.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&socket).set_tcp_notsent_lowat(MAX_UNSENT);
    socket.bind(address)?;
    Ok(socket)
}

/// Whether two listeners would compete for the same connections.
fn overlap(a: SocketAddr, b: SocketAddr) -> bool {
    let covers = |a: SocketAddr, b: SocketAddr| a.ip().is_unspecified() && a.is_ipv4() == b.is_ipv4();
    a.port() == b.port() && (a.ip() == b.ip() || covers(a, b) || covers(b, a))
}

/// All listeners and their connections.
pub(crate) struct Listeners {
    broker: Broker,
    handshakes: Handshakes,
    /// One permit for each connection, so that clients cannot use up the file descriptors that the store needs.
    connection_slots: Arc<Semaphore>,
    connections: TaskTracker,
    closing: CancellationToken,
}

impl Listeners {
    pub(crate) fn new(broker: &Broker, handshakes: Handshakes) -> Arc<Self> {
        let connection_slots =
            raise_descriptor_limit().saturating_sub(broker.descriptors_needed() + RESERVED_DESCRIPTORS).max(1);
        Arc::new(Self {
            broker: broker.clone(),
            handshakes,
            connection_slots: Arc::new(Semaphore::new(connection_slots.min(Semaphore::MAX_PERMITS))),
            connections: TaskTracker::new(),
            closing: CancellationToken::new(),
        })
    }

    pub(crate) fn start(self: &Arc<Self>, port: Port) -> Result<()> {
        let key = port.key();
        let Port { socket, address, adapter, layers, rules } = port;
        let listener =
            socket.listen(LISTEN_BACKLOG).with_context(|| format!("cannot listen on {address} for `{key}`"))?;
        adapter.listening(address, layers.tls, &self.broker);
        tracing::info!(protocol = %layers.label(adapter.name()), %address, "listening");
        tokio::spawn(
            self.closing.clone().run_until_cancelled_owned(self.clone().accept(listener, adapter, layers, rules)),
        );
        Ok(())
    }

    /// Stops accepting, evicts all clients, and waits up to `timeout` for their connections to close.
    pub(crate) async fn close(&self, timeout: Duration) {
        self.closing.cancel();
        self.broker.evict_all("the broker is shutting down");
        self.connections.close();
        let _ = tokio::time::timeout(timeout, self.connections.wait()).await;
    }

    async fn accept(
        self: Arc<Self>,
        listener: TcpListener,
        adapter: Arc<dyn Adapter>,
        layers: Layers,
        rules: Arc<ListenerRules>,
    ) {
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
            let Ok(permit) = self.connection_slots.clone().try_acquire_owned() else {
                if !std::mem::replace(&mut was_full, true) {
                    tracing::warn!("turning connections away: raise the limit on open files to take more");
                }
                continue;
            };
            was_full = false;
            let Ok(local_address) = socket.set_nodelay(true).and_then(|()| socket.local_addr()) else { continue };
            let mut peer = Peer::new(address, local_address);
            let Ok(own_permit) = rules.connection_slots.clone().map(Semaphore::try_acquire_owned).transpose() else {
                self.broker.log_peer_error(&peer, "turning a connection away", "its listener has `max_connections`");
                continue;
            };
            let permit = (permit, own_permit);
            peer.logins.clone_from(&rules.logins);
            let adapter = adapter.clone();
            let broker = self.broker.clone();
            if layers.is_bare() && !rules.proxy_protocol {
                let connection = Connection::new(socket, peer);
                self.connections.spawn(async move {
                    adapter.serve(connection, broker).await;
                    drop(permit);
                });
            } else {
                // The handshake's future is several kilobytes. Boxing it frees them when the handshake is done.
                let handshake = Box::pin(self.clone().handshake(socket, peer, layers, rules.clone()));
                self.connections.spawn(async move {
                    if let Some(connection) = handshake.await {
                        adapter.serve(connection, broker).await;
                    }
                    drop(permit);
                });
            }
        }
    }

    async fn handshake(
        self: Arc<Self>,
        socket: TcpStream,
        peer: Peer,
        layers: Layers,
        rules: Arc<ListenerRules>,
    ) -> Option<Connection> {
        let client = peer.clone();
        let listener = peer.local_address;
        // RocketMQ's clients connect to name servers that they may never ask. That is no failure either.
        if layers.has_optional_tls && !layers.grpc {
            let mut first = [0];
            let first_byte = tokio::time::timeout(self.handshakes.timeout, socket.peek(&mut first));
            self.closing.run_until_cancelled(first_byte).await?.ok()?.ok()?;
        }
        let handshake = tokio::time::timeout(self.handshakes.timeout, async {
            // A load balancer's probe connects and closes without sending. That is not logged as a failure.
            socket.peek(&mut [0]).await.ok().filter(|&len| len > 0)?;
            Some(self.handshakes.complete(socket, peer, (layers, &rules), &self.broker).await)
        });
        let problem = match self.closing.run_until_cancelled(handshake).await?.transpose()? {
            Ok(Ok(connection)) => return Some(connection),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it took too long".into(),
        };
        self.broker.log_peer_error(&client, "a handshake failed", format_args!("at {listener}: {problem}"));
        None
    }
}

/// Raises the soft limit on open files to the hard one, and returns the new limit.
fn raise_descriptor_limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}
