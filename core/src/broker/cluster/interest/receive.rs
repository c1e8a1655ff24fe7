//! Applies another node's interest to this node's topology.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::broker::cluster::{Cluster, Membership, NodeId};
use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::broker::topology::{Update, home_of};
use crate::types::error::{Error, Result};

/// How many updates are applied in one hold of a vhost's lock.
const UPDATES_PER_LOCK: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct NodeSession {
    pub node: NodeId,
    pub epoch: u64,
}

impl NodeSession {
    pub(super) fn all(membership: &Membership) -> impl Iterator<Item = Self> {
        membership.nodes.iter().filter_map(|(&node, member)| Some(Self { node, epoch: member.session_epoch? }))
    }

    pub(super) fn is_running(self, membership: &Membership) -> bool {
        membership.nodes.get(&self.node).is_some_and(|member| member.session_epoch == Some(self.epoch))
    }
}

/// Whose queue has the name that an update was refused for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Holder {
    Receiver,
    /// A third node, or the catalog.
    Other,
}

/// The last batch of a feed. A later batch, or one of a later feed, compares as greater.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) struct Received {
    epochs: (u64, u64),
    serial: u64,
    is_complete: bool,
}

/// One batch of a feed. The response has the index of each refused update.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ShareInterest {
    pub(super) from: NodeSession,
    pub(super) to: NodeSession,
    pub(super) serial: u64,
    pub(super) is_complete: bool,
    pub(super) updates: Vec<(Arc<str>, Update)>,
}

impl ShareInterest {
    fn check_sessions(&self, cluster: &Cluster) -> Result<()> {
        let is_running = |session: NodeSession| cluster.session_epoch_of(session.node) == Some(session.epoch);
        if is_running(self.from) && is_running(self.to) { Ok(()) } else { Err(Error::cut_off()) }
    }
}

impl ShardRpc for ShareInterest {
    type Response = Vec<(usize, Holder)>;

    async fn run(self, at: RpcContext) -> Result<Self::Response> {
        let cluster = at.shared.shards.cluster().ok_or_else(Error::cut_off)?;
        self.check_sessions(cluster)?;
        let received = &cluster.interest.received;
        let this =
            Received { epochs: (self.from.epoch, self.to.epoch), serial: self.serial, is_complete: self.is_complete };
        // Repeating the last batch is harmless, but an older one would undo those after it.
        if received.borrow().get(&self.from.node).is_some_and(|last| *last > this) {
            return Ok(Vec::new());
        }
        let mut refusals = Vec::new();
        let mut first = 0;
        for run in self.updates.chunk_by(|a, b| a.0 == b.0).flat_map(|run| run.chunks(UPDATES_PER_LOCK)) {
            if let Ok(vhost) = at.shared.vhost(&run[0].0) {
                let (applied, _) = vhost.change(&at.shared.shards, |change| {
                    // Checked under the lock, so that the sweep at a session's end misses nothing.
                    self.check_sessions(cluster)?;
                    for (index, (_, update)) in (first..).zip(run) {
                        if let Err(holder) = change.apply_update(update) {
                            let is_own = home_of(holder) == Some(cluster.node);
                            refusals.push((index, if is_own { Holder::Receiver } else { Holder::Other }));
                        }
                    }
                    Ok::<_, Error>(())
                });
                applied?;
            }
            first += run.len();
        }
        received.send_modify(|all| _ = all.insert(self.from.node, this));
        Ok(refusals)
    }
}

impl Cluster {
    /// Waits until this node has the exclusive queues of every node that joined before it. A node that joins later
    /// shares each of its queues before it answers the declaration.
    pub(in crate::broker::cluster) async fn await_interest(&self, session_epoch: u64) {
        let mut membership = self.membership.subscribe();
        let mut received = self.interest.received.subscribe();
        loop {
            let running = membership.borrow_and_update().clone();
            let all = received.borrow_and_update().clone();
            let has_all = NodeSession::all(&running).filter(|peer| peer.epoch < session_epoch).all(|peer| {
                all.get(&peer.node).is_some_and(|last| last.is_complete && last.epochs == (peer.epoch, session_epoch))
            });
            if has_all {
                return;
            }
            tokio::select! {
                _ = membership.changed() => {}
                _ = received.changed() => {}
            }
        }
    }
}
