//! [`Node`], the interface through which the consensus layer drives a broker.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;
use tokio::time::Instant;

use super::catalog::{CatalogEntry, CatalogOp};
use super::data_dir::NodeIdentity;
use super::membership::{MemberId, Membership, NodeId, owner_of, scratch_shard};
use super::relay::{LeaderHandle, keep_connected, serve_remote};
use super::replica::Replica;
use super::report::ClusterReport;
use super::{Cluster, Replication, data_dir};
use crate::broker::shards::Shards;
use crate::broker::{Broker, BrokerState};
use crate::engine::{Engine, Environment, Workers};
use crate::shard::Limits;
use crate::store::{DataDir, Folder};
use crate::types::codec;
use crate::types::options::Options;
use crate::types::peer::Transport;
use crate::types::shard_id::ShardId;

/// How long a stopping node waits for the leaders to have what its clients sent last.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct NodeOptions {
    pub node: NodeId,
    /// Confirm as soon as the leader has a message, without waiting for a majority to fsync it.
    pub replicates_in_background: bool,
    /// The [feature level](super::LEVEL) that the node claims.
    pub level: u16,
    /// The node's disk, and what gives its steady time and its date.
    #[cfg(simulation)]
    pub machine: (super::FakeDisk, Arc<dyn Fn() -> (u64, u64) + Send + Sync>),
}

/// A broker that is one node of a cluster. Its methods may block, unless they are async or say otherwise.
#[derive(Clone)]
pub struct Node {
    pub(super) broker: Broker,
    pub(super) cluster: Arc<Cluster>,
    pub(super) root: Arc<DataDir>,
    identity: NodeIdentity,
}

impl Node {
    /// Opens the data folder. The catalog is empty until entries are applied or a snapshot is installed.
    pub fn open(options: Options, node: NodeOptions) -> io::Result<Self> {
        let options = options.checked()?;
        let (root, environment) = open_machine(&options, &node)?;
        let root = Arc::new(root);
        let identity = data_dir::identify(&root, node.node)?;
        let cluster = Arc::new(Cluster::new(&node, options.scratch_shards as u16, root.clone()));
        let limits = Limits::with_cache(options.cache_size / 2 / options.scratch_shards);
        let mut engines = Vec::new();
        for index in 0..cluster.scratch_shards {
            let shard = scratch_shard(node.node, index);
            let engine = Arc::new(Engine::open(root.shard(index.into(), false)?, shard, limits, environment.clone())?);
            cluster.set_leader_handle(shard, LeaderHandle::new(engine.clone(), 0));
            engines.push(engine);
        }
        let workers = engines.iter().map(Workers::start).collect::<io::Result<_>>()?;
        let broker = Broker(Arc::new(BrokerState::new(
            Shards::in_cluster(cluster.clone(), &environment.budget),
            options,
            environment,
        )));
        broker.set_running(workers, root.clone());
        Ok(Self { broker, cluster, root, identity })
    }

    /// Starts the broker's tasks on the current runtime. It does not block.
    pub fn run(&self, replication: Arc<dyn Replication>) {
        self.broker.start_tasks();
        let _ = self.cluster.replication.set(Arc::downgrade(&replication));
        for scratch in self.cluster.leader_handles.borrow().iter().filter(|(shard, _)| owner_of(**shard).is_some()) {
            self.broker.spawn(scratch.1.clone().watch_absences(self.broker.0.clone(), self.cluster.clone()));
        }
        self.broker.spawn(self.clone().start_relays(replication.clone()));
        let Self { broker, cluster, .. } = self.clone();
        self.broker.spawn(async move {
            let shared = &broker.0;
            tokio::join!(
                cluster.keep_proposing(&*replication),
                cluster.watch_lease(shared),
                cluster.keep_in_service(shared)
            );
        });
    }

    /// Starts the relay and the metrics polling of each relayed shard, when that shard first comes into use.
    async fn start_relays(self, replication: Arc<dyn Replication>) {
        let mut membership = self.cluster.membership.subscribe();
        let mut started = BTreeSet::new();
        loop {
            let in_use: Vec<_> = membership.borrow_and_update().shards_in_use().collect();
            for shard in in_use.into_iter().filter(|&shard| started.insert(shard)) {
                let shared = self.broker.0.clone();
                let cluster = self.cluster.clone();
                let Some(relay) = shared.shards.get(shard).relay().cloned() else { continue };
                self.broker.spawn(keep_connected(shared.clone(), cluster.clone(), relay, replication.clone()));
                self.broker.spawn(async move { cluster.keep_collecting_stats(&shared, shard).await });
            }
            if membership.changed().await.is_err() {
                return;
            }
        }
    }

    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    pub fn identity(&self) -> NodeIdentity {
        self.identity
    }

    /// Creates the directory for a shard's Raft log, or with `None` for the catalog's.
    pub fn log_directory(&self, shard: Option<ShardId>) -> io::Result<Folder> {
        self.root.cluster_directory(&shard.map_or("catalog-log".into(), |shard| format!("log-{shard}")))
    }

    /// Reads a file that [`Self::write_file`] has made.
    pub fn read_file(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        self.root.read_cluster_file(name)
    }

    /// Replaces a file atomically. It is stored with a format version and a checksum.
    pub fn write_file(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        self.root.write_cluster_file(name, contents)
    }

    /// Builds the first entry of the catalog's log. Applying a second one does nothing.
    pub fn bootstrap_entry(&self, members: Vec<(MemberId, String)>) -> io::Result<Bytes> {
        let initial = data_dir::read_initial_catalog(&self.root, &self.broker.0.options)?;
        Ok(codec::encode(&CatalogEntry::Bootstrap { members, bootstrapper: self.identity.member, initial }).into())
    }

    pub fn add_node_entry(member: MemberId, address: String) -> Bytes {
        codec::encode(&CatalogEntry::AddNode(member, address)).into()
    }

    pub fn expire_session_entry(node: NodeId, session_epoch: u64) -> Bytes {
        codec::encode(&CatalogEntry::ExpireSession(node, session_epoch)).into()
    }

    /// Applies a committed catalog entry. `None` is an entry that only Raft itself uses.
    pub fn apply(&self, index: u64, entry: Option<&[u8]>) -> io::Result<()> {
        self.cluster.apply(&self.broker.0, index, entry)
    }

    /// Encodes a snapshot of the catalog.
    pub fn save_catalog(&self) -> Vec<u8> {
        self.cluster.save()
    }

    pub fn install_catalog(&self, index: u64, snapshot: &[u8]) -> io::Result<()> {
        self.cluster.install(&self.broker.0, index, snapshot)
    }

    /// Opens or creates this node's replica of a shard.
    pub fn replica(&self, shard: ShardId) -> io::Result<Replica> {
        Replica::open(self.clone(), shard)
    }

    /// Serves a stream from [`Replication::dial`].
    pub async fn serve_relay(&self, peer: NodeId, shard: ShardId, transport: Box<dyn Transport>) -> io::Result<()> {
        serve_remote(self.broker.0.clone(), self.cluster.clone(), shard, peer, transport).await
    }

    pub async fn wait_until_in_service(&self) {
        let _ = self.cluster.session_epoch.subscribe().wait_for(Option::is_some).await;
    }

    /// Disconnects any remaining clients, and ends this node's session.
    pub async fn leave(&self) {
        self.broker.evict_all("the broker has stopped");
        self.cluster.session_epoch.send_replace(None);
        let drained = async {
            while !self.broker.0.shards.relays().all(|relay| relay.is_drained()) {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, drained).await;
        let _ = self.cluster.propose(CatalogOp::Leave).await;
    }
}

#[cfg(not(simulation))]
fn open_machine(options: &Options, _: &NodeOptions) -> io::Result<(DataDir, Environment)> {
    Ok((DataDir::open(&options.data_dir)?, Environment::new(options)))
}

#[cfg(simulation)]
fn open_machine(options: &Options, node: &NodeOptions) -> io::Result<(DataDir, Environment)> {
    use crate::types::time::{Clock, Now};
    let (disk, read) = node.machine.clone();
    let clock = Clock::new(move || {
        let (steady, date) = read();
        Now { steady, date }
    });
    Ok((DataDir::on(Arc::new(disk), &options.data_dir)?, Environment { clock, ..Environment::new(options) }))
}

/// Methods that never block.
impl Node {
    pub fn membership(&self) -> watch::Receiver<Arc<Membership>> {
        self.cluster.membership.subscribe()
    }

    /// The index of the catalog's last applied entry.
    pub fn applied(&self) -> watch::Receiver<u64> {
        self.cluster.applied.subscribe()
    }

    /// Extends this node's lease. Until `until`, no catalog change is answered before this node has applied it.
    pub fn extend_lease(&self, until: Instant) {
        if self.cluster.node_lease.extend(until) {
            self.broker.0.notify_publishers();
        }
    }

    /// Tells a shard's relay which node to connect to.
    pub fn set_leader(&self, shard: ShardId, leader: NodeId) {
        if owner_of(shard).is_none()
            && let Some(relay) = self.broker.0.shards.get(shard).relay()
        {
            relay.leader.send_if_modified(|known| known.replace(leader) != Some(leader));
        }
    }

    /// How many bytes can be written before publishers are blocked.
    pub fn disk_headroom(&self) -> u64 {
        let shared = &self.broker.0;
        shared.environment.health.free_bytes.load(Relaxed).saturating_sub(shared.options.disk_free_floor)
    }

    pub fn disk_is_low(&self) -> bool {
        self.broker.0.environment.health.own_disk_is_low()
    }

    /// Blocks this node's publishers while another's disk is low.
    pub fn set_other_disk_is_low(&self, low: bool) {
        self.broker.0.environment.health.set_other_disk_is_low(low);
    }

    pub fn set_report(&self, report: ClusterReport) {
        *self.cluster.report.write() = report;
    }

    /// Reports a fatal error, which [`Broker::failure`] returns.
    pub fn fail(&self, problem: String) {
        self.broker.0.environment.health.fail(problem);
    }
}
