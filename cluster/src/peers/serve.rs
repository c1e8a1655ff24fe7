//! Answering other nodes.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use crossdock_core::Transport;
use crossdock_core::cluster::{MemberId, ShardId, node_of};
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Connection, RaftRequest, Request, handshake, transfer};
use crate::Site;
use crate::group::Group;
use crate::types::{Vote, encode};

/// Streams that have not proved the secret yet. More are closed at once.
const STRANGERS: usize = 512;

pub(crate) async fn accept_all(site: Arc<Site>) {
    let (mut conversations, strangers) = (JoinSet::new(), Arc::new(Semaphore::new(STRANGERS)));
    loop {
        let (transport, site) = (site.peers.network.accept().await, site.clone());
        let Ok(place) = strangers.clone().try_acquire_owned() else { continue };
        conversations.spawn(async move {
            if let Err(error) = converse(&site, transport, place).await {
                tracing::debug!(%error, "a stream from another node has ended");
            }
        });
        while conversations.try_join_next().is_some() {}
    }
}

async fn converse(site: &Site, transport: Box<dyn Transport>, place: OwnedSemaphorePermit) -> io::Result<()> {
    let peers = &site.peers;
    let greet = async {
        let mut transport = peers.network.secure(transport).await?;
        io::Result::Ok((handshake::answer(&mut transport, &peers.secret, peers.member).await?, transport))
    };
    let (from, transport) = timeout(handshake::TIMEOUT, greet).await??;
    drop(place);
    let mut connection = Connection::new(transport);
    loop {
        let answer = match connection.receive().await? {
            Request::Relay { shard } if site.membership().has(from) => {
                reply(&mut connection, encode(&())).await?;
                return site.node.serve_relay(node_of(from), shard, connection.frames.into_inner()).await;
            }
            Request::Raft { to, shard, request: RaftRequest::Snapshot(vote) } => match site.addressed(to, shard) {
                Ok(group) => Ok(install(site, &group, vote, &mut connection).await?),
                Err(error) => Err(error),
            },
            request => site.answer(from, request).await,
        };
        reply(&mut connection, answer).await?;
    }
}

async fn reply(connection: &mut Connection, answer: io::Result<Vec<u8>>) -> io::Result<()> {
    connection.send(&answer.map(Bytes::from).map_err(|error| error.to_string())).await
}

async fn install(site: &Site, group: &Group, vote: Vote, connection: &mut Connection) -> io::Result<Vec<u8>> {
    reply(connection, encode(&())).await?;
    let snapshot = transfer::receive(connection, &site.node).await?;
    encoded(group.raft.install_full_snapshot(vote, snapshot).await)
}

fn encoded(answer: Result<impl Serialize, impl std::error::Error + Send + Sync + 'static>) -> io::Result<Vec<u8>> {
    encode(&answer.map_err(io::Error::other)?)
}

impl Site {
    fn addressed(&self, to: MemberId, shard: Option<ShardId>) -> io::Result<Arc<Group>> {
        self.group(shard).filter(|_| to == self.peers.member).ok_or_else(|| io::Error::other("it is not in this group"))
    }

    pub(crate) async fn answer(&self, from: MemberId, request: Request) -> io::Result<Vec<u8>> {
        let membership = self.membership();
        match request {
            Request::Status => encode(&self.status(from)),
            Request::Join { address } => encoded(self.admit(from, address).await),
            Request::Raft { to, shard, request } => {
                let raft = &self.addressed(to, shard)?.raft;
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
            Request::Relay { .. } => Err(io::Error::other("the cluster is not founded yet")),
        }
    }
}
