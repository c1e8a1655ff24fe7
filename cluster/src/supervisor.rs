//! Keeps this node's Raft groups in line with the membership: opens them, changes their voters, and purges their logs.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossdock_core::cluster::{ShardId, node_of};
use openraft::ServerState;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::balance::Balancer;
use crate::group::Group;
use crate::state_machine::StateMachine;
use crate::types::blocking;
use crate::{NodeState, election, leadership, rescue};

const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(250);

/// How long a group must have lost its majority for good before it is revived. Gossip is stale for less than that.
const RESCUE_DELAY: Duration = Duration::from_secs(2);

pub(crate) async fn run(state: Arc<NodeState>) {
    if let Err(error) = supervise(&state).await {
        state.node.fail(error.to_string());
    }
}

async fn supervise(state: &Arc<NodeState>) -> io::Result<()> {
    let mut memberships = state.node.membership();
    let mut tasks = JoinSet::new();
    tasks.spawn(run_group(state.clone(), state.catalog.clone()));
    loop {
        let membership = memberships.borrow_and_update().clone();
        for shard in membership.replicated_shards() {
            if state.group(Some(shard)).is_none() && membership.members_of(Some(shard)).contains(&state.peers.member) {
                let group = Group::open(&state.node, &state.peers, Some(shard), &state.settings).await?;
                state.shards.write().insert(shard, group.clone());
                tasks.spawn(run_group(state.clone(), group));
            }
        }
        tokio::select! {
            _ = memberships.changed() => {}
            Some(ended) = tasks.join_next() => ended??,
        }
    }
}

/// Runs the tasks of one group. It returns only with a fatal error.
async fn run_group(state: Arc<NodeState>, group: Arc<Group>) -> io::Result<()> {
    let serve = async {
        let (Some(shard_id), StateMachine::Shard(shard)) = (group.shard, &group.machine) else { return Ok(()) };
        tokio::try_join!(
            stand_first(&state, &group, shard_id),
            track_leader(&state, &group, shard_id),
            watch_majority(&state, &group, shard_id),
            leadership::run(&state, &group, shard)
        )
        .map(drop)
    };
    tokio::try_join!(serve, election::run(&state, &group), maintain(&state, &group), keep_purging(&state, &group))
        .map(drop)
}

/// In a new group the preferred leader stands at once, and the others only after the usual timeout.
async fn stand_first(state: &NodeState, group: &Group, shard: ShardId) -> io::Result<()> {
    let first_voters = state.membership().groups.get(shard.index()).map(|group| group.first_voters.clone());
    let preferred = crate::balance::preferred_leader(&first_voters.unwrap_or_default(), shard);
    if preferred == Some(state.peers.member) && group.wal.vote().is_none_or(|vote| vote.leader_id.term == 0) {
        group.raft.trigger().elect(false).await.map_err(io::Error::other)?;
    }
    Ok(())
}

/// Points the shard's relay at each new leader.
async fn track_leader(state: &NodeState, group: &Group, shard: ShardId) -> io::Result<()> {
    loop {
        let leader = group.leader();
        if let Some(leader) = leader {
            state.node.set_leader(shard, node_of(leader));
        }
        group.wait_for_leader_change(leader).await;
    }
}

async fn watch_majority(state: &NodeState, group: &Group, shard: ShardId) -> io::Result<()> {
    let mut due_since = None;
    loop {
        sleep(MAINTENANCE_INTERVAL).await;
        match rescue::is_due(state, group, shard) {
            Some(term) if due_since.get_or_insert_with(Instant::now).elapsed() >= RESCUE_DELAY => {
                rescue::revive(state, group, term).await?;
                due_since = None;
            }
            Some(_) => {}
            None => due_since = None,
        }
    }
}

/// On the leader, changes the members and hands the group over when that is due.
async fn maintain(state: &NodeState, group: &Group) -> io::Result<()> {
    let mut balancer = Balancer::default();
    loop {
        sleep(MAINTENANCE_INTERVAL).await;
        let metrics = group.metrics();
        let wanted = state.membership().members_of(group.shard);
        // The sole member of a shard must purge first, so that a new one is sent a snapshot: a shard that was imported
        // from a single node has messages that are not in the Raft log.
        let may_add_members =
            group.shard.is_none() || metrics.purged.is_some() || metrics.membership_config.nodes().count() > 1;
        if metrics.state == ServerState::Leader && !wanted.is_empty() {
            if may_add_members
                && let Ok(Err(error)) = timeout(20 * MAINTENANCE_INTERVAL, group.change_members_towards(wanted)).await
            {
                tracing::debug!(shard = group.shard.map(|shard| shard.0), %error, "a group's members cannot change yet");
            }
            balancer.transfer_if_due(state, group).await;
        }
    }
}

async fn keep_purging(state: &NodeState, group: &Group) -> io::Result<()> {
    loop {
        let metrics = group.metrics();
        metrics.running_state.clone().map_err(io::Error::other)?;
        group.note_commit(&metrics);
        purge_log(state, group).await?;
        sleep(MAINTENANCE_INTERVAL).await;
    }
}

/// Purges the entries that a checkpoint covers and that no member still needs.
async fn purge_log(state: &NodeState, group: &Group) -> io::Result<()> {
    let (Some(shard_id), StateMachine::Shard(shard)) = (group.shard, group.machine.clone()) else { return Ok(()) };
    let metrics = group.metrics();
    let is_alone = metrics.membership_config.nodes().count() == 1;
    let is_past_first = metrics.last_applied.is_some_and(|id| id.index > 0);
    let read_saved = move || {
        let shard = shard.lock();
        let saved = shard.saved()?.last_log_id;
        // A sole member must purge before others join. A checkpoint of entry 0 alone lets it purge nothing, and
        // an imported shard takes no other by itself, since it is not served until they have joined.
        if is_alone && is_past_first && saved.is_some_and(|id| id.index == 0) {
            shard.replica.request_checkpoint()?;
        }
        Ok(saved)
    };
    let saved = blocking(read_saved).await?;
    let metrics = group.metrics();
    if saved > metrics.snapshot {
        group.raft.trigger().snapshot().await.map_err(io::Error::other)?;
    }
    if let Some(snapshot) = metrics.snapshot {
        let others = metrics.membership_config.nodes().map(|(&id, _)| id).filter(|&id| id != metrics.id);
        let needed_after = others.map(|member| state.gossip.applied_by(member, shard_id)).min().unwrap_or(u64::MAX);
        // What is kept for an absent member gives way long before the disk would block publishers.
        let is_too_long = group.wal.size() > state.settings.catch_up_bytes.min(state.node.disk_headroom() / 2);
        let through = if is_too_long { snapshot.index } else { snapshot.index.min(needed_after) };
        if through > metrics.purged.map_or(0, |purged| purged.index) {
            group.raft.trigger().purge_log(through).await.map_err(io::Error::other)?;
        }
    }
    Ok(())
}
