//! Node leases, which keep a node from confirming messages that it routed with an outdated catalog.
//!
//! A node may confirm only while it holds a lease from the catalog's leader. The leader answers a catalog change only
//! when every node has applied it, or that node's lease has expired.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use crossdock_core::Transport;
use crossdock_core::cluster::{Node, NodeId, Replication, ShardId, SnapshotFiles, node_of};
use openraft::ReadPolicy;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::NodeState;
use crate::election::has_quorum;
use crate::leadership::QUORUM_TIMEOUT;
use crate::peers::Request;
use crate::types::{self, Payload};

/// Longer than an election, so that leases outlast a change of leader.
const LEASE_DURATION: Duration = Duration::from_secs(2);

/// The holder treats its lease as this much shorter, in case its clock runs slower than the leader's.
const CLOCK_MARGIN: Duration = Duration::from_millis(100);

const RENEW_INTERVAL: Duration = Duration::from_millis(250);

/// The session of a node that has not asked for a lease for this long is expired.
const SESSION_TIMEOUT: Duration = Duration::from_secs(5);

/// The leases that this node has granted as the catalog's leader.
#[derive(Default)]
pub(crate) struct LeaseGrants(watch::Sender<GrantTable>);

#[derive(Default)]
struct GrantTable {
    /// The current term, and when this node first saw it. An earlier leader may have granted leases until then.
    term: Option<(u64, Instant)>,
    /// When each node last asked for a lease.
    granted: BTreeMap<NodeId, Instant>,
    /// The catalog index that each node last reported as applied.
    applied: BTreeMap<NodeId, u64>,
}

impl LeaseGrants {
    /// The latest time at which a node's current lease may have begun.
    fn last_grant(&self, term: u64, node: NodeId) -> Instant {
        let mut last_grant = Instant::now();
        self.0.send_if_modified(|table| {
            table.term.take_if(|known| known.0 != term);
            let since = table.term.get_or_insert((term, last_grant)).1;
            last_grant = table.granted.get(&node).map_or(since, |&granted| granted.max(since));
            false
        });
        last_grant
    }

    pub(crate) fn note_applied(&self, node: NodeId, index: u64) {
        self.0.send_modify(|table| _ = table.applied.insert(node, index));
    }
}

impl NodeState {
    /// Grants a lease. Returns the catalog index that the node must apply before the lease is valid.
    pub(crate) async fn grant_lease(&self, node: NodeId) -> io::Result<u64> {
        // Record the grant before reading the index. A concurrent change then either waits for this lease, or is
        // included in the index.
        self.grants.0.send_modify(|table| _ = table.granted.insert(node, Instant::now()));
        let read = self.catalog.raft.get_read_log_id(ReadPolicy::ReadIndex).await;
        Ok(read.map_err(io::Error::other)?.0.index())
    }

    /// On the leader, commits a catalog entry, and waits until each node has applied it or its lease has expired.
    pub(crate) async fn commit(&self, entry: Bytes) -> io::Result<()> {
        // An entry that is appended without a majority could be committed long after its caller has given up.
        if *self.catalog.is_handing_over.borrow() || !has_quorum(&self.catalog.metrics(), QUORUM_TIMEOUT) {
            return Err(io::Error::other("this node does not lead the catalog"));
        }
        // The majority may have gone since it last answered.
        timeout(QUORUM_TIMEOUT, self.catalog.raft.get_read_log_id(ReadPolicy::ReadIndex))
            .await?
            .map_err(io::Error::other)?;
        let before = self.membership();
        let written = self.catalog.raft.client_write(Payload(entry)).await.map_err(io::Error::other)?.log_id;
        let term = self.catalog.metrics().current_term;
        let expiries: Vec<_> =
            before.nodes.keys().map(|&node| (node, self.grants.last_grant(term, node) + LEASE_DURATION)).collect();
        let mut table = self.grants.0.subscribe();
        for (node, expiry) in expiries {
            let has_applied =
                |table: &GrantTable| table.applied.get(&node).is_some_and(|&index| index >= written.index);
            let _ = timeout_at(expiry, table.wait_for(has_applied)).await;
        }
        Ok(())
    }

    /// Sends a request to the catalog's leader, which may be this node. Fails as soon as the leader changes.
    async fn call_leader<T: DeserializeOwned>(&self, request: Request) -> io::Result<T> {
        let leader = self.catalog.leader();
        let call = async {
            match leader.ok_or_else(|| io::Error::other("the catalog has no leader"))? {
                leader if leader == self.peers.member => types::decode(&self.answer(leader, request).await?),
                leader => self.peers.call(node_of(leader), &request).await,
            }
        };
        tokio::select! {
            answer = call => answer,
            () = self.catalog.wait_for_leader_change(leader) => Err(io::Error::other("the catalog's leader has changed")),
        }
    }

    /// Renews this node's lease. On success, the node has applied every entry that was committed before the call.
    pub(crate) async fn renew_lease(&self) -> io::Result<()> {
        let sent_at = Instant::now();
        let mut applied = self.node.applied();
        let request = Request::Renew { applied: *applied.borrow() };
        let index: u64 = timeout(LEASE_DURATION / 4, self.call_leader(request)).await??;
        timeout(LEASE_DURATION / 2, applied.wait_for(|&applied| applied >= index)).await?.map_err(io::Error::other)?;
        self.node.extend_lease(sent_at + LEASE_DURATION - CLOCK_MARGIN);
        Ok(())
    }
}

#[async_trait]
impl Replication for NodeState {
    async fn dial(&self, node: NodeId, shard: ShardId) -> io::Result<(Box<dyn Transport>, Option<NodeId>)> {
        let via = self.gossip.detour_to(node);
        Ok((self.peers.open_relay(node, shard, via).await?, via))
    }

    async fn wait_until_detour_ends(&self, node: NodeId, via: NodeId) {
        while self.gossip.detour_to(node) == Some(via) {
            sleep(RENEW_INTERVAL).await;
        }
    }

    async fn propose(&self, entry: Bytes) -> io::Result<()> {
        self.call_leader(Request::Propose(entry)).await
    }

    async fn copy_shards(&self) -> io::Result<Vec<SnapshotFiles>> {
        crate::backup::copy_shards(self).await
    }
}

pub(crate) async fn run(state: Arc<NodeState>) {
    tokio::join!(keep_renewing(&state), keep_reporting_applied(&state), expire_sessions(&state));
}

async fn keep_renewing(state: &NodeState) {
    loop {
        sleep(if state.renew_lease().await.is_ok() { RENEW_INTERVAL } else { RENEW_INTERVAL / 8 }).await;
    }
}

/// Tells the leader of each applied entry at once, so that it can answer a change without waiting for a renewal.
async fn keep_reporting_applied(state: &NodeState) {
    let mut applied = state.node.applied();
    while applied.changed().await.is_ok() {
        let request = Request::Applied(*applied.borrow_and_update());
        // If this request is lost, the next renewal reports the index too.
        let _ = timeout(RENEW_INTERVAL, state.call_leader::<()>(request)).await;
    }
}

/// On the catalog's leader, ends the session of each node that has stopped renewing its lease or refuses connections.
async fn expire_sessions(state: &NodeState) {
    loop {
        sleep(RENEW_INTERVAL / 4).await;
        if state.catalog.leader() != Some(state.peers.member) {
            continue;
        }
        let term = state.catalog.metrics().current_term;
        for (&node, member) in state.membership().nodes.iter().filter(|(node, _)| **node != state.settings.node) {
            let last_grant = state.grants.last_grant(term, node);
            if let Some(session_epoch) = member.session_epoch
                && (state.gossip.refused_since(node, last_grant)
                    || (last_grant.elapsed() > SESSION_TIMEOUT && state.is_still_leader().await))
                && state.grants.last_grant(term, node) == last_grant
            {
                tracing::warn!(node, "another node is lost: its exclusive and transient queues are deleted");
                let entry = Payload(Node::expire_session_entry(node, session_epoch));
                let _ = timeout(LEASE_DURATION, state.catalog.raft.client_write(entry)).await;
            }
        }
    }
}

impl NodeState {
    /// Confirms the leadership with a majority. It sleeps first so that other nodes can renew, in case it was this node
    /// that was paused.
    async fn is_still_leader(&self) -> bool {
        sleep(2 * RENEW_INTERVAL).await;
        timeout(LEASE_DURATION, self.catalog.raft.get_read_log_id(ReadPolicy::ReadIndex))
            .await
            .is_ok_and(|read| read.is_ok())
    }
}
