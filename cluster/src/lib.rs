//! Makes several crossdock brokers act as one. `docs/cluster.md` has the guarantees and the design.
//!
//! There is one Raft group for the catalog, and one for each durable shard.

mod balance;
mod founding;
mod gossip;
mod group;
mod leases;
mod machine;
mod peers;
mod reign;
mod report;
mod supervisor;
mod types;
mod wal;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use crossdock_core::cluster::{Node, NodeOptions, ShardId};
use crossdock_core::{Broker, Options, Transport};
use parking_lot::RwLock;
use tokio::task::JoinSet;

use self::group::Group;
use self::peers::Peers;
#[cfg(fuzzing)]
pub use self::peers::fuzz_stream;
use self::types::blocking;

/// How long a stopping node tries to hand its work to the others.
const HANDOVER: Duration = Duration::from_secs(3);

/// Streams between nodes. One whose far end has vanished must fail within a few seconds.
#[async_trait]
pub trait Network: Send + Sync + 'static {
    async fn dial(&self, address: &str) -> io::Result<Box<dyn Transport>>;

    /// The next stream that another node has dialled.
    async fn accept(&self) -> Box<dyn Transport>;

    /// Does for an accepted stream what may take time, such as a TLS handshake.
    async fn secure(&self, accepted: Box<dyn Transport>) -> io::Result<Box<dyn Transport>> {
        Ok(accepted)
    }
}

#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// From 1 to 9.
    pub node: u8,
    /// The addresses of the nodes, with this one's. A new cluster is made of exactly these. Later they only serve to
    /// find the others.
    pub peers: BTreeMap<u8, String>,
    /// The same on all nodes.
    pub secret: Vec<u8>,
    /// Confirm once the leader has a message, and not once a majority has synced it.
    pub replicates_in_background: bool,
    /// How much of a shard's log is kept for a node that is away, which beyond that gets a snapshot.
    pub catch_up_bytes: u64,
}

impl Settings {
    pub fn new(node: u8, peers: BTreeMap<u8, String>, secret: impl Into<Vec<u8>>) -> Self {
        Self { node, peers, secret: secret.into(), replicates_in_background: false, catch_up_bytes: 512 << 20 }
    }
}

/// One node. It runs until [`Cluster::stop`].
pub struct Cluster {
    site: Arc<Site>,
    tasks: JoinSet<()>,
}

/// What a node's tasks share.
struct Site {
    settings: Settings,
    node: Node,
    peers: Arc<Peers>,
    catalog: Arc<Group>,
    shards: RwLock<BTreeMap<ShardId, Arc<Group>>>,
    gossip: gossip::Gossip,
    grants: leases::Grants,
}

impl Cluster {
    /// Opens the data folder, and begins to look for the other nodes.
    pub async fn start(options: Options, settings: Settings, network: Arc<dyn Network>) -> io::Result<Self> {
        if !settings.peers.contains_key(&settings.node) {
            let problem = format!("the peers must include this node, {}", settings.node);
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        let own = NodeOptions { node: settings.node, replicates_in_background: settings.replicates_in_background };
        let node = blocking(move || Node::open(options, own)).await?;
        let peers = Arc::new(Peers::new(&settings, &node, network));
        let catalog = Group::open(&node, &peers, None, &settings).await?;
        let (shards, gossip, grants) = Default::default();
        let site = Arc::new(Site { settings, node, peers, catalog, shards, gossip, grants });
        site.node.run(site.clone());
        let mut tasks = JoinSet::new();
        tasks.spawn(peers::serve::accept_all(site.clone()));
        tasks.spawn(gossip::run(site.clone()));
        tasks.spawn(leases::run(site.clone()));
        tasks.spawn(founding::run(site.clone()));
        tasks.spawn(supervisor::run(site.clone()));
        Ok(Self { site, tasks })
    }

    /// It refuses clients until [`Self::joined`].
    pub fn broker(&self) -> &Broker {
        self.site.node.broker()
    }

    /// Waits until this node is in touch with a majority, and knows all that they do.
    pub async fn joined(&self) {
        self.site.node.await_service().await;
    }

    /// Hands this node's work to the others, and unlocks the data folder. Clients should be gone by now.
    pub async fn stop(self) -> crossdock_core::Result<()> {
        let _ = tokio::time::timeout(HANDOVER, async {
            self.site.node.leave().await;
            self.site.hand_over_all().await;
        })
        .await;
        self.halt().await
    }

    /// Stops without a word to the others, who see what they would after a crash.
    pub async fn halt(mut self) -> crossdock_core::Result<()> {
        self.tasks.shutdown().await;
        for group in self.site.groups() {
            group.close().await;
        }
        self.broker().stop().await
    }
}

impl Site {
    /// The catalog's comes last.
    fn groups(&self) -> Vec<Arc<Group>> {
        self.shards.read().values().chain([&self.catalog]).cloned().collect()
    }

    fn group(&self, shard: Option<ShardId>) -> Option<Arc<Group>> {
        shard.map_or(Some(self.catalog.clone()), |shard| self.shards.read().get(&shard).cloned())
    }

    fn membership(&self) -> Arc<crossdock_core::cluster::Membership> {
        self.node.membership().borrow().clone()
    }
}
