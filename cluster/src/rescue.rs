//! Revives a Raft group whose majority has been removed from the cluster, and so could never have a leader again.
//!
//! The member with the longest log makes itself the only voter, and the usual changes of membership then add the others.
//! What only the removed members had is lost with them.

use std::collections::BTreeSet;
use std::io;

use crossdock_core::cluster::{MemberId, ShardId};
use openraft::LogIdOptionExt;
use openraft::raft::AppendEntriesRequest;

use crate::NodeState;
use crate::group::{Group, NOBODY, membership_entry};
use crate::types::{LogId, Vote};

/// The highest term in the group, if this node is the one to revive it. All remaining members must answer.
pub(crate) fn is_due(state: &NodeState, group: &Group, shard: ShardId) -> Option<u64> {
    let membership = state.membership();
    let own = state.peers.member;
    if membership.removed.is_empty() {
        return None;
    }
    let view_of = |member: MemberId| {
        let view =
            if member == own { Some(group.status()) } else { state.gossip.recent(member)?.of(Some(shard)).cloned() };
        view.map(|view| (member, view))
    };
    let views = membership.members_of(Some(shard)).into_iter().map(view_of).collect::<Option<Vec<_>>>()?;
    let (best, view) = views.iter().max_by_key(|(member, view)| (view.last_log_id, *member))?;
    let is_lost = |voters: &BTreeSet<MemberId>| 2 * voters.difference(&membership.removed).count() <= voters.len();
    let has_lost_majority = match view.configs.as_slice() {
        [] => is_lost(&membership.groups.get(shard.index())?.first_voters),
        configs => configs.iter().any(is_lost),
    };
    views.iter().map(|(_, view)| view.term).max().filter(|_| has_lost_majority && *best == own)
}

/// Appends the new membership as if a leader of the next term had sent it.
pub(crate) async fn revive(state: &NodeState, group: &Group, term: u64) -> io::Result<()> {
    tracing::error!(
        shard = group.shard.map(|shard| shard.0),
        "most replicas of a shard have been removed: it goes on from this node's, which may lack the last messages"
    );
    let vote = Vote::new_committed(term + 1, NOBODY);
    let prev_log_id = group.wal.last_log_id();
    let entry = membership_entry(LogId::new(vote.leader_id, prev_log_id.next_index()), [state.peers.member].into());
    let request = AppendEntriesRequest { vote, prev_log_id, entries: vec![entry], leader_commit: None };
    group.raft.append_entries(request).await.map(drop).map_err(io::Error::other)
}
