//! The core's part of a cluster: what is replicated, and how clients reach it. Consensus and connections between nodes
//! are left to a [`Replication`]. `docs/cluster-internals.md` has the design.
//!
//! Only `crossdock-cluster` should use this module. It may change in any release.

mod catalog;
mod clock;
mod data_dir;
mod export;
mod freshness;
mod interest;
mod leadership;
mod membership;
mod migrate;
mod node;
mod node_lease;
mod node_session;
mod proposer;
mod reconcile;
mod relay;
mod remote_stats;
mod replica;
pub(crate) mod report;

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use self::catalog::CatalogState;
pub(crate) use self::catalog::{CatalogOp, CatalogOutcome};
pub use self::clock::ClockReading;
pub use self::data_dir::{InitialCatalog, NodeIdentity};
pub use self::export::{HeldShard, StoppedNode};
use self::freshness::Freshness;
use self::interest::Interest;
pub(crate) use self::interest::ShareInterest;
pub use self::leadership::Entries;
pub use self::membership::{Group, LEVEL, MAX_NODES, Member, MemberId, Membership, NodeId, node_of};
pub(crate) use self::membership::{SHARD_IDS, owner_of, scratch_shard};
pub use self::node::{Node, NodeOptions};
pub(crate) use self::node_lease::LeaseEpoch;
use self::node_lease::NodeLease;
use self::proposer::Proposer;
pub(crate) use self::relay::AwaitIntents;
use self::relay::LeaderHandle;
pub(crate) use self::relay::client::Relay;
pub(crate) use self::relay::payload::Payload;
pub(crate) use self::relay::protocol::Subscription;
#[cfg(fuzzing)]
pub(crate) use self::relay::protocol::fuzz_frame;
pub(crate) use self::remote_stats::CollectStats;
use self::remote_stats::RemoteStats;
pub use self::replica::{Replica, SnapshotFiles};
pub(crate) use self::report::{ClusterReport, GroupReport};
use crate::engine::Engine;
#[cfg(simulation)]
pub use crate::store::FakeDisk;
pub use crate::store::{File, Folder};
use crate::types::error::{Error, Result};
pub use crate::types::host::blocking;
use crate::types::ids::{ClientId, QueueId};
use crate::types::peer::Transport;
#[cfg(simulation)]
pub use crate::types::planted::PLANTED;
pub use crate::types::planted::Planted;
pub use crate::types::shard_id::ShardId;

/// What the core needs from the consensus layer.
#[async_trait]
pub trait Replication: Send + Sync + 'static {
    /// Opens a relay stream, which the other node passes to [`Node::serve_relay`]. Also returns the third node through
    /// which it goes, if any.
    async fn dial(&self, node: NodeId, shard: ShardId) -> io::Result<(Box<dyn Transport>, Option<NodeId>)>;

    /// Returns once `via` is no longer the way to `node`. A stream through a node that hangs does not fail by itself.
    async fn wait_until_detour_ends(&self, node: NodeId, via: NodeId);

    /// Appends an entry to the catalog's log, and returns once every node with a lease has applied it. After an error,
    /// the entry may or may not have been committed.
    async fn propose(&self, entry: Bytes) -> io::Result<()>;

    /// Fetches a checkpoint of each shard from its leader. Together they hold all that was confirmed before the call, and
    /// no message that was passing between shards is missing or there twice.
    async fn copy_shards(&self) -> io::Result<Vec<SnapshotFiles>>;
}

/// Whether a queue is exclusive, and so known to the other nodes only through its own.
fn is_node_owned(queue: QueueId) -> bool {
    super::topology::home_of(queue).is_some()
}

/// A client id has its node's id in the bits from here up, which makes it unique in the cluster.
const NODE_SHIFT: u32 = 48;

/// The cluster state of this node's broker.
pub(crate) struct Cluster {
    pub node: NodeId,
    /// A random number that distinguishes this run of the node from all others.
    pub incarnation: u64,
    replicates_in_background: bool,
    scratch_shards: u16,
    level: u16,
    root: Arc<crate::store::DataDir>,
    replication: OnceLock<Weak<dyn Replication>>,
    is_clock_set: AtomicBool,
    /// The membership that the wills of lost nodes have last been published for.
    pub wills_published_for: Mutex<Arc<Membership>>,
    pub node_lease: NodeLease,
    pub remote_stats: RemoteStats,
    pub report: RwLock<ClusterReport>,
    pub state: Mutex<CatalogState>,
    /// Held while the catalog changes, and while a shard is reconciled with it.
    applying: Mutex<()>,
    /// The index of the catalog's last applied entry.
    pub applied: watch::Sender<u64>,
    pub membership: watch::Sender<Arc<Membership>>,
    /// The epoch of this node's session from the moment that it has joined. Its relays work from then on.
    pub joined: watch::Sender<Option<u64>>,
    /// The same epoch once the node serves clients, and `None` while it does not.
    pub session_epoch: watch::Sender<Option<u64>>,
    freshness: Freshness,
    interest: Interest,
    proposer: Proposer,
    /// The shards that this node leads, including its scratch shards.
    leader_handles: watch::Sender<BTreeMap<ShardId, Arc<LeaderHandle>>>,
}

impl Cluster {
    fn new(options: &NodeOptions, scratch_shards: u16, root: Arc<crate::store::DataDir>) -> Self {
        Self {
            node: options.node,
            incarnation: crate::types::host::unique_number(),
            level: options.level,
            root,
            replication: OnceLock::new(),
            is_clock_set: AtomicBool::new(false),
            wills_published_for: Mutex::default(),
            replicates_in_background: options.replicates_in_background,
            scratch_shards,
            node_lease: NodeLease::new(),
            remote_stats: RemoteStats::default(),
            report: RwLock::default(),
            state: Mutex::default(),
            applying: Mutex::new(()),
            applied: watch::Sender::new(0),
            membership: watch::Sender::default(),
            joined: watch::Sender::new(None),
            session_epoch: watch::Sender::new(None),
            freshness: Freshness::default(),
            interest: Interest::new(options.node),
            proposer: Proposer::default(),
            leader_handles: watch::Sender::default(),
        }
    }

    /// The ids of this node's clients start above this. It is random, since a leader may still have consumers of the
    /// clients from before a restart.
    pub(crate) fn first_client(&self) -> ClientId {
        (u64::from(self.node) << NODE_SHIFT) + self.incarnation % (1 << (NODE_SHIFT - 1))
    }

    pub(crate) fn node_of_client(client: ClientId) -> NodeId {
        (client >> NODE_SHIFT) as NodeId
    }

    pub(crate) fn led_shards(&self) -> Vec<(ShardId, Arc<Engine>)> {
        self.leader_handles.borrow().iter().map(|(&shard, leader)| (shard, leader.engine.clone())).collect()
    }

    fn set_leader_handle(&self, shard: ShardId, leader: Arc<LeaderHandle>) {
        self.leader_handles.send_modify(|all| drop(all.insert(shard, leader)));
    }

    /// The shard's engine, if this node currently leads the shard.
    pub(crate) fn serving(&self, shard: ShardId) -> Option<Arc<Engine>> {
        self.leader_handle(shard).map(|leader| leader.engine.clone())
    }

    fn leader_handle(&self, shard: ShardId) -> Option<Arc<LeaderHandle>> {
        self.leader_handles.borrow().get(&shard).cloned()
    }

    async fn await_leader_handle(&self, shard: ShardId) -> Option<Arc<LeaderHandle>> {
        if owner_of(shard).is_some() {
            let _ = self.joined.subscribe().wait_for(Option::is_some).await;
        }
        self.leader_handles.subscribe().wait_for(|all| all.contains_key(&shard)).await.ok()?.get(&shard).cloned()
    }

    /// Returns an index that has been applied, which is at least this one.
    async fn await_applied(&self, index: u64) -> u64 {
        let applied = *self.applied.borrow();
        if applied < index {
            let _ = self.applied.subscribe().wait_for(|&applied| applied >= index).await;
        }
        applied.max(index)
    }

    /// The epoch of this node's session. Fails while it has none, and so accepts no clients.
    pub(crate) fn current_session(&self) -> Result<u64> {
        self.session_epoch.borrow().ok_or_else(Error::cut_off)
    }

    /// Whether the node session with this epoch has ended, so that its clients are gone for good.
    pub(crate) fn has_ended(&self, session_epoch: u64) -> bool {
        // Read the index first. The membership is published before the index, so it is then at least as new.
        let applied = *self.applied.borrow();
        session_epoch <= applied
            && self.membership.borrow().nodes.values().all(|member| member.session_epoch != Some(session_epoch))
    }
}
