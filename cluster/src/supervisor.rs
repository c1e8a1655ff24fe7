//! Keeping this node's groups as the roster says they should be.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossdock_core::cluster::{ShardId, node_of};
use openraft::ServerState;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::balance::Balancer;
use crate::group::Group;
use crate::machine::Machine;
use crate::types::blocking;
use crate::{Site, reign};

const LOOK_EVERY: Duration = Duration::from_millis(250);

/// How long the other founders of a group leave to the one that should lead it.
const HEAD_START: Duration = Duration::from_secs(1);

pub(crate) async fn run(site: Arc<Site>) {
    if let Err(error) = supervise(&site).await {
        site.node.fail(error.to_string());
    }
}

async fn supervise(site: &Arc<Site>) -> io::Result<()> {
    let (mut rosters, mut tasks) = (site.node.membership(), JoinSet::new());
    tasks.spawn(tend(site.clone(), site.catalog.clone()));
    loop {
        let membership = rosters.borrow_and_update().clone();
        for shard in membership.replicated_shards() {
            if site.group(Some(shard)).is_none() && membership.members_of(Some(shard)).contains(&site.peers.member) {
                let group = Group::open(&site.node, &site.peers, Some(shard), &site.settings).await?;
                site.shards.write().insert(shard, group.clone());
                tasks.spawn(tend(site.clone(), group));
            }
        }
        tokio::select! {
            _ = rosters.changed() => {}
            Some(ended) = tasks.join_next() => ended??,
        }
    }
}

async fn tend(site: Arc<Site>, group: Arc<Group>) -> io::Result<()> {
    let serve = async {
        let (Some(number), Machine::Shard(shard)) = (group.shard, &group.machine) else { return Ok(()) };
        tokio::try_join!(
            found(&site, &group, number),
            follow_leader(&site, &group, number),
            reign::run(&site, &group, shard)
        )
        .map(drop)
    };
    tokio::try_join!(serve, maintain(&site, &group)).map(drop)
}

async fn found(site: &Site, group: &Group, shard: ShardId) -> io::Result<()> {
    let membership = site.membership();
    let first_voters = membership.groups.get(shard.index()).map(|group| group.first_voters.clone()).unwrap_or_default();
    if first_voters.contains(&site.peers.member) {
        if crate::balance::preferred(&first_voters, shard) != Some(site.peers.member) {
            sleep(HEAD_START).await;
        }
        group.found(first_voters).await;
    }
    Ok(())
}

async fn follow_leader(site: &Site, group: &Group, shard: ShardId) -> io::Result<()> {
    loop {
        let leader = group.leader();
        leader.into_iter().for_each(|leader| site.node.set_leader(shard, node_of(leader)));
        group.leader_changes_from(leader).await;
    }
}

async fn maintain(site: &Site, group: &Group) -> io::Result<()> {
    let mut balancer = Balancer::default();
    loop {
        sleep(LOOK_EVERY).await;
        let metrics = group.metrics();
        metrics.running_state.clone().map_err(io::Error::other)?;
        let wanted = site.membership().members_of(group.shard);
        let may_grow = trim_log(site, group).await?;
        if metrics.state == ServerState::Leader && !wanted.is_empty() {
            if may_grow && let Ok(Err(error)) = timeout(20 * LOOK_EVERY, group.move_towards(wanted)).await {
                tracing::debug!(shard = group.shard.map(|shard| shard.0), %error, "a group's members cannot change yet");
            }
            balancer.consider(site, group).await;
        }
    }
}

/// Purges what a checkpoint covers and no member needs. Returns false while a newcomer would be sent the log from its
/// start, although the shard may have begun with a single node's messages.
async fn trim_log(site: &Site, group: &Group) -> io::Result<bool> {
    let (Some(number), Machine::Shard(shard)) = (group.shard, group.machine.clone()) else { return Ok(true) };
    let (saved, metrics) = (blocking(move || shard.lock().saved()).await?.last_log_id, group.metrics());
    if saved > metrics.snapshot {
        group.raft.trigger().snapshot().await.map_err(io::Error::other)?;
    }
    if let Some(snapshot) = metrics.snapshot {
        let others = metrics.membership_config.nodes().map(|(&id, _)| id).filter(|&id| id != metrics.id);
        let needed_after = others.map(|member| site.gossip.applied_by(member, number)).min().unwrap_or(u64::MAX);
        let is_too_long = needed_after < snapshot.index && group.wal.size().await? > site.settings.catch_up_bytes;
        let through = if is_too_long { snapshot.index } else { snapshot.index.min(needed_after) };
        if through > metrics.purged.map_or(0, |purged| purged.index) {
            group.raft.trigger().purge_log(through).await.map_err(io::Error::other)?;
        }
    }
    Ok(metrics.purged.is_some() || metrics.membership_config.nodes().count() > 1)
}
