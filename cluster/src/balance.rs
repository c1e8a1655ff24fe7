//! Transfers the leadership of a Raft group: to a better-connected node, to spread the load, or before this node stops.

use std::collections::BTreeSet;
use std::time::Duration;

use crossdock_core::cluster::{MemberId, ShardId, node_of};
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::NodeState;
use crate::group::{Group, is_up_to_date};

/// How long a candidate must remain the best before it gets the leadership. While a partition heals, any node can look
/// best for a moment.
const MIN_CANDIDATE_AGE: Duration = Duration::from_secs(1);

/// A transfer redelivers all unacknowledged messages. One that only spreads the load therefore waits until the group
/// has been idle this long, or until [`MAX_TRANSFER_DELAY`] has passed.
const IDLE_BEFORE_TRANSFER: Duration = Duration::from_secs(10);
const MAX_TRANSFER_DELAY: Duration = Duration::from_secs(120);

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
            .filter(|(_, reachable)| *reachable > own_reachable);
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
            let _ = group.raft.trigger().transfer_leader(candidate).await;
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
        let eligible = voters.filter(|&id| id != metrics.id && is_serving(id) && is_up_to_date(&metrics, id));
        eligible.filter_map(|member| Some((member, self.gossip.recent(member)?.reachable_peers))).collect()
    }

    /// Gives away every group that this node leads, and waits until each has a new leader.
    pub(crate) async fn transfer_all_leaderships(&self) {
        let own = Some(self.peers.member);
        join_all(self.groups().iter().filter(|group| group.leader() == own).map(|group| async move {
            let candidates = self.candidates(group).into_iter().map(|(id, _)| id).collect();
            if let Some(candidate) = preferred_leader(&candidates, group.shard.unwrap_or(ShardId(0)))
                && group.raft.trigger().transfer_leader(candidate).await.is_ok()
            {
                group.wait_for_leader_change(own).await;
                group.wait_for_leader_change(None).await;
            }
        }))
        .await;
    }
}
