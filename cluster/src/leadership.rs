//! Serves a shard for as long as this node leads its Raft group, and steps down afterwards.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossdock_core::cluster::{Entries, Replica};
use openraft::ServerState;
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::NodeState;
use crate::election::has_quorum;
use crate::group::Group;
use crate::state_machine::Shard;
use crate::types::{Payload, Vote, blocking};

const RETRY_DELAY: Duration = Duration::from_millis(10);

/// A leader that has not heard from a majority for this long steps down, so that relays look for another.
pub(crate) const QUORUM_TIMEOUT: Duration = Duration::from_millis(1500);

/// A leader starts afresh if an entry stays uncommitted for this long, since openraft reports no entry that it drops.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(25);

pub(crate) async fn run(state: &NodeState, group: &Group, shard: &Arc<Mutex<Shard>>) -> io::Result<()> {
    let mut metrics = group.raft.server_metrics();
    let mut is_handing_over = group.is_handing_over.subscribe();
    loop {
        let _ = is_handing_over.wait_for(|&is_handing_over| !is_handing_over).await;
        let (vote, is_leader, voters) = {
            let metrics = metrics.borrow_watched();
            (metrics.vote, metrics.state == ServerState::Leader, metrics.membership_config.voter_ids().count())
        };
        // Serve only once most of the assigned members are voters. A shard that was imported from a single node starts
        // with one voter, and would otherwise confirm messages that have no replica.
        if !is_leader || 2 * voters <= state.membership().members_of(group.shard).len() {
            metrics.changed().await.map_err(io::Error::other)?;
            continue;
        }
        group.is_serving.send_replace(true);
        tokio::select! {
            outcome = lead(group, shard) => outcome?,
            () = wait_until_not_leader(group, vote) => {}
        }
        group.is_serving.send_replace(false);
        let own = shard.clone();
        blocking(move || own.lock().step_down()).await?;
        group.machine.catch_up().await?;
        sleep(RETRY_DELAY).await;
    }
}

async fn wait_until_not_leader(group: &Group, vote: Vote) {
    let mut metrics = group.raft.server_metrics();
    loop {
        let is_still_leader = {
            let metrics = metrics.borrow_watched();
            metrics.vote == vote && metrics.state == ServerState::Leader
        };
        if !is_still_leader || metrics.changed().await.is_err() {
            return;
        }
    }
}

/// Begins a leader epoch. Returns `None` if this node is no longer the leader.
async fn take_over(group: &Group, shard: &Arc<Mutex<Shard>>) -> io::Result<Option<Entries>> {
    let Ok(begin_entry) = group.raft.client_write(Payload(Replica::first_entry())).await else { return Ok(None) };
    loop {
        let (shard, has_followed) = (shard.clone(), group.has_followed());
        match blocking(move || shard.lock().replica.take_over(begin_entry.log_id.index, has_followed)).await? {
            Some(entries) => return Ok(Some(entries)),
            None if *group.is_handing_over.borrow() => return Ok(None),
            None => sleep(RETRY_DELAY).await,
        }
    }
}

/// Proposes the shard's entries, until that fails or stalls, or the shard is handed over.
async fn lead(group: &Group, shard: &Arc<Mutex<Shard>>) -> io::Result<()> {
    let Some(entries) = take_over(group, shard).await? else { return Ok(()) };
    tracing::info!(shard = group.shard.map(|shard| shard.0), "this node leads a shard");
    let drain = async {
        let _ = group.is_handing_over.subscribe().wait_for(|&is_handing_over| is_handing_over).await;
        entries.drain().await;
    };
    tokio::select! {
        () = drain => {}
        () = propose_entries(group, &entries) => {}
        () = wait_until_stalled(group, &entries) => tracing::warn!(shard = group.shard.map(|shard| shard.0), "a shard has no majority"),
    }
    Ok(())
}

async fn propose_entries(group: &Group, entries: &Entries) {
    while let Some(entry) = entries.next().await {
        if group.raft.client_write_ff(Payload(entry), None).await.is_err() {
            return;
        }
    }
}

/// Returns when the leader has lost its majority, or its oldest entry has been uncommitted for too long.
async fn wait_until_stalled(group: &Group, entries: &Entries) {
    let mut oldest = None;
    let mut since = tokio::time::Instant::now();
    loop {
        sleep(QUORUM_TIMEOUT / 8).await;
        let waiting_for = entries.first_uncommitted();
        if waiting_for.is_none() || waiting_for != oldest {
            oldest = waiting_for;
            since = tokio::time::Instant::now();
        }
        if !has_quorum(&group.metrics(), QUORUM_TIMEOUT) || since.elapsed() > COMMIT_TIMEOUT {
            return;
        }
    }
}
