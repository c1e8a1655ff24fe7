//! Accepting connections and handing them to an adapter.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use crossdock_core::{Adapter, Broker, Connection, Peer};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

const BACKLOG: u32 = 16_384;

/// For the listeners, the runtime and the standard streams.
const OWN_DESCRIPTORS: usize = 32;

/// All listeners and their connections.
pub(crate) struct Listeners {
    broker: Broker,
    /// One permit for each connection, so that a crowd cannot take the descriptors that the store needs.
    room: Arc<Semaphore>,
    connections: TaskTracker,
    closing: CancellationToken,
}

impl Listeners {
    pub(crate) fn new(broker: &Broker) -> Self {
        let room = raise_descriptor_limit().saturating_sub(broker.descriptors_needed() + OWN_DESCRIPTORS).max(1);
        let room = Arc::new(Semaphore::new(room.min(Semaphore::MAX_PERMITS)));
        Self { broker: broker.clone(), room, connections: TaskTracker::new(), closing: CancellationToken::new() }
    }

    pub(crate) async fn start(&self, adapter: Arc<dyn Adapter>, address: &str) -> Result<()> {
        let protocol = adapter.name();
        let listener = bind(address).await.with_context(|| format!("cannot listen for {protocol} on {address}"))?;
        tracing::info!(%protocol, address = %listener.local_addr()?, "listening");
        let accepting = accept(listener, adapter, self.broker.clone(), self.room.clone(), self.connections.clone());
        tokio::spawn(self.closing.clone().run_until_cancelled_owned(accepting));
        Ok(())
    }

    /// Stops accepting, and gives connections this long to say goodbye.
    pub(crate) async fn close(&self, patience: Duration) {
        self.closing.cancel();
        self.broker.evict_all("the broker is shutting down");
        self.connections.close();
        let _ = tokio::time::timeout(patience, self.connections.wait()).await;
    }
}

async fn bind(address: &str) -> Result<TcpListener> {
    let address = tokio::net::lookup_host(address).await?.next().context("the name has no address")?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket.listen(BACKLOG)?)
}

async fn accept(
    listener: TcpListener,
    adapter: Arc<dyn Adapter>,
    broker: Broker,
    room: Arc<Semaphore>,
    tasks: TaskTracker,
) {
    let mut was_full = false;
    loop {
        let (stream, address) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let Ok(permit) = room.clone().try_acquire_owned() else {
            if !std::mem::replace(&mut was_full, true) {
                tracing::warn!("turning connections away: raise the limit on open files to take more");
            }
            continue;
        };
        was_full = false;
        let Ok(local_address) = stream.set_nodelay(true).and_then(|()| stream.local_addr()) else { continue };
        let (adapter, broker) = (adapter.clone(), broker.clone());
        let connection = Connection::new(stream, Peer::new(address, local_address));
        tasks.spawn(async move {
            adapter.serve(connection, broker).await;
            drop(permit);
        });
    }
}

/// Returns the limit that holds afterwards.
fn raise_descriptor_limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}
