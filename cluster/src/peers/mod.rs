//! Talking to other nodes. After the handshake a stream carries requests and answers in turn: postcard in frames, each
//! after its length.

mod handshake;
mod raft;
pub(crate) mod serve;
mod transfer;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use crossdock_core::Transport;
use crossdock_core::cluster::{MemberId, Membership, Node, NodeId, ShardId};
use futures_util::{SinkExt, StreamExt};
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

pub(crate) use self::raft::RaftPeers;
use crate::types::{self, Types, Vote};
use crate::{Network, Settings};

/// Above the largest transaction of the largest messages.
const LONGEST_FRAME: usize = 2047 << 20;

/// Idle streams that are kept to one node.
const SPARE: usize = 4;

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Status,
    Join {
        address: String,
    },
    Renew {
        applied: u64,
    },
    Applied(u64),
    Propose(Bytes),
    /// Once it is answered, the stream belongs to the core.
    Relay {
        shard: ShardId,
    },
    /// `to` keeps a node with a new disk from answering for the old.
    Raft {
        to: MemberId,
        shard: Option<ShardId>,
        request: RaftRequest,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum RaftRequest {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    /// Answered twice: before the parts of the snapshot, and after them.
    Snapshot(Vote),
}

pub(crate) struct Connection {
    frames: Framed<Box<dyn Transport>, LengthDelimitedCodec>,
    /// Answers that are still to come, if only to calls that were dropped.
    owed: usize,
}

impl Connection {
    fn new(transport: Box<dyn Transport>) -> Self {
        Self { frames: LengthDelimitedCodec::builder().max_frame_length(LONGEST_FRAME).new_framed(transport), owed: 0 }
    }

    async fn send(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.frames.send(Bytes::from(types::encode(value)?)).await
    }

    async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        types::decode(&self.frames.next().await.ok_or(io::ErrorKind::UnexpectedEof)??)
    }

    /// It can be dropped at any point. The outer error is the stream's, the inner the other node's.
    async fn call<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> io::Result<io::Result<T>> {
        self.frames.feed(Bytes::from(types::encode(request)?)).await?;
        self.owed += 1;
        SinkExt::<Bytes>::flush(&mut self.frames).await?;
        loop {
            let answer: Result<Bytes, String> = self.receive().await?;
            self.owed -= 1;
            if self.owed == 0 {
                return Ok(answer.map_err(io::Error::other).and_then(|answer| types::decode(&answer)));
            }
        }
    }
}

pub(crate) struct Peers {
    pub member: MemberId,
    secret: Vec<u8>,
    network: Arc<dyn Network>,
    configured: BTreeMap<NodeId, String>,
    membership: watch::Receiver<Arc<Membership>>,
    spare: Mutex<BTreeMap<NodeId, Vec<Connection>>>,
}

impl Peers {
    pub(crate) fn new(settings: &Settings, node: &Node, network: Arc<dyn Network>) -> Self {
        Self {
            member: node.identity().member,
            secret: settings.secret.clone(),
            network,
            configured: settings.peers.clone(),
            membership: node.membership(),
            spare: Mutex::default(),
        }
    }

    /// The roster may be out of date, and so may the settings, so both are tried.
    async fn connect(&self, node: NodeId) -> io::Result<Connection> {
        let listed = self.membership.borrow().nodes.get(&node).map(|member| member.address.clone());
        let configured = self.configured.get(&node).filter(|&address| Some(address) != listed.as_ref());
        let attempts: Vec<_> =
            listed.iter().chain(configured).map(|address| Box::pin(self.dial(node, address))).collect();
        if attempts.is_empty() {
            return Err(io::ErrorKind::AddrNotAvailable.into());
        }
        Ok(futures_util::future::select_ok(attempts).await?.0)
    }

    async fn dial(&self, node: NodeId, address: &str) -> io::Result<Connection> {
        let greeting = async {
            let mut transport = self.network.dial(address).await?;
            handshake::call(&mut transport, &self.secret, self.member, node).await?;
            Ok(Connection::new(transport))
        };
        tokio::time::timeout(handshake::TIMEOUT, greeting).await?
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, node: NodeId, request: &Request) -> io::Result<T> {
        let spare = self.spare.lock().get_mut(&node).and_then(Vec::pop);
        let mut connection = match spare {
            Some(connection) => connection,
            None => self.connect(node).await?,
        };
        // Whatever broke one stream has broken the others too.
        let answer = connection.call(request).await.inspect_err(|_| drop(self.spare.lock().remove(&node)))?;
        let mut spare = self.spare.lock();
        let spare = spare.entry(node).or_default();
        spare.extend(Some(connection).filter(|_| spare.len() < SPARE));
        answer
    }

    pub(crate) async fn open_relay(&self, node: NodeId, shard: ShardId) -> io::Result<Box<dyn Transport>> {
        let mut connection = self.connect(node).await?;
        connection.call::<()>(&Request::Relay { shard }).await??;
        // A host says nothing before its guest has, so nothing is left in the buffer.
        Ok(connection.frames.into_inner())
    }
}

/// Takes `bytes` for a stranger's greeting, and for the frames that follow a good one. See `fuzz/`.
#[cfg(fuzzing)]
pub async fn fuzz_stream(bytes: Vec<u8>) {
    let stream = || Box::new(tokio::io::join(io::Cursor::new(bytes.clone()), tokio::io::sink()));
    assert!(handshake::answer(&mut stream(), b"secret", 0x101).await.is_err());
    drop(types::decode::<Request>(&bytes));
    let mut connection = Connection::new(stream());
    while connection.receive::<Request>().await.is_ok() {}
}
