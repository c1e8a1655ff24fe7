//! This node's member of one Raft group: openraft's instance, with its log and its state machine.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossdock_core::cluster::{MemberId, Node, ShardId};
use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, Config, EmptyNode, EntryPayload, Membership, RaftMetrics, ServerState, SnapshotPolicy};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::Settings;
use crate::election::HEARTBEAT_INTERVAL;
use crate::peers::{Peers, RaftPeers};
use crate::state_machine::{Catalog, Shard, StateMachine};
use crate::types::{Entry, LogId, Raft, Types, Vote, blocking};
use crate::wal::Wal;

/// `election.rs` starts the elections. To openraft, this is only how long it waits for a vote.
const VOTE_TIMEOUT_MS: u64 = 20_000;

/// A member is up to date if it has all that was committed this long ago.
const MAX_LAG: Duration = Duration::from_secs(1);

/// The number of catalog entries between two snapshots, and the number that is kept from before the last one.
const CATALOG_SNAPSHOT_ENTRIES: u64 = 5000;

pub(crate) struct Group {
    /// `None` for the catalog.
    pub shard: Option<ShardId>,
    pub raft: Raft,
    pub machine: StateMachine,
    pub wal: Wal,
    /// Set while this node hands the group over, and proposes nothing new.
    pub is_handing_over: watch::Sender<bool>,
    /// Whether this node serves the group's shard.
    pub is_serving: watch::Sender<bool>,
    opened_at: Instant,
    /// When the last message from a leader came.
    heard_at: Mutex<Option<Instant>>,
    /// When it last turned a candidate down for lacking entries that this node has.
    pub outranked_candidate_at: Mutex<Option<Instant>>,
    /// The commit index at recent times, the oldest first.
    commits: Mutex<VecDeque<(Instant, u64)>>,
}

impl Group {
    pub(crate) async fn open(
        node: &Node,
        peers: &Arc<Peers>,
        shard: Option<ShardId>,
        settings: &Settings,
    ) -> io::Result<Arc<Self>> {
        let own_node = node.clone();
        let file_bytes = settings.catch_up_bytes / 4;
        let (wal, machine) = blocking(move || {
            let wal = Wal::open(own_node.log_directory(shard)?, file_bytes)?;
            let machine = match shard {
                None => StateMachine::Catalog(Arc::new(Catalog::open(own_node)?)),
                Some(shard) => {
                    StateMachine::Shard(Arc::new(Mutex::new(Shard::new(own_node.replica(shard)?, wal.clone())?)))
                }
            };
            Ok((wal, machine))
        })
        .await?;
        // Each first voter has the first entry before it can vote, so the group does not depend on the first candidate.
        let first_voters =
            shard.and_then(|shard| Some(node.membership().borrow().groups.get(shard.index())?.first_voters.clone()));
        if let Some(voters) = first_voters.filter(|voters| voters.contains(&peers.member)) {
            wal.begin_with(membership_entry(LogId::new(Vote::new(0, NOBODY).leader_id, 0), voters)).await?;
        }
        let config = Config {
            // This is also how long a heartbeat's answer may take.
            heartbeat_interval: 2 * HEARTBEAT_INTERVAL.as_millis() as u64,
            election_timeout_min: VOTE_TIMEOUT_MS,
            election_timeout_max: VOTE_TIMEOUT_MS + 1,
            enable_tick: false,
            // A member whose folder was restored from a copy is sent what it lacks.
            allow_log_reversion: Some(true),
            enable_leader_restore: Some(false),
            backoff: "20ms 40ms ...200ms".into(),
            snapshot_policy: shard
                .map_or(SnapshotPolicy::LogsSinceLast(CATALOG_SNAPSHOT_ENTRIES), |_| SnapshotPolicy::Never),
            // The supervisor purges a shard's log, by size.
            max_in_snapshot_log_to_keep: shard.map_or(CATALOG_SNAPSHOT_ENTRIES, |_| u64::MAX / 2),
            ..Config::default()
        };
        let config = Arc::new(config.validate().map_err(io::Error::other)?);
        let network = RaftPeers { peers: peers.clone(), shard };
        let raft = Raft::new(node.identity().member, config, network, wal.clone(), machine.clone()).await;
        Ok(Arc::new(Self {
            shard,
            raft: raft.map_err(io::Error::other)?,
            machine,
            wal,
            is_handing_over: watch::Sender::new(false),
            is_serving: watch::Sender::new(false),
            opened_at: Instant::now(),
            heard_at: Mutex::default(),
            outranked_candidate_at: Mutex::default(),
            commits: Mutex::default(),
        }))
    }

    pub(crate) async fn close(&self) {
        let _ = self.raft.shutdown().await;
        self.wal.close().await;
        let closing = self.machine.with(move |machine| {
            if let StateMachine::Shard(shard) = machine {
                shard.lock().replica.stop();
            }
            Ok(())
        });
        let _ = closing.await;
    }

    pub(crate) fn metrics(&self) -> RaftMetrics<Types> {
        self.raft.metrics().borrow_watched().clone()
    }

    pub(crate) fn leader(&self) -> Option<MemberId> {
        self.raft.server_metrics().borrow_watched().current_leader.filter(|&leader| leader != NOBODY)
    }

    /// Whether this node is the leader, and whether it is a voter.
    pub(crate) fn role(&self) -> (bool, bool) {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        (metrics.state == ServerState::Leader, metrics.membership_config.voter_ids().any(|id| id == metrics.id))
    }

    pub(crate) fn heard_at(&self) -> Instant {
        self.heard_at.lock().unwrap_or(self.opened_at)
    }

    /// Whether another node has led the group while this one was running.
    pub(crate) fn has_followed(&self) -> bool {
        self.heard_at.lock().is_some()
    }

    pub(crate) fn note_heard(&self) {
        *self.heard_at.lock() = Some(Instant::now());
    }

    /// Call it a few times a second.
    pub(crate) fn note_commit(&self, metrics: &RaftMetrics<Types>) {
        let mut commits = self.commits.lock();
        commits.push_back((Instant::now(), metrics.local_committed.map_or(0, |id| id.index)));
        while commits.get(1).is_some_and(|(at, _)| at.elapsed() >= MAX_LAG) {
            commits.pop_front();
        }
    }

    /// Always false unless `metrics` are the leader's.
    pub(crate) fn is_up_to_date(&self, metrics: &RaftMetrics<Types>, member: MemberId) -> bool {
        let needed = self.commits.lock().front().map_or(u64::MAX, |&(_, index)| index);
        matched_by(metrics, member).is_some_and(|matched| matched >= needed)
    }

    /// Waits until this node's view of the leader differs from `known`.
    pub(crate) async fn wait_for_leader_change(&self, known: Option<MemberId>) {
        let mut metrics = self.raft.server_metrics();
        while metrics.borrow_watched().current_leader.filter(|&leader| leader != NOBODY) == known {
            if metrics.changed().await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// Sets the group's first voters. Does nothing if the group is already initialised.
    pub(crate) async fn initialize(&self, first_voters: BTreeSet<MemberId>) {
        let _ = self.raft.initialize(first_voters).await;
    }

    /// On the leader, takes one step towards the `wanted` voters. A new member is a learner until it has caught up.
    pub(crate) async fn change_members_towards(&self, wanted: BTreeSet<MemberId>) -> io::Result<()> {
        let metrics = self.metrics();
        let membership = metrics.membership_config.membership();
        let known: BTreeSet<_> = membership.nodes().map(|(&id, _)| id).collect();
        let has_voters = membership.get_joint_config().as_slice() == std::slice::from_ref(&wanted);
        let change = if !wanted.is_subset(&known) {
            ChangeMembers::AddNodes(wanted.difference(&known).map(|&id| (id, EmptyNode {})).collect())
        } else if has_voters && known != wanted {
            ChangeMembers::RemoveNodes(&known - &wanted)
        } else if !has_voters
            && membership.learner_ids().all(|id| !wanted.contains(&id) || self.is_up_to_date(&metrics, id))
        {
            ChangeMembers::ReplaceAllVoters(wanted)
        } else {
            return Ok(());
        };
        self.raft.change_membership(change, false).await.map(drop).map_err(io::Error::other)
    }
}

/// The id of no member. The entries that no leader has written are in its name.
pub(crate) const NOBODY: MemberId = 0;

pub(crate) fn membership_entry(log_id: LogId, voters: BTreeSet<MemberId>) -> Entry {
    Entry { log_id, payload: EntryPayload::Membership(Membership::new_with_defaults(vec![voters], [])) }
}

/// The last index that a member is known to have. Only a leader knows.
pub(crate) fn matched_by(metrics: &RaftMetrics<Types>, member: MemberId) -> Option<u64> {
    metrics.replication.as_ref().and_then(|matched| *matched.get(&member)?).map(|matched| matched.index)
}
