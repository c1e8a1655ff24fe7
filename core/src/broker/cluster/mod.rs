//! The core's part in a cluster: what is replicated, and how clients reach it. Agreeing on logs and talking to other
//! nodes are left to a [`Replication`].
//!
//! This module is between the core and `crossdock-cluster` alone, and may change with any release.

mod catalog;
mod data_dir;
mod leadership;
mod membership;
mod migrate;
mod node;
mod node_lease;
mod node_session;
mod proposer;
mod relay;
mod remote_stats;
mod replica;
pub(crate) mod report;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use self::catalog::CatalogState;
pub(crate) use self::catalog::{CatalogOp, CatalogOutcome};
pub use self::data_dir::{InitialCatalog, NodeIdentity};
pub use self::leadership::Entries;
pub use self::membership::{Group, MAX_NODES, Member, MemberId, Membership, NodeId, node_of};
pub(crate) use self::membership::{SHARD_IDS, owner_of, scratch_shard};
pub use self::node::{Node, NodeOptions};
pub(crate) use self::node_lease::LeaseEpoch;
use self::node_lease::NodeLease;
use self::proposer::Proposer;
use self::relay::LeaderHandle;
pub(crate) use self::relay::client::{BatchAck, Relay};
pub(crate) use self::relay::payload::Payload;
pub(crate) use self::relay::protocol::Subscription;
#[cfg(fuzzing)]
pub(crate) use self::relay::protocol::fuzz_frame;
pub(crate) use self::remote_stats::CollectStats;
use self::remote_stats::RemoteStats;
pub use self::replica::{Replica, SnapshotFiles};
pub(crate) use self::report::{ClusterReport, GroupReport};
use crate::engine::Engine;
use crate::types::error::{Error, Result};
use crate::types::ids::ClientId;
use crate::types::peer::Transport;
pub use crate::types::shard_id::ShardId;

/// What the core needs from the other nodes.
#[async_trait]
pub trait Replication: Send + Sync + 'static {
    /// Opens a stream, which the other node hands to [`Node::host`].
    async fn dial(&self, node: NodeId, shard: ShardId) -> io::Result<Box<dyn Transport>>;

    /// Adds an entry to the catalog's log, and returns once every node with a lease has applied it. After an error it
    /// may have been added or not.
    async fn propose(&self, entry: Bytes) -> io::Result<()>;
}

/// Where a client's id holds its node.
const NODE_SHIFT: u32 = 48;

pub(crate) struct Cluster {
    pub node: NodeId,
    /// Tells this run of the node from all others.
    pub incarnation: u64,
    replicates_in_background: bool,
    scratch_shards: u16,
    pub node_lease: NodeLease,
    pub remote_stats: RemoteStats,
    pub report: RwLock<ClusterReport>,
    pub state: Mutex<CatalogState>,
    /// Held while the catalog changes, and while a shard is brought into line with it.
    applying: Mutex<()>,
    /// The index of the catalog's last applied entry.
    pub applied: watch::Sender<u64>,
    pub membership: watch::Sender<Arc<Membership>>,
    /// This node's, while it serves clients.
    pub session_epoch: watch::Sender<Option<u64>>,
    proposer: Proposer,
    /// The shards that this node leads, with its scratch shards.
    leader_handles: watch::Sender<BTreeMap<ShardId, Arc<LeaderHandle>>>,
}

impl Cluster {
    fn new(options: &NodeOptions, scratch_shards: u16) -> Self {
        Self {
            node: options.node,
            incarnation: uuid::Uuid::new_v4().as_u64_pair().1,
            replicates_in_background: options.replicates_in_background,
            scratch_shards,
            node_lease: NodeLease::new(),
            remote_stats: RemoteStats::default(),
            report: RwLock::default(),
            state: Mutex::default(),
            applying: Mutex::new(()),
            applied: watch::Sender::new(0),
            membership: watch::Sender::default(),
            session_epoch: watch::Sender::new(None),
            proposer: Proposer::default(),
            leader_handles: watch::Sender::default(),
        }
    }

    /// The ids of this node's clients start above this.
    pub(crate) fn first_client(&self) -> ClientId {
        u64::from(self.node) << NODE_SHIFT
    }

    pub(crate) fn led_shards(&self) -> Vec<(ShardId, Arc<Engine>)> {
        self.leader_handles.borrow().iter().map(|(&shard, leader)| (shard, leader.engine.clone())).collect()
    }

    fn set_leader_handle(&self, shard: ShardId, leader: Arc<LeaderHandle>) {
        self.leader_handles.send_modify(|all| drop(all.insert(shard, leader)));
    }

    /// The shard, while this node serves it.
    pub(crate) fn serving(&self, shard: ShardId) -> Option<Arc<Engine>> {
        self.leader_handle(shard).map(|leader| leader.engine.clone())
    }

    fn leader_handle(&self, shard: ShardId) -> Option<Arc<LeaderHandle>> {
        self.leader_handles.borrow().get(&shard).cloned()
    }

    async fn await_leader_handle(&self, shard: ShardId) -> Option<Arc<LeaderHandle>> {
        let _ = self.session_epoch.subscribe().wait_for(Option::is_some).await;
        self.leader_handles.subscribe().wait_for(|all| all.contains_key(&shard)).await.ok()?.get(&shard).cloned()
    }

    async fn await_applied(&self, index: u64) {
        if *self.applied.borrow() < index {
            let _ = self.applied.subscribe().wait_for(|&applied| applied >= index).await;
        }
    }

    /// The epoch of this node's session. Fails while it has none, and so takes no clients.
    pub(crate) fn current_session(&self) -> Result<u64> {
        self.session_epoch.borrow().ok_or_else(Error::cut_off)
    }

    /// Whether the clients of this tenure are gone for good.
    pub(crate) fn has_ended(&self, session_epoch: u64) -> bool {
        // Read first: the roster is published before the index.
        let applied = *self.applied.borrow();
        session_epoch <= applied
            && self.membership.borrow().nodes.values().all(|member| member.session_epoch != Some(session_epoch))
    }
}
