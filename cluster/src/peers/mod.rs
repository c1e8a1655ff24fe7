//! Connections to other nodes. After the handshake, a stream carries requests and replies in turn, as length-prefixed
//! postcard frames.

mod encrypted;
mod handshake;
mod raft;
pub(crate) mod serve;
pub(crate) mod snapshot;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use crossdock_core::Transport;
use crossdock_core::cluster::{MemberId, Membership, Node, NodeId, ShardId};
use futures_util::{SinkExt, StreamExt};
use openraft::raft::{AppendEntriesRequest, VoteRequest};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use self::handshake::Credentials;
pub(crate) use self::raft::RaftPeers;
use crate::types::{self, LogId, Types, Vote};
use crate::{Network, Settings};

/// Large enough for the largest transaction of the largest messages.
const MAX_FRAME_LEN: usize = 2047 << 20;

/// How many idle connections to one node are kept for reuse.
const MAX_IDLE_CONNECTIONS: usize = 4;

/// A request to another node. Sent by position: add variants at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// With the caller's address, which a node that has not applied its catalog yet may not know.
    Status { address: String },
    /// Asks for the calling node to be added to the membership.
    Join { address: String },
    /// Asks the catalog's leader for a lease, and reports the caller's applied index.
    Renew { applied: u64 },
    /// Reports the caller's applied index to the catalog's leader.
    Applied(u64),
    /// Asks the catalog's leader to commit an entry.
    Propose(Bytes),
    /// After the reply, the stream is handed to the core as a relay stream.
    Relay { shard: ShardId },
    /// A Raft RPC. `to` names the member, so that a node with a new data folder cannot answer for its old one.
    Raft { to: MemberId, shard: Option<ShardId>, request: RaftRequest },
    /// After the reply and one byte from the caller, the stream leads on to this node, which the caller cannot reach.
    Detour { node: NodeId },
    /// See `backup.rs`.
    Backup { shard: ShardId },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum RaftRequest {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    /// Asks whether a candidate with this log would get the member's vote.
    PreVote(Option<LogId>),
    /// The leader asks the member to stand for election now.
    Stand,
    /// Has two replies: one before the parts of the snapshot are sent, and one after.
    Snapshot(Vote),
}

pub(crate) struct Connection {
    frames: Framed<Box<dyn Transport>, LengthDelimitedCodec>,
    /// Replies that have not arrived yet, including those to cancelled calls.
    pending_replies: usize,
}

impl Connection {
    pub(crate) fn new(transport: Box<dyn Transport>) -> Self {
        Self {
            frames: LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_LEN).new_framed(transport),
            pending_replies: 0,
        }
    }

    pub(crate) async fn reply(&mut self, answer: io::Result<Vec<u8>>) -> io::Result<()> {
        self.send(&answer.map(Bytes::from).map_err(|error| error.to_string())).await
    }

    pub(crate) async fn send(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.frames.send(Bytes::from(types::encode(value)?)).await
    }

    pub(crate) async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        types::decode(&self.frames.next().await.ok_or(io::ErrorKind::UnexpectedEof)??)
    }

    /// Sends a request after which the stream carries another protocol.
    async fn call_for_transport(mut self, request: &Request) -> io::Result<Box<dyn Transport>> {
        self.call::<()>(request).await??;
        let mut transport = self.frames.into_inner();
        transport.write_u8(0).await?;
        transport.flush().await?;
        Ok(transport)
    }

    /// Answers [`Self::call_for_transport`].
    async fn reply_with_transport(mut self) -> io::Result<Box<dyn Transport>> {
        self.reply(types::encode(&())).await?;
        let mut transport = self.frames.into_inner();
        // Until this byte has come, the caller may still be reading frames.
        transport.read_u8().await?;
        Ok(transport)
    }

    /// Sends a request and waits for its reply. Cancel safe. The outer error is the stream's, and the inner one is the
    /// other node's.
    pub(crate) async fn call<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> io::Result<io::Result<T>> {
        self.frames.feed(Bytes::from(types::encode(request)?)).await?;
        self.pending_replies += 1;
        SinkExt::<Bytes>::flush(&mut self.frames).await?;
        loop {
            let answer: Result<Bytes, String> = self.receive().await?;
            self.pending_replies -= 1;
            if self.pending_replies == 0 {
                return Ok(answer.map_err(io::Error::other).and_then(|answer| types::decode(&answer)));
            }
        }
    }
}

/// Opens, authenticates and pools this node's connections to the others.
pub(crate) struct Peers {
    pub member: MemberId,
    credentials: Credentials,
    network: Arc<dyn Network>,
    /// From the settings, or from the node itself if it has called this one.
    addresses: Mutex<BTreeMap<NodeId, String>>,
    membership: watch::Receiver<Arc<Membership>>,
    idle: Mutex<BTreeMap<NodeId, Vec<Connection>>>,
}

impl Peers {
    pub(crate) fn new(settings: &Settings, node: &Node, network: Arc<dyn Network>) -> Self {
        Self {
            member: node.identity().member,
            credentials: Credentials::new(node.identity().member, &settings.secret, !network.is_encrypted()),
            network,
            addresses: Mutex::new(settings.peers.clone()),
            membership: node.membership(),
            idle: Mutex::default(),
        }
    }

    /// Returns whether the node was unknown.
    pub(crate) fn learn_address(&self, node: NodeId, address: String) -> bool {
        let mut addresses = self.addresses.lock();
        let is_new = !addresses.contains_key(&node);
        addresses.entry(node).or_insert(address);
        is_new
    }

    /// The address in the membership, and the other known one. Either may be out of date.
    fn addresses_of(&self, node: NodeId) -> Vec<String> {
        let listed = self.membership.borrow().nodes.get(&node).map(|member| member.address.clone());
        let known = self.addresses.lock().get(&node).filter(|&address| Some(address) != listed.as_ref()).cloned();
        listed.into_iter().chain(known).collect()
    }

    pub(crate) async fn connect(&self, node: NodeId) -> io::Result<Connection> {
        let addresses = self.addresses_of(node);
        let attempts: Vec<_> = addresses.iter().map(|address| Box::pin(self.dial(node, address))).collect();
        if attempts.is_empty() {
            return Err(io::ErrorKind::AddrNotAvailable.into());
        }
        Ok(futures_util::future::select_ok(attempts).await?.0)
    }

    async fn dial(&self, node: NodeId, address: &str) -> io::Result<Connection> {
        let connect = async { self.credentials.call(self.network.dial(address).await?, node).await };
        tokio::time::timeout(handshake::TIMEOUT, connect).await?.map(Connection::new)
    }

    /// The handshake is with `node` itself, so that `via` only passes bytes on.
    async fn connect_via(&self, via: NodeId, node: NodeId) -> io::Result<Connection> {
        let connect = async {
            let transport = self.connect(via).await?.call_for_transport(&Request::Detour { node }).await?;
            self.credentials.call(transport, node).await
        };
        tokio::time::timeout(handshake::TIMEOUT, connect).await?.map(Connection::new)
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, node: NodeId, request: &Request) -> io::Result<T> {
        let idle = self.idle.lock().get_mut(&node).and_then(Vec::pop);
        let mut connection = match idle {
            Some(connection) => connection,
            None => self.connect(node).await?,
        };
        // If one connection fails, the idle ones to that node have probably failed too.
        let answer = connection.call(request).await.inspect_err(|_| drop(self.idle.lock().remove(&node)))?;
        let mut idle = self.idle.lock();
        let idle = idle.entry(node).or_default();
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(connection);
        }
        answer
    }

    pub(crate) async fn open_relay(
        &self,
        node: NodeId,
        shard: ShardId,
        via: Option<NodeId>,
    ) -> io::Result<Box<dyn Transport>> {
        let connection = match via {
            Some(via) => self.connect_via(via, node).await?,
            None => self.connect(node).await?,
        };
        connection.call_for_transport(&Request::Relay { shard }).await
    }
}

/// Reads `bytes` as an unauthenticated peer's greeting, and as the frames that follow a valid one. See `fuzz/`.
#[cfg(fuzzing)]
pub async fn fuzz_stream(bytes: Vec<u8>) {
    let stream = || Box::new(tokio::io::join(io::Cursor::new(bytes.clone()), tokio::io::sink()));
    assert!(Credentials::new(0x101, b"secret", true).answer(stream()).await.is_err());
    drop(types::decode::<Request>(&bytes));
    let mut connection = Connection::new(stream());
    while connection.receive::<Request>().await.is_ok() {}
}
