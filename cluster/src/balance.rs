//! Moving the lead of a group: to a node that more others can reach, to spread the work, or before a stop.

use std::collections::BTreeSet;
use std::time::Duration;

use crossdock_core::cluster::{MemberId, ShardId, node_of};
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::Site;
use crate::group::{Group, is_up_to_date};

/// How long another node must be better connected. While a partition heals, each is for a moment.
const BETTER_FOR: Duration = Duration::from_secs(1);

/// A move redelivers what consumers hold, so one that only spreads the work waits for a pause, but not for ever.
const IDLE_FOR: Duration = Duration::from_secs(10);
const MISPLACED_FOR: Duration = Duration::from_secs(120);

pub(crate) fn preferred(voters: &BTreeSet<MemberId>, shard: ShardId) -> Option<MemberId> {
    let mut voters = Vec::from_iter(voters.iter().copied());
    voters.sort_unstable_by_key(|&member| node_of(member));
    voters.get(shard.index() % voters.len().max(1)).copied()
}

#[derive(Default)]
pub(crate) struct Balancer {
    /// The term, the member that should lead, and since when.
    heir: Option<(u64, MemberId, Instant)>,
    /// The end of the log, and since when.
    log: Option<(Option<u64>, Instant)>,
}

impl Balancer {
    /// Called now and then on the leader.
    pub(crate) async fn consider(&mut self, site: &Site, group: &Group) {
        let (metrics, own_reach) = (group.metrics(), site.gossip.reach());
        let heirs = site.heirs(group);
        let better = heirs.iter().max_by_key(|heir| heir.1).filter(|heir| heir.1 > own_reach);
        let preferred =
            group.shard.and_then(|shard| preferred(&metrics.membership_config.voter_ids().collect(), shard));
        let heir = better.or_else(|| heirs.iter().find(|heir| Some(heir.0) == preferred && heir.1 == own_reach));

        self.log.take_if(|log| log.0 != metrics.last_log_index);
        let idle_for = self.log.get_or_insert((metrics.last_log_index, Instant::now())).1.elapsed();
        self.heir.take_if(|known| Some((known.0, known.1)) != heir.map(|heir| (metrics.current_term, heir.0)));
        let Some(&(heir, _)) = heir else { return };
        let waited = self.heir.get_or_insert((metrics.current_term, heir, Instant::now())).2.elapsed();
        if waited >= BETTER_FOR && (better.is_some() || idle_for >= IDLE_FOR || waited >= MISPLACED_FOR) {
            self.heir = None;
            let _ = group.raft.trigger().transfer_leader(heir).await;
        }
    }
}

impl Site {
    /// The voters that could lead at once, each with how many nodes it reaches.
    fn heirs(&self, group: &Group) -> Vec<(MemberId, usize)> {
        let (metrics, membership) = (group.metrics(), self.membership());
        let is_serving =
            |member| membership.nodes.get(&node_of(member)).is_some_and(|known| known.session_epoch.is_some());
        let voters = metrics.membership_config.voter_ids();
        let able = voters.filter(|&id| id != metrics.id && is_serving(id) && is_up_to_date(&metrics, id));
        able.filter_map(|member| Some((member, self.gossip.recent(member)?.reach))).collect()
    }

    pub(crate) async fn hand_over_all(&self) {
        let own = Some(self.peers.member);
        join_all(self.groups().iter().filter(|group| group.leader() == own).map(|group| async move {
            let heirs = self.heirs(group).into_iter().map(|heir| heir.0).collect();
            if let Some(heir) = preferred(&heirs, group.shard.unwrap_or(ShardId(0)))
                && group.raft.trigger().transfer_leader(heir).await.is_ok()
            {
                group.leader_changes_from(own).await;
                group.leader_changes_from(None).await;
            }
        }))
        .await;
    }
}
