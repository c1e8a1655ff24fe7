//! The network between the machines. Each direction of each link can be cut by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use crossdock_core::Transport;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::facts::{self, NodeId};
use crate::stream::{Connection, Stream};

/// As in the server.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1200);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Port {
    Peers,
    Mqtt,
}

#[derive(Clone, Default)]
pub struct Network(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    connections: Vec<Arc<Mutex<Connection>>>,
    listeners: BTreeMap<(NodeId, Port), mpsc::UnboundedSender<Stream>>,
    cut: BTreeSet<(NodeId, NodeId)>,
    powerless: BTreeSet<NodeId>,
    /// Of the time, the receiver and the size of every packet.
    digest: DefaultHasher,
}

impl State {
    fn passes(&self, from: NodeId, to: NodeId) -> bool {
        !self.cut.contains(&(from, to)) && !self.powerless.contains(&from) && !self.powerless.contains(&to)
    }
}

impl Network {
    pub fn listen(&self, node: NodeId, port: Port) -> mpsc::UnboundedReceiver<Stream> {
        let (listener, incoming) = mpsc::unbounded_channel();
        let mut state = self.0.lock();
        state.powerless.remove(&node);
        state.listeners.insert((node, port), listener);
        incoming
    }

    pub async fn connect(&self, from: NodeId, to: NodeId, port: Port) -> io::Result<Stream> {
        sleep(Duration::from_millis(1)).await;
        if !(self.0.lock().passes(from, to) && self.0.lock().passes(to, from)) {
            sleep(CONNECT_TIMEOUT).await;
            return Err(io::ErrorKind::TimedOut.into());
        }
        let mut state = self.0.lock();
        let (connection, [near, far]) = Connection::open([from, to]);
        let accepted = state.listeners.get(&(to, port)).and_then(|listener| listener.send(far).ok());
        accepted.ok_or(io::ErrorKind::ConnectionRefused)?;
        state.connections.push(connection);
        Ok(near)
    }

    /// Closes all of a node's sockets, because its process has ended.
    pub fn unplug(&self, node: NodeId, has_power: bool) {
        let mut state = self.0.lock();
        state.connections.iter().for_each(|connection| connection.lock().close_at(node, has_power));
        state.listeners.retain(|&(listening, _), _| listening != node);
        state.powerless.extend((!has_power).then_some(node));
    }

    /// Loses the packets of this one direction.
    pub fn cut(&self, from: NodeId, to: NodeId) {
        self.0.lock().cut.insert((from, to));
    }

    pub fn heal(&self) {
        self.0.lock().cut.clear();
    }

    /// Resets about half of the connections, as a firewall does that has lost its table.
    pub fn reset_some(&self) {
        for connection in self.0.lock().connections.iter().filter(|_| fastrand::bool()) {
            connection.lock().fail(io::ErrorKind::ConnectionReset);
        }
    }

    pub fn deliver(&self) {
        let mut state = self.0.lock();
        let (mut connections, mut digest) = (std::mem::take(&mut state.connections), state.digest.clone());
        connections.retain(|connection| {
            connection.lock().deliver(
                |from, to| state.passes(from, to),
                |to, len| {
                    tracing::trace!(to, len, "a packet arrives");
                    (facts::now(), to, len).hash(&mut digest)
                },
            )
        });
        (state.connections, state.digest) = (connections, digest);
    }

    pub fn digest(&self) -> u64 {
        self.0.lock().digest.finish()
    }
}

/// A node's way to its peers. An address is a node's id.
pub struct Interface {
    network: Network,
    node: NodeId,
    incoming: tokio::sync::Mutex<mpsc::UnboundedReceiver<Stream>>,
    /// If not, the nodes encrypt for themselves, which is slower.
    is_encrypted: bool,
}

impl Interface {
    pub fn new(network: &Network, node: NodeId, is_encrypted: bool) -> Self {
        Self { network: network.clone(), node, incoming: network.listen(node, Port::Peers).into(), is_encrypted }
    }
}

#[async_trait]
impl crossdock_cluster::Network for Interface {
    async fn dial(&self, address: &str) -> io::Result<Box<dyn Transport>> {
        Ok(Box::new(self.network.connect(self.node, address.parse().unwrap(), Port::Peers).await?))
    }

    async fn accept(&self) -> Box<dyn Transport> {
        match self.incoming.lock().await.recv().await {
            Some(stream) => Box::new(stream),
            None => std::future::pending().await,
        }
    }

    fn is_encrypted(&self) -> bool {
        self.is_encrypted
    }
}
