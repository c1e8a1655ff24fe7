//! Makes this node a member: it bootstraps a new cluster with its peers, or joins the one that they already have.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossdock_core::cluster::{MemberId, Node, Replication, node_of};
use tokio::time::{Instant, sleep, timeout};

use crate::NodeState;
use crate::peers::Request;
use crate::types::blocking;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const WARN_INTERVAL: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const LOST_MAJORITY: &str =
    "If most nodes have lost their data, stop all, and run `crossdock cluster recover` on one that has kept it";

/// Returns once the membership lists this node with its current address.
pub(crate) async fn run(state: Arc<NodeState>) {
    let own = state.peers.member;
    let mut next_warning = Instant::now() + WARN_INTERVAL / 4;
    let address = &state.settings.peers[&state.settings.node];
    while state.membership().nodes.get(&node_of(own)).is_none_or(|known| known.id != own || known.address != *address) {
        match try_to_join(&state, address).await {
            Err(error) => return state.node.fail(error.to_string()),
            Ok(awaited) if Instant::now() >= next_warning => {
                next_warning = Instant::now() + WARN_INTERVAL;
                tracing::warn!("this node is waiting for {awaited}");
            }
            Ok(_) => {}
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Takes the next step towards membership. Returns what the node is waiting for, as text for the log.
async fn try_to_join(state: &NodeState, address: &str) -> io::Result<String> {
    let identity = state.node.identity();
    let others = state.gossip.all_recent();
    let has_log = state.catalog.metrics().last_log_index.is_some();
    if let Some(member) = others.iter().find(|other| other.is_bootstrapped) {
        if identity.has_standalone_data && !has_log {
            return Err(io::Error::other(
                "its peers are a cluster already, and this node has data of its own: move that with a shovel, and join \
                 with an empty data folder",
            ));
        }
        let request = Request::Join { address: address.to_owned() };
        return Ok(match timeout(REQUEST_TIMEOUT, state.peers.call::<()>(node_of(member.member), &request)).await {
            Ok(Err(error)) => format!("admission to the cluster: {error}"),
            _ => "admission to the cluster".into(),
        });
    }

    let is_missing = |node: &&u8| **node != state.settings.node && others.iter().all(|it| node_of(it.member) != **node);
    let missing: Vec<_> = state.settings.peers.keys().filter(is_missing).collect();
    if !missing.is_empty() {
        return Ok(if has_log {
            "a majority of its peers".into()
        } else {
            format!("nodes {missing:?}, to bootstrap a cluster")
        });
    }
    let all = others
        .iter()
        .map(|other| (other.member, other.has_standalone_data))
        .chain([(identity.member, identity.has_standalone_data)]);
    let all: Vec<_> = all.collect();
    if all.iter().filter(|(_, has_standalone_data)| *has_standalone_data).count() > 1 && identity.has_standalone_data {
        return Err(io::Error::other("two nodes have data of their own, and a cluster can start from only one"));
    }
    // The node with standalone data bootstraps the cluster, or else the node with the lowest id.
    let bootstrapper = all.iter().min_by_key(|&&(member, has_standalone_data)| (!has_standalone_data, node_of(member)));
    if bootstrapper.is_some_and(|bootstrapper| bootstrapper.0 == identity.member) {
        if !has_log && others.iter().all(|other| !other.has_log) {
            state.catalog.initialize(all.iter().map(|&(member, _)| member).collect()).await;
        } else if state.renew_lease().await.is_ok() && state.membership().nodes.is_empty() {
            propose_bootstrap(state).await?;
        }
    }
    if state.membership().nodes.is_empty() && others.iter().all(|other| !other.has_log) == has_log {
        return Ok(format!("the cluster to be bootstrapped. {LOST_MAJORITY}"));
    }
    Ok("the cluster to be bootstrapped".into())
}

/// Commits the catalog's first entry, which holds the members and the initial records.
async fn propose_bootstrap(state: &NodeState) -> io::Result<()> {
    let voters = state.catalog.raft.voter_ids();
    let members = voters.filter_map(|id| Some((id, state.settings.peers.get(&node_of(id))?.clone()))).collect();
    let node = state.node.clone();
    let entry = blocking(move || node.bootstrap_entry(members)).await?;
    // Retry with the same entry. Building it opens this node's standalone shards, which may be replicas by then.
    while state.membership().nodes.is_empty() {
        let _ = timeout(REQUEST_TIMEOUT, state.propose(entry.clone())).await;
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

impl NodeState {
    /// Adds another node to the membership. It replaces a member with its node id only if that loses nothing.
    pub(crate) async fn handle_join(&self, member: MemberId, address: String) -> io::Result<()> {
        let membership = self.membership();
        match membership.nodes.get(&node_of(member)) {
            Some(known) if known.id == member && known.address == address => Ok(()),
            Some(known) if known.id != member && known.session_epoch.is_some() => {
                Err(io::Error::other(format!("a node with this id is running at {}", known.address)))
            }
            // An empty data folder may as well be a mistyped path, or a volume that is not mounted.
            Some(known)
                if known.id != member
                    && let Err(loss) = self.node.broker().admin().check_removal(node_of(member)) =>
            {
                Err(io::Error::other(format!(
                    "{loss}. Start it with its old data folder, or give those up with `crossdock cluster remove {}`",
                    node_of(member)
                )))
            }
            _ => self.propose(Node::add_node_entry(member, address)).await,
        }
    }
}
