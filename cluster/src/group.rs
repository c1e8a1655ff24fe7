//! This node's member of one Raft group: openraft's instance, with its log and its state machine.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use crossdock_core::cluster::{MemberId, Node, ShardId};
use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, Config, EmptyNode, RaftMetrics, SnapshotPolicy};
use parking_lot::Mutex;

use crate::Settings;
use crate::peers::{Peers, RaftPeers};
use crate::state_machine::{Catalog, Shard, StateMachine};
use crate::types::{Raft, Types, blocking};
use crate::wal::Wal;

const HEARTBEAT_MS: u64 = 60;
/// The minimum and maximum. A follower starts an election after the maximum plus a random time between the two.
const ELECTION_TIMEOUT_MS: (u64, u64) = (200, 350);

/// The number of catalog entries between two snapshots, and the number that is kept from before the last one.
const CATALOG_SNAPSHOT_ENTRIES: u64 = 5000;

/// A member that lacks at most this many entries counts as up to date.
const MAX_UP_TO_DATE_LAG: u64 = 64;

pub(crate) struct Group {
    /// `None` for the catalog.
    pub shard: Option<ShardId>,
    pub raft: Raft,
    pub machine: StateMachine,
    pub wal: Wal,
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
            let wal = Wal::open(&own_node.log_directory(shard)?, file_bytes)?;
            let machine = match shard {
                None => StateMachine::Catalog(Arc::new(Catalog::open(own_node)?)),
                Some(shard) => {
                    StateMachine::Shard(Arc::new(Mutex::new(Shard::new(own_node.replica(shard)?, wal.clone())?)))
                }
            };
            Ok((wal, machine))
        })
        .await?;
        let config = Config {
            heartbeat_interval: HEARTBEAT_MS,
            election_timeout_min: ELECTION_TIMEOUT_MS.0,
            election_timeout_max: ELECTION_TIMEOUT_MS.1,
            enable_pre_vote: Some(true),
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
        Ok(Arc::new(Self { shard, raft: raft.map_err(io::Error::other)?, machine, wal }))
    }

    pub(crate) async fn close(&self) {
        let _ = self.raft.shutdown().await;
        let wal = self.wal.clone();
        let closing = self.machine.with(move |machine| {
            if let StateMachine::Shard(shard) = machine {
                shard.lock().replica.stop();
            }
            wal.close();
            Ok(())
        });
        let _ = closing.await;
    }

    pub(crate) fn metrics(&self) -> RaftMetrics<Types> {
        self.raft.metrics().borrow_watched().clone()
    }

    pub(crate) fn leader(&self) -> Option<MemberId> {
        self.raft.server_metrics().borrow_watched().current_leader
    }

    /// Waits until this node's view of the leader differs from `known`.
    pub(crate) async fn wait_for_leader_change(&self, known: Option<MemberId>) {
        let mut metrics = self.raft.server_metrics();
        while metrics.borrow_watched().current_leader == known {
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
        } else if !has_voters && membership.learner_ids().all(|id| !wanted.contains(&id) || is_up_to_date(&metrics, id))
        {
            ChangeMembers::ReplaceAllVoters(wanted)
        } else {
            return Ok(());
        };
        self.raft.change_membership(change, false).await.map(drop).map_err(io::Error::other)
    }
}

/// Whether a member has nearly all of the log. Always false unless `metrics` are the leader's.
pub(crate) fn is_up_to_date(metrics: &RaftMetrics<Types>, member: MemberId) -> bool {
    let matched = metrics.replication.as_ref().and_then(|matched| *matched.get(&member)?);
    matched.is_some_and(|matched| matched.index + MAX_UP_TO_DATE_LAG >= metrics.last_log_index.unwrap_or(0))
}
