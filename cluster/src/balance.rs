//! Transfers the leadership of a Raft group: to a better-connected node, to spread the load, or before this node stops.

use std::collections::BTreeSet;
use std::time::Duration;

use crossdock_core::cluster::{MemberId, ShardId, node_of};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use crate::NodeState;
use crate::group::{Group, matched_by};
use crate::peers::{RaftRequest, Request};

/// How long a candidate must remain the best before it gets the leadership. While a partition heals, any node can look
/// best for a moment.
const MIN_CANDIDATE_AGE: Duration = Duration::from_secs(1);

/// A handover that takes longer than this is given up, and the shard is served again.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(10);

/// A handover pauses a shard for a few commits. One that only spreads the load therefore waits until the group has been
/// idle this long, or until [`MAX_TRANSFER_DELAY`] has passed.
const IDLE_BEFORE_TRANSFER: Duration = Duration::from_secs(10);
const MAX_TRANSFER_DELAY: Duration = Duration::from_secs(60);

/// The voter that should lead a shard, chosen so that consecutive shards get different leaders.
pub(crate) fn preferred_leader(voters: &BTreeSet<MemberId>, shard: ShardId) -> Option<MemberId> {
    let mut voters = Vec::from_iter(voters.iter().copied());
    voters.sort_unstable_by_key(|&member| node_of(member));
    voters.get(shard.index() % voters.len().max(1)).copied()
}

/// Decides when the leader of one group should transfer its leadership.
#[derive(Default)]
pub(crate) struct Balancer {
    /// The term, the member that should lead, and since when that has been so.
    candidate: Option<(u64, MemberId, Instant)>,
    /// The last log index, and since when it has not changed.
    log: Option<(Option<u64>, Instant)>,
}

impl Balancer {
    /// Called periodically on the group's leader.
    pub(crate) async fn transfer_if_due(&mut self, state: &NodeState, group: &Group) {
        let metrics = group.metrics();
        let own_reachable = state.gossip.reachable_peers();
        let candidates = state.candidates(group);
        let better = candidates
            .iter()
            .max_by_key(|(_, reachable)| *reachable)
            .filter(|(_, reachable)| *reachable > own_reachable || !state.may_lead());
        let preferred =
            group.shard.and_then(|shard| preferred_leader(&metrics.membership_config.voter_ids().collect(), shard));
        let candidate = better.or_else(|| {
            candidates.iter().find(|(id, reachable)| Some(*id) == preferred && *reachable == own_reachable)
        });

        self.log.take_if(|log| log.0 != metrics.last_log_index);
        let idle_for = self.log.get_or_insert((metrics.last_log_index, Instant::now())).1.elapsed();
        self.candidate.take_if(|known| {
            Some((known.0, known.1)) != candidate.map(|candidate| (metrics.current_term, candidate.0))
        });
        let Some(&(candidate, _)) = candidate else { return };
        let waited = self.candidate.get_or_insert((metrics.current_term, candidate, Instant::now())).2.elapsed();
        if waited >= MIN_CANDIDATE_AGE
            && (better.is_some() || idle_for >= IDLE_BEFORE_TRANSFER || waited >= MAX_TRANSFER_DELAY)
        {
            self.candidate = None;
            state.hand_over(group, candidate).await;
        }
    }
}

impl NodeState {
    /// The other voters that could lead at once, each with the number of peers that it reaches.
    fn candidates(&self, group: &Group) -> Vec<(MemberId, usize)> {
        let metrics = group.metrics();
        let membership = self.membership();
        let is_serving =
            |member| membership.nodes.get(&node_of(member)).is_some_and(|known| known.session_epoch.is_some());
        let voters = metrics.membership_config.voter_ids();
        let eligible = voters.filter(|&id| id != metrics.id && is_serving(id) && group.is_up_to_date(&metrics, id));
        let willing = eligible.filter_map(|member| self.gossip.recent(member)).filter(|status| status.may_lead);
        willing.map(|status| (status.member, status.reachable_peers())).collect()
    }

    /// Finishes all that the shard has begun, and has `successor` stand for election once it has the whole log.
    async fn hand_over(&self, group: &Group, successor: MemberId) {
        let own = Some(self.peers.member);
        let _handing_over = HandingOver::begin(group);
        let steps = async {
            let _ = group.is_serving.subscribe().wait_for(|&is_serving| !is_serving).await;
            while group.leader() == own
                && matched_by(&group.metrics(), successor) < group.wal.last_log_id().map(|id| id.index)
            {
                sleep(Duration::from_millis(2)).await;
            }
            let request = Request::Raft { to: successor, shard: group.shard, request: RaftRequest::Stand };
            if group.leader() == own && self.peers.call::<()>(node_of(successor), &request).await.is_ok() {
                group.wait_for_leader_change(own).await;
                group.wait_for_leader_change(None).await;
            }
        };
        let successor_is_gone = async {
            while self.gossip.recent(successor).is_some() {
                sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::select! {
            _ = timeout(HANDOVER_TIMEOUT, steps) => {}
            () = successor_is_gone => {}
        }
    }

    /// Gives away every group that this node leads, and waits until each has a new leader.
    pub(crate) async fn transfer_all_leaderships(&self) {
        let own = Some(self.peers.member);
        join_all(self.groups().iter().filter(|group| group.leader() == own).map(|group| async move {
            let candidates = self.candidates(group).into_iter().map(|(id, _)| id).collect();
            if let Some(candidate) = preferred_leader(&candidates, group.shard.unwrap_or(ShardId(0))) {
                self.hand_over(group, candidate).await;
            }
        }))
        .await;
    }
}

/// While this exists, a group's leader proposes nothing new.
struct HandingOver<'a>(&'a Group);

impl<'a> HandingOver<'a> {
    fn begin(group: &'a Group) -> Self {
        group.is_handing_over.send_replace(true);
        Self(group)
    }
}

impl Drop for HandingOver<'_> {
    fn drop(&mut self) {
        self.0.is_handing_over.send_replace(false);
    }
}
