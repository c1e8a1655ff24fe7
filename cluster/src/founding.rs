//! How a node becomes a member: by founding a cluster with its peers, or by joining the one that they have.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossdock_core::cluster::{MemberId, Node, Replication, node_of};
use tokio::time::{Instant, sleep, timeout};

use crate::Site;
use crate::peers::Request;
use crate::types::blocking;

const LOOK_EVERY: Duration = Duration::from_millis(100);
const REMIND_EVERY: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) async fn run(site: Arc<Site>) {
    let (own, mut reminded) = (site.peers.member, Instant::now());
    let address = &site.settings.peers[&site.settings.node];
    while site.membership().nodes.get(&node_of(own)).is_none_or(|known| known.id != own || known.address != *address) {
        match take_step(&site, address).await {
            Err(error) => return site.node.fail(error.to_string()),
            Ok(awaited) if reminded.elapsed() >= REMIND_EVERY => {
                reminded = Instant::now();
                tracing::warn!("this node is waiting for {awaited}");
            }
            Ok(_) => {}
        }
        sleep(LOOK_EVERY).await;
    }
}

/// Returns what the node is waiting for.
async fn take_step(site: &Site, address: &str) -> io::Result<String> {
    let (identity, others) = (site.node.identity(), site.gossip.all_recent());
    let has_log = site.catalog.metrics().last_log_index.is_some();
    if let Some(member) = others.iter().find(|other| other.is_founded) {
        if identity.has_legacy && !has_log {
            return Err(io::Error::other(
                "its peers are a cluster already, and this node has data of its own: move that with a shovel, and join \
                 with an empty data folder",
            ));
        }
        let request = Request::Join { address: address.to_owned() };
        return Ok(match timeout(PATIENCE, site.peers.call::<()>(node_of(member.member), &request)).await {
            Ok(Err(error)) => format!("admission to the cluster: {error}"),
            _ => "admission to the cluster".into(),
        });
    }

    let is_missing = |node: &&u8| **node != site.settings.node && others.iter().all(|it| node_of(it.member) != **node);
    let missing: Vec<_> = site.settings.peers.keys().filter(is_missing).collect();
    if !missing.is_empty() {
        return Ok(if has_log {
            "a majority of its peers".into()
        } else {
            format!("nodes {missing:?}, to found a cluster")
        });
    }
    let all =
        others.iter().map(|other| (other.member, other.has_legacy)).chain([(identity.member, identity.has_legacy)]);
    let all: Vec<_> = all.collect();
    if all.iter().filter(|(_, has_legacy)| *has_legacy).count() > 1 && identity.has_legacy {
        return Err(io::Error::other("two nodes have data of their own, and a cluster can start from only one"));
    }
    let founder = all.iter().min_by_key(|&&(member, has_legacy)| (!has_legacy, node_of(member)));
    if founder.is_some_and(|founder| founder.0 == identity.member) {
        if !has_log && others.iter().all(|other| !other.has_log) {
            site.catalog.found(all.iter().map(|&(member, _)| member).collect()).await;
        } else if site.renew_lease().await.is_ok() && site.membership().nodes.is_empty() {
            propose_founding(site).await?;
        }
    }
    Ok("the cluster to be founded".into())
}

async fn propose_founding(site: &Site) -> io::Result<()> {
    let voters = site.catalog.raft.voter_ids();
    let members = voters.filter_map(|id| Some((id, site.settings.peers.get(&node_of(id))?.clone()))).collect();
    let node = site.node.clone();
    let entry = blocking(move || node.bootstrap_entry(members)).await?;
    // The same entry each time: this node's shards must not be opened again once they may be replicas.
    while site.membership().nodes.is_empty() {
        let _ = timeout(PATIENCE, site.propose(entry.clone())).await;
        sleep(LOOK_EVERY).await;
    }
    Ok(())
}

impl Site {
    pub(crate) async fn admit(&self, member: MemberId, address: String) -> io::Result<()> {
        let membership = self.membership();
        match membership.nodes.get(&node_of(member)) {
            Some(known) if known.id == member && known.address == address => Ok(()),
            Some(known) if known.id != member && known.session_epoch.is_some() => {
                Err(io::Error::other(format!("a node with this id is running at {}", known.address)))
            }
            _ => self.propose(Node::add_node_entry(member, address)).await,
        }
    }
}
