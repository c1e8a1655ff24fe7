//! Polls the other nodes for their status a few times a second.
//!
//! The answers can be stale. They serve for reports, hints and the cluster's time, and never decide what is committed.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossdock_core::cluster::{ClockReading, MAX_NODES, MemberId, NodeId, ShardId, node_of};
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::NodeState;
use crate::clock::Offsets;
use crate::election::has_quorum;
use crate::group::Group;
use crate::leadership::QUORUM_TIMEOUT;
use crate::peers::Request;
use crate::types::LogId;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Every node polls every other, so a large cluster polls less often, down to this.
const LONGEST_POLL_INTERVAL: Duration = Duration::from_millis(600);

/// A node that has not answered for this long counts as unreachable.
const STATUS_TIMEOUT: Duration = Duration::from_millis(1500);

/// A reading of another node's clocks is off by at most half the poll's time, so that of a slower poll is not used.
const QUICK_POLL: Duration = Duration::from_millis(50);

/// That holds only while there is a reading that is younger than this.
const READING_LIFETIME: Duration = Duration::from_secs(10);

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
    /// The other nodes that answer it and count it as a member.
    pub reaches: Vec<NodeId>,
    /// The feature level that the cluster has reached, as far as it knows.
    pub level: u16,
    /// False while it stops, and while its clock is wrong.
    pub may_lead: bool,
    pub disk_is_low: bool,
    pub clocks: ClockReading,
    pub groups: Vec<GroupStatus>,
}

impl Status {
    pub(crate) fn reachable_peers(&self) -> usize {
        self.reaches.len()
    }

    pub(crate) fn of(&self, shard: Option<ShardId>) -> Option<&GroupStatus> {
        self.groups.iter().find(|group| group.shard == shard)
    }
}

/// One node's view of one Raft group.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GroupStatus {
    pub shard: Option<ShardId>,
    pub term: u64,
    /// Whether it leads, and a majority answers it.
    pub is_leader: bool,
    /// The voters. There are two sets of them while they change.
    pub configs: Vec<BTreeSet<MemberId>>,
    pub learners: Vec<MemberId>,
    /// On the leader, the members that lack what was committed a moment ago.
    pub behind: Vec<MemberId>,
    pub last_log_id: Option<LogId>,
    pub applied: u64,
}

impl Group {
    pub(crate) fn status(&self) -> GroupStatus {
        let metrics = self.metrics();
        let membership = metrics.membership_config.membership();
        let is_leader = has_quorum(&metrics, QUORUM_TIMEOUT);
        let is_behind = |&id: &MemberId| is_leader && id != metrics.id && !self.is_up_to_date(&metrics, id);
        GroupStatus {
            shard: self.shard,
            term: metrics.current_term,
            is_leader,
            configs: membership.get_joint_config().clone(),
            learners: membership.learner_ids().collect(),
            behind: membership.voter_ids().filter(is_behind).collect(),
            last_log_id: self.wal.last_log_id(),
            applied: metrics.last_applied.map_or(0, |applied| applied.index),
        }
    }
}

/// The latest status of each other node.
pub(crate) struct Gossip(Mutex<BTreeMap<NodeId, PeerStatus>>, [Notify; MAX_NODES as usize + 1]);

impl Default for Gossip {
    fn default() -> Self {
        Self(Mutex::default(), std::array::from_fn(|_| Notify::new()))
    }
}

#[derive(Default)]
struct PeerStatus {
    /// The last answer, and when it arrived.
    status: Option<(Arc<Status>, Instant)>,
    /// When the last poll began, if its connection was refused.
    refused_at: Option<Instant>,
    /// Its clocks, and when they were read.
    clocks: Option<(Offsets, Instant)>,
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

    pub(crate) fn clocks(&self) -> Vec<(NodeId, Offsets)> {
        let all = self.0.lock();
        all.iter()
            .filter(|(_, peer)| peer.recent().is_some())
            .filter_map(|(&node, peer)| Some((node, peer.clocks?.0)))
            .collect()
    }

    /// A node through which to reach one that does not answer this one.
    pub(crate) fn detour_to(&self, node: NodeId) -> Option<NodeId> {
        let all = self.0.lock();
        if all.get(&node).is_some_and(|peer| peer.recent().is_some() || peer.refused_at.is_some()) {
            return None;
        }
        all.iter()
            .find(|(_, peer)| peer.recent().is_some_and(|status| status.reaches.contains(&node)))
            .map(|(&via, _)| via)
    }

    /// Polls a node at once, because it may have just started or stopped.
    pub(crate) fn poll_now(&self, node: NodeId) {
        self.1.get(usize::from(node)).inspect(|poll| poll.notify_one());
    }

    /// Whether a poll that began after `since` found nothing listening, which suggests that the process has died.
    pub(crate) fn refused_since(&self, node: NodeId, since: Instant) -> bool {
        self.0.lock().get(&node).and_then(|peer| peer.refused_at).is_some_and(|at| at > since)
    }

    /// The last index that a member reported as applied in a shard's group, however old the report is. Zero if unknown.
    pub(crate) fn applied_by(&self, member: MemberId, shard: ShardId) -> u64 {
        let status = self.0.lock().get(&node_of(member)).and_then(|peer| peer.status.clone());
        let status = status.map(|status| status.0).filter(|status| status.member == member);
        status.and_then(|status| Some(status.of(Some(shard))?.applied)).unwrap_or(0)
    }
}

impl NodeState {
    pub(crate) fn status(&self, caller: MemberId) -> Status {
        let membership = self.membership();
        let identity = self.node.identity();
        let reached = self.gossip.all_recent().into_iter().filter(|status| status.caller_is_member);
        Status {
            member: identity.member,
            has_standalone_data: identity.has_standalone_data,
            has_log: self.catalog.metrics().last_log_index.is_some(),
            is_bootstrapped: !membership.nodes.is_empty(),
            caller_is_member: membership.has(caller),
            caller_was_removed: membership.removed.contains(&caller),
            reaches: reached.map(|status| node_of(status.member)).collect(),
            level: membership.level,
            may_lead: self.may_lead(),
            clocks: self.node.read_clocks(),
            disk_is_low: self.node.disk_is_low(),
            groups: self.groups().iter().map(|group| group.status()).collect(),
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
        let request = Request::Status { address: state.settings.peers[&state.settings.node].clone() };
        match timeout(STATUS_TIMEOUT, state.peers.call::<Status>(node, &request)).await {
            Ok(Ok(status)) => {
                last_error_kind = None;
                let (now, took) = (Instant::now(), sent_at.elapsed());
                let offsets =
                    Offsets::new(status.clocks, state.node.read_clocks().monotonic - took.as_millis() as u64 / 2);
                let mut all = state.gossip.0.lock();
                let peer = all.entry(node).or_default();
                let is_fresh = |(known, at): &(Offsets, Instant)| {
                    at.elapsed() < READING_LIFETIME && known.agreed.is_some() == offsets.agreed.is_some()
                };
                let clocks = peer.clocks.filter(|known| took > QUICK_POLL && is_fresh(known)).or(Some((offsets, now)));
                *peer = PeerStatus { status: Some((Arc::new(status), now)), refused_at: None, clocks };
            }
            Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
                state.gossip.0.lock().entry(node).or_default().refused_at = Some(sent_at);
            }
            Ok(Err(error)) if error.kind() == io::ErrorKind::AddrNotAvailable => {
                // The cluster has no node with this id, as is so for most ids.
                let _ = timeout(LONGEST_POLL_INTERVAL, state.gossip.1[usize::from(node)].notified()).await;
                continue;
            }
            // The connection may only have been stale, or the node is stopping just now.
            Ok(Err(error)) if is_disconnection(&error) && last_error_kind.replace(error.kind()).is_none() => continue,
            Ok(Err(error)) if is_disconnection(&error) => {}
            Ok(Err(error)) if last_error_kind.replace(error.kind()) != Some(error.kind()) => {
                tracing::warn!(node, %error, "cannot talk to another node");
            }
            _ => {}
        }
        sleep(POLL_INTERVAL / 20).await;
        let _ = timeout(poll_interval(state), state.gossip.1[usize::from(node)].notified()).await;
    }
}

fn is_disconnection(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe)
}
