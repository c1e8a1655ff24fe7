//! Changing the catalog, so that no node goes on routing by what it was before.
//!
//! A node may confirm messages only while it has a lease from the catalog's leader. The leader answers a change once
//! each node has applied it or has let its lease run out.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use crossdock_core::Transport;
use crossdock_core::cluster::{Node, NodeId, Replication, ShardId, node_of};
use openraft::ReadPolicy;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::Site;
use crate::peers::Request;
use crate::types::{self, Payload};

/// Longer than an election, so that one goes unnoticed.
const LEASE: Duration = Duration::from_secs(2);

/// The holder counts on this much less, in case its clock is the slower.
const MARGIN: Duration = Duration::from_millis(100);

const RENEW_EVERY: Duration = Duration::from_millis(250);

/// A node that has not asked for a lease for this long is taken to have lost its clients.
const LOST_AFTER: Duration = Duration::from_secs(5);

/// What the leader has granted.
#[derive(Default)]
pub(crate) struct Grants(watch::Sender<Ledger>);

#[derive(Default)]
struct Ledger {
    /// An earlier leader may have granted anything up to the start of this term.
    term: Option<(u64, Instant)>,
    granted: BTreeMap<NodeId, Instant>,
    applied: BTreeMap<NodeId, u64>,
}

impl Grants {
    /// When a node's latest lease may have begun.
    fn last(&self, term: u64, node: NodeId) -> Instant {
        let mut last = Instant::now();
        self.0.send_if_modified(|ledger| {
            ledger.term.take_if(|known| known.0 != term);
            let since = ledger.term.get_or_insert((term, last)).1;
            last = ledger.granted.get(&node).map_or(since, |&granted| granted.max(since));
            false
        });
        last
    }

    pub(crate) fn note_applied(&self, node: NodeId, index: u64) {
        self.0.send_modify(|ledger| _ = ledger.applied.insert(node, index));
    }
}

impl Site {
    /// Returns the index that the node must apply before its lease holds.
    pub(crate) async fn grant_lease(&self, node: NodeId) -> io::Result<u64> {
        // Noted first: a change that does not wait for this lease is then covered by the index.
        self.grants.0.send_modify(|ledger| _ = ledger.granted.insert(node, Instant::now()));
        let read = self.catalog.raft.get_read_log_id(ReadPolicy::ReadIndex).await;
        Ok(read.map_err(io::Error::other)?.0.index())
    }

    pub(crate) async fn commit(&self, entry: Bytes) -> io::Result<()> {
        let before = self.membership();
        let written = self.catalog.raft.client_write(Payload(entry)).await.map_err(io::Error::other)?.log_id;
        let term = self.catalog.metrics().current_term;
        let expiries: Vec<_> = before.nodes.keys().map(|&node| (node, self.grants.last(term, node) + LEASE)).collect();
        let mut ledger = self.grants.0.subscribe();
        for (node, expiry) in expiries {
            let has_applied = |ledger: &Ledger| ledger.applied.get(&node).is_some_and(|&index| index >= written.index);
            let _ = timeout_at(expiry, ledger.wait_for(has_applied)).await;
        }
        Ok(())
    }

    /// Fails as soon as the leader changes.
    async fn ask_leader<T: DeserializeOwned>(&self, request: Request) -> io::Result<T> {
        let leader = self.catalog.leader();
        let ask = async {
            match leader.ok_or_else(|| io::Error::other("the catalog has no leader"))? {
                leader if leader == self.peers.member => types::decode(&self.answer(leader, request).await?),
                leader => self.peers.call(node_of(leader), &request).await,
            }
        };
        tokio::select! {
            answer = ask => answer,
            () = self.catalog.leader_changes_from(leader) => Err(io::Error::other("the catalog's leader has changed")),
        }
    }

    /// Returns once this node has applied all that was committed before the call.
    pub(crate) async fn renew_lease(&self) -> io::Result<()> {
        let (asked, mut applied) = (Instant::now(), self.node.applied());
        let request = Request::Renew { applied: *applied.borrow() };
        let index: u64 = timeout(LEASE / 4, self.ask_leader(request)).await??;
        timeout(LEASE / 2, applied.wait_for(|&applied| applied >= index)).await?.map_err(io::Error::other)?;
        self.node.extend_lease(asked + LEASE - MARGIN);
        Ok(())
    }
}

#[async_trait]
impl Replication for Site {
    async fn dial(&self, node: NodeId, shard: ShardId) -> io::Result<Box<dyn Transport>> {
        self.peers.open_relay(node, shard).await
    }

    async fn propose(&self, entry: Bytes) -> io::Result<()> {
        self.ask_leader(Request::Propose(entry)).await
    }
}

pub(crate) async fn run(site: Arc<Site>) {
    tokio::join!(keep_renewing(&site), keep_reporting(&site), watch_for_losses(&site));
}

async fn keep_renewing(site: &Site) {
    loop {
        sleep(if site.renew_lease().await.is_ok() { RENEW_EVERY } else { RENEW_EVERY / 8 }).await;
    }
}

async fn keep_reporting(site: &Site) {
    let mut applied = site.node.applied();
    while applied.changed().await.is_ok() {
        let request = Request::Applied(*applied.borrow_and_update());
        // If this is lost, the next renewal says as much.
        let _ = timeout(RENEW_EVERY, site.ask_leader::<()>(request)).await;
    }
}

async fn watch_for_losses(site: &Site) {
    loop {
        sleep(RENEW_EVERY).await;
        if site.catalog.leader() != Some(site.peers.member) {
            continue;
        }
        let term = site.catalog.metrics().current_term;
        for (&node, member) in site.membership().nodes.iter().filter(|(node, _)| **node != site.settings.node) {
            let last = site.grants.last(term, node);
            if let Some(session_epoch) = member.session_epoch
                && (last.elapsed() > LOST_AFTER || site.gossip.refused_since(node, last))
                && site.is_still_leader().await
                && site.grants.last(term, node) == last
            {
                tracing::warn!(node, "another node is lost: its exclusive and transient queues are deleted");
                let entry = Payload(Node::expire_session_entry(node, session_epoch));
                let _ = timeout(LEASE, site.catalog.raft.client_write(entry)).await;
            }
        }
    }
}

impl Site {
    /// Also leaves the others time to be heard, in case it was this node that stood still.
    async fn is_still_leader(&self) -> bool {
        sleep(2 * RENEW_EVERY).await;
        timeout(LEASE, self.catalog.raft.get_read_log_id(ReadPolicy::ReadIndex)).await.is_ok_and(|read| read.is_ok())
    }
}
