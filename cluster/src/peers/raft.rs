//! openraft's network: sends its RPCs to the other members of a group.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossdock_core::cluster::{MemberId, ShardId, node_of};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::{Connection, Peers, RaftRequest, Request};
use crate::state_machine::{Snapshot, SnapshotData};
use crate::types::{Types, Vote};

/// Generous, because a follower replies only after its fsync, which a busy disk can delay.
const RPC_TIMEOUT: Duration = Duration::from_secs(30);

/// A connection with this many unanswered calls is replaced.
const MAX_PENDING_REPLIES: usize = 16;

pub(crate) struct RaftPeers {
    pub peers: Arc<Peers>,
    pub shard: Option<ShardId>,
}

impl RaftNetworkFactory<Types> for RaftPeers {
    type Network = RaftPeer;

    async fn new_client(&mut self, to: MemberId, _: &EmptyNode) -> RaftPeer {
        RaftPeer { peers: self.peers.clone(), shard: self.shard, to, connection: Mutex::default() }
    }
}

pub(crate) struct RaftPeer {
    peers: Arc<Peers>,
    shard: Option<ShardId>,
    to: MemberId,
    /// Never locked. The mutex only makes this type `Sync`, which openraft requires.
    connection: Mutex<Option<Connection>>,
}

impl RaftPeer {
    async fn call<T: DeserializeOwned>(&mut self, request: RaftRequest) -> Result<T, RPCError<Types>> {
        let cached = self.connection.get_mut();
        cached.take_if(|connection| connection.pending_replies >= MAX_PENDING_REPLIES);
        let call = async {
            let connection = match &mut *cached {
                Some(connection) => connection,
                none => none.insert(self.peers.connect(node_of(self.to)).await?),
            };
            connection.call(&Request::Raft { to: self.to, shard: self.shard, request }).await
        };
        let answer = tokio::time::timeout(RPC_TIMEOUT, call).await.unwrap_or_else(|late| Err(late.into()));
        answer.inspect_err(|_| *cached = None).flatten().map_err(|error| Unreachable::new(&error).into())
    }

    async fn send_snapshot(&self, vote: Vote, snapshot: Snapshot) -> io::Result<SnapshotResponse<Types>> {
        let mut connection = self.peers.connect(node_of(self.to)).await?;
        let request = Request::Raft { to: self.to, shard: self.shard, request: RaftRequest::Snapshot(vote) };
        connection.call::<()>(&request).await??;
        tracing::info!(node = node_of(self.to), shard = self.shard.map(|shard| shard.0), "sending a snapshot");
        super::snapshot::send(&mut connection, snapshot).await
    }
}

impl RaftNetworkV2<Types> for RaftPeer {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        self.call(RaftRequest::Append(request)).await
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(RaftRequest::Vote(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            sent = self.send_snapshot(vote, snapshot) => sent.map_err(|error| Unreachable::new(&error).into()),
            closed = cancel => Err(closed.into()),
        }
    }
}
