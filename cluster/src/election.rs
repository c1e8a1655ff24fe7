//! Heartbeats and elections. They are timed here and not by openraft, whose timeouts are fixed and include the disk.
//!
//! A follower answers a heartbeat from memory, so a slow disk never looks like a dead node. An election takes two fsyncs,
//! so its timeout follows how long this node's own vote took to store, and doubles while elections fail.

use std::io;
use std::time::Duration;

use crossdock_core::cluster::{MemberId, Planted, node_of};
use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, VoteRequest, VoteResponse};
use openraft::{RaftMetrics, ServerState};
use tokio::time::{Instant, sleep, timeout};

use crate::NodeState;
use crate::group::Group;
use crate::peers::{RaftRequest, Request};
use crate::types::{LogId, Types};
use crate::wal::Voting;

pub(crate) const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);

/// A leader that has been silent for this long may be replaced.
const LEADER_TIMEOUT: Duration = Duration::from_millis(450);

/// A follower waits a random time up to this on top, so that few elections collide.
const MAX_JITTER_MS: u64 = 150;

const CHECK_INTERVAL: Duration = Duration::from_millis(30);
const PRE_VOTE_TIMEOUT: Duration = Duration::from_millis(300);

/// The timeout after a failed election doubles at most this often.
const MAX_DOUBLINGS: u32 = 4;

/// A node that should not lead stands at once if a candidate lacks some of its log, and otherwise after this long.
const LAST_RESORT_DELAY: Duration = Duration::from_secs(5);

/// It returns only with a fatal error.
pub(crate) async fn run(state: &NodeState, group: &Group) -> io::Result<()> {
    let mut failures = 0;
    let mut stood_at = Instant::now();
    let mut jitter = Duration::ZERO;
    loop {
        let (is_leader, is_voter) = group.role();
        if is_leader {
            failures = 0;
            group.raft.trigger().heartbeat().await.map_err(io::Error::other)?;
            sleep(HEARTBEAT_INTERVAL * 3 / 4).await;
            continue;
        }
        sleep(CHECK_INTERVAL).await;
        if group.heard_at() > stood_at {
            failures = 0;
        }
        let Some(mut due) = group.quiet_until(state).filter(|_| is_voter) else { continue };
        if failures > 0 && !Planted::ShortTimers.is_on() {
            due = due.max(stood_at + LEADER_TIMEOUT * (1 << failures.min(MAX_DOUBLINGS)));
        }
        let is_needed = *group.outranked_candidate_at.lock() > Some(group.heard_at());
        due += if state.may_lead() || is_needed { jitter } else { LAST_RESORT_DELAY };
        if Instant::now() < due || group.role().0 {
            continue;
        }
        jitter = Duration::from_millis(fastrand::u64(..MAX_JITTER_MS));
        if would_win(state, group).await && group.quiet_until(state).is_some_and(|until| until <= Instant::now()) {
            group.raft.trigger().elect(false).await.map_err(io::Error::other)?;
            (failures, stood_at) = (failures + 1, Instant::now());
        }
        sleep(jitter / 2).await;
    }
}

/// Asks the voters first, so that a node that cannot win does not depose a leader by raising the term.
async fn would_win(state: &NodeState, group: &Group) -> bool {
    let metrics = group.metrics();
    let membership = metrics.membership_config.membership();
    let ask = |to: MemberId| async move {
        let request = Request::Raft { to, shard: group.shard, request: RaftRequest::PreVote(group.wal.last_log_id()) };
        matches!(timeout(PRE_VOTE_TIMEOUT, state.peers.call(node_of(to), &request)).await, Ok(Ok(true))).then_some(to)
    };
    let mut answers: FuturesUnordered<_> = membership.voter_ids().filter(|&id| id != metrics.id).map(ask).collect();
    let mut supporters = vec![metrics.id];
    let has_majority = |voters: &std::collections::BTreeSet<MemberId>, supporters: &[MemberId]| {
        2 * supporters.iter().filter(|id| voters.contains(id)).count() > voters.len()
    };
    while !membership.get_joint_config().iter().all(|voters| has_majority(voters, &supporters)) {
        let Some(answer) = answers.next().await else { return false };
        supporters.extend(answer);
    }
    true
}

/// Whether a majority has answered this leader within `time`.
pub(crate) fn has_quorum(metrics: &RaftMetrics<Types>, time: Duration) -> bool {
    use openraft::Instant as _;
    let is_alone = metrics.membership_config.voter_ids().all(|id| id == metrics.id);
    metrics.state == ServerState::Leader
        && (is_alone || metrics.last_quorum_acked.is_some_and(|acked| acked.into_inner().elapsed() < time))
}

impl Group {
    /// Until when this node leaves the leader, or the election that is under way, alone. `None` while it stores a vote.
    fn quiet_until(&self, state: &NodeState) -> Option<Instant> {
        let heard_at = self.heard_at();
        let vote = self.wal.vote();
        // A port that refuses connections has no process behind it, so there is nothing to wait for.
        let is_dead =
            vote.is_some_and(|it| it.committed && state.gossip.refused_since(node_of(it.leader_id.node_id), heard_at));
        let after_leader = if is_dead { heard_at } else { heard_at + LEADER_TIMEOUT };
        match self.wal.voting() {
            Voting::Storing => None,
            Voting::Stored { at, .. } if Planted::ShortTimers.is_on() => Some(after_leader.max(at)),
            Voting::Stored { at, took } if at > heard_at => Some(after_leader.max(at + LEADER_TIMEOUT + 3 * took)),
            Voting::Stored { .. } | Voting::NotYet => Some(after_leader),
        }
    }

    pub(crate) fn answer_pre_vote(&self, state: &NodeState, last_log_id: Option<LogId>) -> bool {
        let has_whole_log = last_log_id >= self.wal.last_log_id();
        if !has_whole_log {
            *self.outranked_candidate_at.lock() = Some(Instant::now());
        }
        has_whole_log
            && !has_quorum(&self.metrics(), LEADER_TIMEOUT)
            && self.quiet_until(state).is_some_and(|until| until <= Instant::now())
    }

    pub(crate) async fn answer_vote(&self, request: VoteRequest<Types>) -> io::Result<VoteResponse<Types>> {
        // The candidate has had a pre-vote or its leader's consent, so openraft's own lease must not refuse it.
        self.raft.vote(VoteRequest { leadership_transfer: true, ..request }).await.map_err(io::Error::other)
    }

    pub(crate) async fn answer_append(
        &self,
        request: AppendEntriesRequest<Types>,
    ) -> io::Result<AppendEntriesResponse<Types>> {
        let vote = self.wal.vote();
        if vote.is_none_or(|vote| request.vote >= vote) {
            self.note_heard();
        }
        let is_heartbeat = request.entries.is_empty() && vote == Some(request.vote) && !Planted::ShortTimers.is_on();
        if is_heartbeat && request.prev_log_id.is_none_or(|previous| self.wal.has_durably(previous)) {
            // Raft needs the commit index in it, but would answer only after the fsync of unrelated entries.
            tokio::task::unconstrained(self.raft.append_entries(request)).now_or_never();
            return Ok(AppendEntriesResponse::Success);
        }
        self.raft.append_entries(request).await.map_err(io::Error::other)
    }
}
