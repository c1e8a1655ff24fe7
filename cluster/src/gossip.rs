//! Polls the other nodes for their status a few times a second.
//!
//! The answers can be stale, so they are used only for reports and hints. No safety property depends on them.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossdock_core::cluster::{MAX_NODES, MemberId, NodeId, ShardId, node_of};
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use crate::NodeState;
use crate::peers::Request;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Every node polls every other, so a large cluster polls less often, down to this.
const LONGEST_POLL_INTERVAL: Duration = Duration::from_millis(600);

/// A node that has not answered for this long counts as unreachable.
const STATUS_TIMEOUT: Duration = Duration::from_millis(1500);

/// A node's answer to [`Request::Status`]. Sent by position: do not reorder the fields.
#[derive(Serialize, Deserialize)]
pub(crate) struct Status {
    pub member: MemberId,
    /// Whether its data folder holds what it stored as a single node.
    pub has_standalone_data: bool,
    /// Whether its catalog's Raft log has any entry.
    pub has_log: bool,
    /// Whether it has applied the bootstrap entry, and so has a membership.
    pub is_bootstrapped: bool,
    /// Whether its membership includes the calling node.
    pub caller_is_member: bool,
    /// Whether its membership lists the calling node as removed.
    pub caller_was_removed: bool,
    /// How many other nodes answer it and count it as a member.
    pub reachable_peers: usize,
    pub disk_is_low: bool,
    pub groups: Vec<GroupStatus>,
}

/// One node's view of one Raft group.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GroupStatus {
    pub shard: Option<ShardId>,
    pub term: u64,
    pub leader: Option<MemberId>,
    pub voters: Vec<MemberId>,
    pub learners: Vec<MemberId>,
    pub applied: u64,
}

/// The latest status of each other node.
#[derive(Default)]
pub(crate) struct Gossip(Mutex<BTreeMap<NodeId, PeerStatus>>);

#[derive(Default)]
struct PeerStatus {
    /// The last answer, and when it arrived.
    status: Option<(Arc<Status>, Instant)>,
    /// When the last poll began, if its connection was refused.
    refused_at: Option<Instant>,
}

impl PeerStatus {
    fn recent(&self) -> Option<Arc<Status>> {
        let (status, at) = self.status.as_ref()?;
        (self.refused_at.is_none() && at.elapsed() < STATUS_TIMEOUT).then(|| status.clone())
    }
}

impl Gossip {
    pub(crate) fn recent(&self, member: MemberId) -> Option<Arc<Status>> {
        self.0.lock().get(&node_of(member))?.recent().filter(|status| status.member == member)
    }

    pub(crate) fn all_recent(&self) -> Vec<Arc<Status>> {
        self.0.lock().values().filter_map(PeerStatus::recent).collect()
    }

    /// How many other nodes answer this one and count it as a member.
    pub(crate) fn reachable_peers(&self) -> usize {
        self.all_recent().iter().filter(|status| status.caller_is_member).count()
    }

    /// Whether a poll that began after `since` found nothing listening, which suggests that the process has died.
    pub(crate) fn refused_since(&self, node: NodeId, since: Instant) -> bool {
        self.0.lock().get(&node).and_then(|peer| peer.refused_at).is_some_and(|at| at > since)
    }

    /// The last index that a member reported as applied in a shard's group, however old the report is. Zero if unknown.
    pub(crate) fn applied_by(&self, member: MemberId, shard: ShardId) -> u64 {
        let status = self.0.lock().get(&node_of(member)).and_then(|peer| peer.status.clone());
        let status = status.map(|status| status.0).filter(|status| status.member == member);
        status.and_then(|status| Some(status.groups.iter().find(|it| it.shard == Some(shard))?.applied)).unwrap_or(0)
    }
}

impl NodeState {
    pub(crate) fn status(&self, caller: MemberId) -> Status {
        let membership = self.membership();
        let identity = self.node.identity();
        let groups = self.groups().into_iter().map(|group| {
            let metrics = group.metrics();
            let raft_membership = metrics.membership_config.membership();
            GroupStatus {
                shard: group.shard,
                term: metrics.current_term,
                leader: metrics.current_leader,
                voters: raft_membership.voter_ids().collect(),
                learners: raft_membership.learner_ids().collect(),
                applied: metrics.last_applied.map_or(0, |applied| applied.index),
            }
        });
        Status {
            member: identity.member,
            has_standalone_data: identity.has_standalone_data,
            has_log: self.catalog.metrics().last_log_index.is_some(),
            is_bootstrapped: !membership.nodes.is_empty(),
            caller_is_member: membership.has(caller),
            caller_was_removed: membership.removed.contains(&caller),
            reachable_peers: self.gossip.reachable_peers(),
            disk_is_low: self.node.disk_is_low(),
            groups: groups.collect(),
        }
    }
}

pub(crate) async fn run(state: Arc<NodeState>) {
    let others = (1..=MAX_NODES).filter(|&node| node != state.settings.node);
    let report = async {
        loop {
            state.publish_report();
            sleep(poll_interval(&state) / 2).await;
        }
    };
    tokio::join!(join_all(others.map(|node| poll_peer(&state, node))), report);
}

fn poll_interval(state: &NodeState) -> Duration {
    let nodes = state.gossip.0.lock().len() as u32 + 1;
    (POLL_INTERVAL * (nodes / 3).max(1)).min(LONGEST_POLL_INTERVAL)
}

async fn poll_peer(state: &NodeState, node: NodeId) {
    let mut last_error_kind = None;
    loop {
        let sent_at = Instant::now();
        match timeout(STATUS_TIMEOUT, state.peers.call::<Status>(node, &Request::Status)).await {
            Ok(Ok(status)) => {
                last_error_kind = None;
                let status = Some((Arc::new(status), Instant::now()));
                state.gossip.0.lock().insert(node, PeerStatus { status, refused_at: None });
            }
            Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
                state.gossip.0.lock().entry(node).or_default().refused_at = Some(sent_at);
            }
            Ok(Err(error)) if error.kind() == io::ErrorKind::AddrNotAvailable => {
                // The cluster has no node with this id, as is so for most ids.
                sleep(LONGEST_POLL_INTERVAL).await;
                continue;
            }
            Ok(Err(error)) if last_error_kind.replace(error.kind()) != Some(error.kind()) => {
                tracing::warn!(node, %error, "cannot talk to another node");
            }
            _ => {}
        }
        sleep(poll_interval(state)).await;
    }
}
