//! Accepts connections from other nodes, and handles their requests.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use crossdock_core::Transport;
use crossdock_core::cluster::{MemberId, ShardId, node_of};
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
    let authenticate = async {
        let mut transport = peers.network.secure(transport).await?;
        io::Result::Ok((handshake::answer(&mut transport, &peers.secret, peers.member).await?, transport))
    };
    let (from, transport) = timeout(handshake::TIMEOUT, authenticate).await??;
    drop(permit);
    let mut connection = Connection::new(transport);
    loop {
        let answer = match connection.receive().await? {
            Request::Relay { shard } if state.membership().has(from) => {
                reply(&mut connection, encode(&())).await?;
                return state.node.serve_relay(node_of(from), shard, connection.frames.into_inner()).await;
            }
            Request::Raft { to, shard, request: RaftRequest::Snapshot(vote) } => match state.group_for(to, shard) {
                Ok(group) => Ok(receive_snapshot(state, &group, vote, &mut connection).await?),
                Err(error) => Err(error),
            },
            request => state.answer(from, request).await,
        };
        reply(&mut connection, answer).await?;
    }
}

async fn reply(connection: &mut Connection, answer: io::Result<Vec<u8>>) -> io::Result<()> {
    connection.send(&answer.map(Bytes::from).map_err(|error| error.to_string())).await
}

async fn receive_snapshot(
    state: &NodeState,
    group: &Group,
    vote: Vote,
    connection: &mut Connection,
) -> io::Result<Vec<u8>> {
    reply(connection, encode(&())).await?;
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
            Request::Status => encode(&self.status(from)),
            Request::Join { address } => encoded(self.handle_join(from, address).await),
            Request::Raft { to, shard, request } => {
                let raft = &self.group_for(to, shard)?.raft;
                match request {
                    RaftRequest::Append(request) => encoded(raft.append_entries(request).await),
                    RaftRequest::Vote(request) => encoded(raft.vote(request).await),
                    RaftRequest::PreVote(request) => encoded(raft.pre_vote(request).await),
                    RaftRequest::TransferLeader(request) => encoded(raft.handle_transfer_leader(request).await),
                    RaftRequest::Snapshot(_) => Err(io::ErrorKind::InvalidInput.into()),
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
            Request::Relay { .. } => Err(io::Error::other("the cluster is not bootstrapped yet")),
        }
    }
}
