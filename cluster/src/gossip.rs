//! What each node knows of the others, from asking them a few times a second. Nothing that must be right rests on it.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossdock_core::cluster::{MAX_NODES, MemberId, NodeId, ShardId, node_of};
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use crate::Site;
use crate::peers::Request;

const EVERY: Duration = Duration::from_millis(200);

/// A node that has not answered for this long is out of reach.
const SILENCE: Duration = Duration::from_millis(1500);

#[derive(Serialize, Deserialize)]
pub(crate) struct Status {
    pub member: MemberId,
    pub has_legacy: bool,
    /// Whether its catalog's log has begun, and whether it has a roster.
    pub has_log: bool,
    pub is_founded: bool,
    /// Whether its roster has the node that asks, and whether it had.
    pub knows_you: bool,
    pub expelled_you: bool,
    /// How many nodes it reaches.
    pub reach: usize,
    pub disk_is_low: bool,
    pub groups: Vec<GroupStatus>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GroupStatus {
    pub shard: Option<ShardId>,
    pub term: u64,
    pub leader: Option<MemberId>,
    pub voters: Vec<MemberId>,
    pub learners: Vec<MemberId>,
    pub applied: u64,
}

#[derive(Default)]
pub(crate) struct Gossip(Mutex<BTreeMap<NodeId, Heard>>);

#[derive(Default)]
struct Heard {
    status: Option<(Arc<Status>, Instant)>,
    /// When the last attempt began, if it found nothing listening.
    refused: Option<Instant>,
}

impl Heard {
    fn recent(&self) -> Option<Arc<Status>> {
        let (status, at) = self.status.as_ref()?;
        (self.refused.is_none() && at.elapsed() < SILENCE).then(|| status.clone())
    }
}

impl Gossip {
    pub(crate) fn recent(&self, member: MemberId) -> Option<Arc<Status>> {
        self.0.lock().get(&node_of(member))?.recent().filter(|status| status.member == member)
    }

    pub(crate) fn all_recent(&self) -> Vec<Arc<Status>> {
        self.0.lock().values().filter_map(Heard::recent).collect()
    }

    pub(crate) fn reach(&self) -> usize {
        self.all_recent().iter().filter(|status| status.knows_you).count()
    }

    pub(crate) fn refused_since(&self, node: NodeId, since: Instant) -> bool {
        self.0.lock().get(&node).and_then(|heard| heard.refused).is_some_and(|at| at > since)
    }

    /// As it last said, however long ago.
    pub(crate) fn applied_by(&self, member: MemberId, shard: ShardId) -> u64 {
        let status = self.0.lock().get(&node_of(member)).and_then(|heard| heard.status.clone());
        let status = status.map(|status| status.0).filter(|status| status.member == member);
        status.and_then(|status| Some(status.groups.iter().find(|it| it.shard == Some(shard))?.applied)).unwrap_or(0)
    }
}

impl Site {
    pub(crate) fn status(&self, asker: MemberId) -> Status {
        let (membership, identity) = (self.membership(), self.node.identity());
        let groups = self.groups().into_iter().map(|group| {
            let metrics = group.metrics();
            let raft_membership = metrics.membership_config.membership();
            GroupStatus {
                shard: group.shard,
                term: metrics.current_term,
                leader: metrics.current_leader,
                voters: raft_membership.voter_ids().collect(),
                learners: raft_membership.learner_ids().collect(),
                applied: metrics.last_applied.map_or(0, |applied| applied.index),
            }
        });
        Status {
            member: identity.member,
            has_legacy: identity.has_legacy,
            has_log: self.catalog.metrics().last_log_index.is_some(),
            is_founded: !membership.nodes.is_empty(),
            knows_you: membership.has(asker),
            expelled_you: membership.removed.contains(&asker),
            reach: self.gossip.reach(),
            disk_is_low: self.node.disk_is_low(),
            groups: groups.collect(),
        }
    }
}

pub(crate) async fn run(site: Arc<Site>) {
    let others = (1..=MAX_NODES).filter(|&node| node != site.settings.node);
    let conclude = async {
        loop {
            site.draw_conclusions();
            sleep(EVERY / 2).await;
        }
    };
    tokio::join!(join_all(others.map(|node| keep_asking(&site, node))), conclude);
}

async fn keep_asking(site: &Site, node: NodeId) {
    let mut reported = None;
    loop {
        let asked = Instant::now();
        match timeout(SILENCE, site.peers.call::<Status>(node, &Request::Status)).await {
            Ok(Ok(status)) => {
                reported = None;
                let status = Some((Arc::new(status), Instant::now()));
                site.gossip.0.lock().insert(node, Heard { status, refused: None });
            }
            Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
                site.gossip.0.lock().entry(node).or_default().refused = Some(asked);
            }
            Ok(Err(error)) if error.kind() == io::ErrorKind::AddrNotAvailable => {}
            Ok(Err(error)) if reported.replace(error.kind()) != Some(error.kind()) => {
                tracing::warn!(node, %error, "cannot talk to another node");
            }
            _ => {}
        }
        sleep(EVERY).await;
    }
}
