//! Makes several crossdock brokers act as one. There is one Raft group for the catalog, and one for each durable shard.
//!
//! `docs/cluster.md` has the guarantees, and `docs/cluster-internals.md` the design.

mod backup;
mod balance;
mod bootstrap;
mod clock;
mod election;
mod gossip;
mod group;
mod leadership;
mod leases;
mod offline;
mod peers;
mod report;
mod rescue;
mod state_machine;
mod supervisor;
mod types;
mod wal;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use crossdock_core::cluster::{LEVEL, Node, NodeOptions, ShardId};
use crossdock_core::{Broker, Options, Transport};
use parking_lot::RwLock;
use tokio::task::JoinSet;

use self::group::Group;
pub use self::offline::Salvage;
use self::peers::Peers;
#[cfg(fuzzing)]
pub use self::peers::fuzz_stream;
use self::types::blocking;

/// How long a stopping node tries to tell the others that its clients are gone.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

/// Opens streams between nodes. A stream whose other end has vanished must fail within a few seconds.
#[async_trait]
pub trait Network: Send + Sync + 'static {
    async fn dial(&self, address: &str) -> io::Result<Box<dyn Transport>>;

    /// Waits for the next stream that another node has dialled.
    async fn accept(&self) -> Box<dyn Transport>;

    /// Runs the slow part of accepting a stream, such as a TLS handshake, so that it does not delay other accepts.
    async fn secure(&self, accepted: Box<dyn Transport>) -> io::Result<Box<dyn Transport>> {
        Ok(accepted)
    }

    /// Whether the streams are encrypted already. If not, the nodes encrypt them with their secret.
    fn is_encrypted(&self) -> bool {
        false
    }
}

/// How one node takes part in a cluster.
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// This node's id, from 1 to 64.
    pub node: u8,
    /// The addresses of all nodes, including this one. A new cluster consists of exactly these. Later they are only
    /// used to find the other nodes.
    pub peers: BTreeMap<u8, String>,
    /// The shared secret with which nodes authenticate each other, and encrypt what they send.
    pub secret: Vec<u8>,
    /// Confirm as soon as the leader has a message, without waiting for a majority to fsync it.
    pub replicates_in_background: bool,
    /// How much of a shard's Raft log is kept for an absent node. A node that misses more is sent a snapshot.
    pub catch_up_bytes: u64,
    /// The feature level that the node claims. Only tests change it.
    #[doc(hidden)]
    pub level: u16,
    #[cfg(simulation)]
    pub machine: (crossdock_core::cluster::FakeDisk, Arc<dyn Fn() -> (u64, u64) + Send + Sync>),
}

impl Settings {
    pub fn new(node: u8, peers: BTreeMap<u8, String>, secret: impl Into<Vec<u8>>) -> Self {
        Self {
            node,
            peers,
            secret: secret.into(),
            replicates_in_background: false,
            catch_up_bytes: 512 << 20,
            level: LEVEL,
            #[cfg(simulation)]
            machine: (Default::default(), Arc::new(|| (0, 0))),
        }
    }

    fn node_options(&self) -> NodeOptions {
        NodeOptions {
            node: self.node,
            replicates_in_background: self.replicates_in_background,
            level: self.level,
            #[cfg(simulation)]
            machine: self.machine.clone(),
        }
    }
}

/// One running node of a cluster. It runs until [`Cluster::stop`].
pub struct Cluster {
    state: Arc<NodeState>,
    tasks: JoinSet<()>,
}

/// The state that all of a node's tasks share.
struct NodeState {
    settings: Settings,
    node: Node,
    peers: Arc<Peers>,
    catalog: Arc<Group>,
    shards: RwLock<BTreeMap<ShardId, Arc<Group>>>,
    gossip: gossip::Gossip,
    grants: leases::LeaseGrants,
    started_at: tokio::time::Instant,
    is_stopping: AtomicBool,
}

impl Cluster {
    /// Opens the data folder, and begins to look for the other nodes.
    pub async fn start(options: Options, settings: Settings, network: Arc<dyn Network>) -> io::Result<Self> {
        if !settings.peers.contains_key(&settings.node) {
            let problem = format!("the peers must include this node, {}", settings.node);
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        let node_options = settings.node_options();
        let node = blocking(move || Node::open(options, node_options)).await?;
        let peers = Arc::new(Peers::new(&settings, &node, network));
        let catalog = Group::open(&node, &peers, None, &settings).await?;
        let state = Arc::new(NodeState {
            settings,
            node,
            peers,
            catalog,
            shards: RwLock::default(),
            gossip: gossip::Gossip::default(),
            grants: leases::LeaseGrants::default(),
            started_at: tokio::time::Instant::now(),
            is_stopping: AtomicBool::new(false),
        });
        state.node.run(state.clone());
        let mut tasks = JoinSet::new();
        tasks.spawn(peers::serve::accept_all(state.clone()));
        tasks.spawn(gossip::run(state.clone()));
        tasks.spawn(clock::run(state.clone()));
        tasks.spawn(leases::run(state.clone()));
        tasks.spawn(bootstrap::run(state.clone()));
        tasks.spawn(supervisor::run(state.clone()));
        Ok(Self { state, tasks })
    }

    /// This node's broker. It refuses clients until [`Self::joined`] returns.
    pub fn broker(&self) -> &Broker {
        self.state.node.broker()
    }

    /// Waits until this node is in contact with a majority and has an up-to-date catalog.
    pub fn joined(&self) -> impl Future<Output = ()> + use<> {
        let node = self.state.node.clone();
        async move { node.wait_until_in_service().await }
    }

    /// Transfers this node's leaderships to other nodes, and unlocks the data folder. Disconnect the clients first.
    pub async fn stop(self) -> crossdock_core::Result<()> {
        self.state.is_stopping.store(true, Relaxed);
        let _ = tokio::time::timeout(LEAVE_TIMEOUT, self.state.node.leave()).await;
        self.state.transfer_all_leaderships().await;
        self.halt().await
    }

    /// Stops without telling the other nodes, to which it looks like a crash.
    pub async fn halt(mut self) -> crossdock_core::Result<()> {
        self.tasks.shutdown().await;
        for group in self.state.groups() {
            group.close().await;
        }
        self.broker().stop().await
    }
}

impl NodeState {
    /// All Raft groups of this node. The catalog's comes last, so that it is closed last.
    fn groups(&self) -> Vec<Arc<Group>> {
        self.shards.read().values().chain([&self.catalog]).cloned().collect()
    }

    /// The Raft group of a shard, or with `None` that of the catalog.
    fn group(&self, shard: Option<ShardId>) -> Option<Arc<Group>> {
        shard.map_or(Some(self.catalog.clone()), |shard| self.shards.read().get(&shard).cloned())
    }

    fn may_lead(&self) -> bool {
        !self.is_stopping.load(Relaxed) && !self.has_wrong_clock()
    }

    fn membership(&self) -> Arc<crossdock_core::cluster::Membership> {
        self.node.membership().borrow().clone()
    }
}
