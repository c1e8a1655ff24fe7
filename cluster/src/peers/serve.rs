//! Accepts connections from other nodes, and handles their requests.

use std::io;
use std::sync::Arc;

use crossdock_core::Transport;
use crossdock_core::cluster::{MemberId, NodeId, ShardId, node_of};
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Connection, RaftRequest, Request, handshake, snapshot};
use crate::NodeState;
use crate::group::Group;
use crate::types::{Vote, encode};

/// How many connections may be in their handshake at once. Further ones are closed immediately.
const MAX_UNAUTHENTICATED: usize = 512;

pub(crate) async fn accept_all(state: Arc<NodeState>) {
    let mut connections = JoinSet::new();
    let unauthenticated = Arc::new(Semaphore::new(MAX_UNAUTHENTICATED));
    loop {
        let transport = state.peers.network.accept().await;
        let state = state.clone();
        let Ok(permit) = unauthenticated.clone().try_acquire_owned() else { continue };
        connections.spawn(async move {
            if let Err(error) = serve_connection(&state, transport, permit).await {
                tracing::debug!(%error, "a stream from another node has ended");
            }
        });
        while connections.try_join_next().is_some() {}
    }
}

async fn serve_connection(
    state: &NodeState,
    transport: Box<dyn Transport>,
    permit: OwnedSemaphorePermit,
) -> io::Result<()> {
    let peers = &state.peers;
    let authenticate = async { peers.credentials.answer(peers.network.secure(transport).await?).await };
    let (from, transport) = timeout(handshake::TIMEOUT, authenticate).await??;
    drop(permit);
    let mut connection = Connection::new(transport);
    loop {
        // A connection that ends is the first sign that a node has died.
        let answer = match connection.receive().await.inspect_err(|_| state.gossip.poll_now(node_of(from)))? {
            Request::Detour { node } if state.membership().has(from) => return pass_on(state, connection, node).await,
            Request::Backup { shard } if state.membership().has(from) => {
                return crate::backup::serve(&state.node, shard, connection).await;
            }
            Request::Relay { shard } if state.membership().has(from) => {
                return state.node.serve_relay(node_of(from), shard, connection.reply_with_transport().await?).await;
            }
            Request::Raft { to, shard, request: RaftRequest::Snapshot(vote) } => match state.group_for(to, shard) {
                Ok(group) => Ok(receive_snapshot(state, &group, vote, &mut connection).await?),
                Err(error) => Err(error),
            },
            request => state.answer(from, request).await,
        };
        connection.reply(answer).await?;
    }
}

async fn pass_on(state: &NodeState, connection: Connection, node: NodeId) -> io::Result<()> {
    let address = state.peers.addresses_of(node).into_iter().next().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let mut onward = timeout(handshake::TIMEOUT, state.peers.network.dial(&address)).await??;
    let mut back = connection.reply_with_transport().await?;
    let (mut back_in, mut back_out) = tokio::io::split(&mut back);
    let (mut onward_in, mut onward_out) = tokio::io::split(&mut onward);
    tokio::select! {
        copied = tokio::io::copy(&mut back_in, &mut onward_out) => copied.map(drop),
        copied = tokio::io::copy(&mut onward_in, &mut back_out) => copied.map(drop),
    }
}

async fn receive_snapshot(
    state: &NodeState,
    group: &Group,
    vote: Vote,
    connection: &mut Connection,
) -> io::Result<Vec<u8>> {
    connection.reply(encode(&())).await?;
    let snapshot = snapshot::receive(connection, &state.node).await?;
    encoded(group.raft.install_full_snapshot(vote, snapshot).await)
}

fn encoded(answer: Result<impl Serialize, impl std::error::Error + Send + Sync + 'static>) -> io::Result<Vec<u8>> {
    encode(&answer.map_err(io::Error::other)?)
}

impl NodeState {
    /// The group that a Raft RPC is for. Fails if the RPC is addressed to another member with this node id.
    fn group_for(&self, to: MemberId, shard: Option<ShardId>) -> io::Result<Arc<Group>> {
        self.group(shard).filter(|_| to == self.peers.member).ok_or_else(|| io::Error::other("it is not in this group"))
    }

    /// Handles a request that has a single reply, and returns that reply encoded.
    pub(crate) async fn answer(&self, from: MemberId, request: Request) -> io::Result<Vec<u8>> {
        let membership = self.membership();
        match request {
            Request::Status { address } => {
                if self.peers.learn_address(node_of(from), address)
                    || self.gossip.refused_since(node_of(from), self.started_at)
                {
                    self.gossip.poll_now(node_of(from));
                }
                encode(&self.status(from))
            }
            _ if membership.removed.contains(&from) => {
                Err(io::Error::other("this node has been removed from the cluster"))
            }
            Request::Join { address } => encoded(self.handle_join(from, address).await),
            Request::Raft { to, shard, request } => {
                let group = self.group_for(to, shard)?;
                match request {
                    RaftRequest::Append(request) => encoded(group.answer_append(request).await),
                    RaftRequest::Vote(request) => encoded(group.answer_vote(request).await),
                    RaftRequest::PreVote(last_log_id) => encode(&group.answer_pre_vote(self, last_log_id)),
                    RaftRequest::Stand if self.may_lead() => encoded(group.raft.trigger().elect(false).await),
                    RaftRequest::Stand | RaftRequest::Snapshot(_) => Err(io::ErrorKind::InvalidInput.into()),
                }
            }
            _ if !membership.has(from) && !membership.nodes.is_empty() => {
                Err(io::Error::other("this node is not a member"))
            }
            Request::Renew { applied } => {
                self.grants.note_applied(node_of(from), applied);
                encoded(self.grant_lease(node_of(from)).await)
            }
            Request::Applied(index) => {
                self.grants.note_applied(node_of(from), index);
                encode(&())
            }
            Request::Propose(entry) => encoded(self.commit(entry).await),
            Request::Relay { .. } | Request::Detour { .. } | Request::Backup { .. } => {
                Err(io::Error::other("the cluster is not bootstrapped yet"))
            }
        }
    }
}
