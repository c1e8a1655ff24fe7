//! Serving a shard for as long as this node leads its group.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossdock_core::cluster::{Entries, Replica};
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant, ServerState};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::Site;
use crate::group::Group;
use crate::machine::Shard;
use crate::types::{Payload, Vote, blocking};

const RETRY_AFTER: Duration = Duration::from_millis(20);

/// A leader that hears no majority for this long lets its clients go and look for another.
const ALONE_FOR: Duration = Duration::from_millis(1500);

/// openraft drops an entry without a word while it hands the lead on. If the handover then fails, nothing else would
/// notice.
const UNCOMMITTED_FOR: Duration = Duration::from_secs(10);

pub(crate) async fn run(site: &Site, group: &Group, shard: &Arc<Mutex<Shard>>) -> io::Result<()> {
    let mut metrics = group.raft.server_metrics();
    loop {
        let (vote, is_leader, voters) = {
            let metrics = metrics.borrow_watched();
            (metrics.vote, metrics.state == ServerState::Leader, metrics.membership_config.voter_ids().count())
        };
        // A shard that a single node brought confirms nothing until it has replicas.
        if !is_leader || 2 * voters <= site.membership().members_of(group.shard).len() {
            metrics.changed().await.map_err(io::Error::other)?;
            continue;
        }
        tokio::select! {
            outcome = reign(group, shard) => outcome?,
            () = deposed(group, vote) => {}
        }
        let shard = shard.clone();
        blocking(move || shard.lock().step_down()).await?;
        sleep(RETRY_AFTER).await;
    }
}

async fn deposed(group: &Group, vote: Vote) {
    let mut metrics = group.raft.server_metrics();
    loop {
        let still_leads = {
            let metrics = metrics.borrow_watched();
            metrics.vote == vote && metrics.state == ServerState::Leader
        };
        if !still_leads || metrics.changed().await.is_err() {
            return;
        }
    }
}

async fn reign(group: &Group, shard: &Arc<Mutex<Shard>>) -> io::Result<()> {
    let Ok(begun) = group.raft.client_write(Payload(Replica::first_entry())).await else { return Ok(()) };
    let entries = loop {
        let shard = shard.clone();
        match blocking(move || shard.lock().replica.take_over(begun.log_id.index)).await? {
            Some(entries) => break entries,
            None => sleep(RETRY_AFTER).await,
        }
    };
    tracing::info!(shard = group.shard.map(|shard| shard.0), "this node leads a shard");
    tokio::select! {
        () = ship(group, &entries) => {}
        () = watch_for_trouble(group, &entries) => tracing::warn!(shard = group.shard.map(|shard| shard.0), "a shard has no majority"),
    }
    Ok(())
}

async fn ship(group: &Group, entries: &Entries) {
    while let Some(entry) = entries.next().await {
        if group.raft.client_write_ff(Payload(entry), None).await.is_err() {
            return;
        }
    }
}

async fn watch_for_trouble(group: &Group, entries: &Entries) {
    let (mut oldest, mut since) = (None, tokio::time::Instant::now());
    loop {
        sleep(ALONE_FOR / 8).await;
        let waiting_for = entries.first_uncommitted();
        if waiting_for.is_none() || waiting_for != oldest {
            (oldest, since) = (waiting_for, tokio::time::Instant::now());
        }
        let metrics = group.metrics();
        let is_alone = metrics.membership_config.voter_ids().count() > 1
            && metrics.last_quorum_acked.is_some_and(|acked| acked.into_inner().elapsed() > ALONE_FOR);
        if is_alone || since.elapsed() > UNCOMMITTED_FOR {
            return;
        }
    }
}
