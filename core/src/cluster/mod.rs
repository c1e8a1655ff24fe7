//! The core's part in a cluster: what is replicated, and how clients reach it. Agreeing on logs and talking to other
//! nodes are left to a [`Replication`].
//!
//! This module is between the core and `crossdock-cluster` alone, and may change with any release.

mod catalog;
mod census;
mod folder;
mod node;
mod proposer;
mod reign;
pub(crate) mod relay;
mod replica;
mod roster;
mod standing;
mod upkeep;

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

pub(crate) use self::catalog::{Op, Outcome};
pub(crate) use self::census::TakeCensus;
pub use self::folder::{Identity, Legacy};
pub use self::node::{Node, NodeOptions};
pub use self::reign::Entries;
use self::relay::Hosting;
pub use self::replica::{Frozen, Replica};
pub use self::roster::{Group, MAX_GROUPS, MAX_NODES, Member, MemberId, NodeId, Roster, node_of};
pub(crate) use self::roster::{owner_of, scratch_shards};
pub(crate) use self::standing::Spell;
use crate::adapter::Transport;
use crate::admin::ClusterReport;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::shard::ClientId;
use crate::shards::Shards;

/// What the core needs from the other nodes.
#[async_trait]
pub trait Replication: Send + Sync + 'static {
    /// Opens a stream, which the other node hands to [`Node::host`].
    async fn dial(&self, node: NodeId, shard: u8) -> io::Result<Box<dyn Transport>>;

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
    pub standing: standing::Standing,
    pub census: census::Figures,
    pub report: RwLock<ClusterReport>,
    pub state: Mutex<catalog::State>,
    /// Held while the catalog changes, and while a shard is brought into line with it.
    applying: Mutex<()>,
    /// The index of the catalog's last applied entry.
    pub applied: watch::Sender<u64>,
    pub roster: watch::Sender<Arc<Roster>>,
    /// This node's, while it serves clients.
    pub tenure: watch::Sender<Option<u64>>,
    proposer: proposer::Proposer,
    /// By shard.
    hostings: Vec<watch::Sender<Option<Arc<Hosting>>>>,
}

impl Cluster {
    fn new(options: &NodeOptions) -> Self {
        Self {
            node: options.node,
            incarnation: uuid::Uuid::new_v4().as_u64_pair().1,
            replicates_in_background: options.replicates_in_background,
            standing: standing::Standing::new(),
            census: census::Figures::default(),
            report: RwLock::default(),
            state: Mutex::default(),
            applying: Mutex::new(()),
            applied: watch::Sender::new(0),
            roster: watch::Sender::default(),
            tenure: watch::Sender::new(None),
            proposer: proposer::Proposer::default(),
            hostings: (0..Shards::MAX).map(|_| watch::Sender::new(None)).collect(),
        }
    }

    /// The ids of this node's clients start above this.
    pub(crate) fn first_client(&self) -> ClientId {
        u64::from(self.node) << NODE_SHIFT
    }

    pub(crate) fn is_in_use(&self, shard: u8) -> bool {
        let roster = self.roster.borrow();
        match owner_of(shard) {
            Some(node) => roster.nodes.get(&node).is_some_and(|member| member.tenure.is_some()),
            None => usize::from(shard) < roster.groups.len(),
        }
    }

    /// The shard, while this node serves it.
    pub(crate) fn serving(&self, shard: u8) -> Option<Arc<Engine>> {
        self.hosting(shard).map(|hosting| hosting.engine.clone())
    }

    fn hosting(&self, shard: u8) -> Option<Arc<Hosting>> {
        self.hostings.get(usize::from(shard))?.borrow().clone()
    }

    async fn await_hosting(&self, shard: u8) -> Option<Arc<Hosting>> {
        let mut hosting = self.hostings.get(usize::from(shard))?.subscribe();
        let _ = self.tenure.subscribe().wait_for(Option::is_some).await;
        hosting.wait_for(Option::is_some).await.ok()?.clone()
    }

    async fn await_applied(&self, index: u64) {
        if *self.applied.borrow() < index {
            let _ = self.applied.subscribe().wait_for(|&applied| applied >= index).await;
        }
    }

    pub(crate) fn check_in_service(&self) -> Result<()> {
        if self.tenure.borrow().is_none() {
            return Err(Error::Unavailable("this node is cut off from the cluster: connect to another".into()));
        }
        Ok(())
    }

    /// Whether the clients of this tenure are gone for good.
    pub(crate) fn has_ended(&self, tenure: u64) -> bool {
        // Read first: the roster is published before the index.
        let applied = *self.applied.borrow();
        tenure <= applied && self.roster.borrow().nodes.values().all(|member| member.tenure != Some(tenure))
    }
}
