//! The side of a relay where the shard is: reading requests, and sending replies once what they rest on is committed.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{FutureExt, SinkExt, StreamExt};
use tokio::io::{ReadHalf, WriteHalf};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::Instant;
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};
use tokio_util::sync::CancellationToken;

use super::peer_session::PeerSession;
use super::protocol;
use super::protocol::{Hello, RelayReply, RelayRequest, RequestHeader, SentAt};
use crate::broker::BrokerState;
use crate::broker::cluster::Cluster;
use crate::broker::cluster::membership::{MAX_NODES, NodeId};
use crate::engine::Engine;
use crate::shard::Position;
use crate::types::codec;
use crate::types::peer::Transport;

/// How long a guest may wait for this node to begin serving.
const LEADER_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(1);

/// Requests that are handled before their replies are put in line.
const BURST: usize = 64;

type Input = FramedRead<ReadHalf<Box<dyn Transport>>, LengthDelimitedCodec>;

/// A shard that this node serves.
pub(crate) struct LeaderHandle {
    pub engine: Arc<Engine>,
    pub ended: CancellationToken,
    /// By node. Each has one stream at a time.
    peers: Vec<PeerSlot>,
}

#[derive(Default)]
struct PeerSlot {
    taken: Mutex<()>,
    claims: watch::Sender<u64>,
}

impl LeaderHandle {
    pub(crate) fn new(engine: Arc<Engine>) -> Arc<Self> {
        let peers = (0..=MAX_NODES).map(|_| PeerSlot::default()).collect();
        Arc::new(Self { engine, ended: CancellationToken::new(), peers })
    }

    /// Ends a node's stream, which returns all that its consumers hold. Returns the number of this claim.
    pub(crate) fn fence(&self, node: NodeId) -> u64 {
        let mut claim = 0;
        self.peers[usize::from(node)].claims.send_modify(|claims| {
            *claims += 1;
            claim = *claims;
        });
        claim
    }
}

pub(crate) async fn serve(
    shared: Arc<BrokerState>,
    cluster: Arc<Cluster>,
    shard: u8,
    peer: NodeId,
    transport: Box<dyn Transport>,
) -> io::Result<()> {
    let (input, output) = tokio::io::split(transport);
    let mut input = FramedRead::new(input, protocol::framing());
    let hello: Hello = codec::decode(&input.next().await.ok_or(io::ErrorKind::UnexpectedEof)??)?;
    let leader = tokio::time::timeout(LEADER_TIMEOUT, cluster.await_leader_handle(shard)).await?;
    let leader = leader.ok_or(io::ErrorKind::NotFound)?;
    let peer_slot = leader.peers.get(usize::from(peer)).ok_or(io::ErrorKind::InvalidInput)?;
    let (claim, mut claims) = (leader.fence(peer), peer_slot.claims.subscribe());
    let converse = async {
        let _taken = peer_slot.taken.lock().await;
        let session = PeerSession::open(shared, leader.engine.clone(), peer, hello).await?;
        // What is in it is bounded by the guest's unanswered requests and by its clients' windows.
        let (outgoing, lined_up) = mpsc::unbounded_channel();
        tokio::select! {
            outcome = read(&cluster, session, input, outgoing) => outcome,
            outcome = write(&cluster, &leader.engine, lined_up, output) => outcome,
        }
    };
    tokio::select! {
        biased;
        () = leader.ended.cancelled() => Ok(()),
        _ = claims.wait_for(|&latest| latest != claim) => Ok(()),
        outcome = converse => outcome,
    }
}

async fn read(
    cluster: &Cluster,
    mut session: PeerSession,
    mut input: Input,
    outgoing: mpsc::UnboundedSender<(SentAt, Position, Vec<RelayReply>)>,
) -> io::Result<()> {
    let began = Instant::now();
    loop {
        let is_congested = session.is_congested();
        let mut next = tokio::select! {
            frame = input.next(), if !is_congested => Some(frame),
            () = session.ready() => None,
        };
        let mut handled = 0;
        while let Some(frame) = next {
            let (header, request): (RequestHeader, RelayRequest) =
                codec::decode(&frame.ok_or(io::ErrorKind::UnexpectedEof)??)?;
            cluster.await_applied(header.catalog).await;
            session.handle(header.number, request)?;
            handled += 1;
            next = if handled < BURST && !session.is_congested() { input.next().now_or_never() } else { None };
        }
        if let Some((position, replies)) = session.take_replies() {
            let _ = outgoing.send((SentAt(began.elapsed().as_micros() as u64), position, replies));
        }
        tokio::task::coop::consume_budget().await;
    }
}

async fn write(
    cluster: &Cluster,
    engine: &Engine,
    mut lined_up: mpsc::UnboundedReceiver<(SentAt, Position, Vec<RelayReply>)>,
    output: WriteHalf<Box<dyn Transport>>,
) -> io::Result<()> {
    let mut output = FramedWrite::new(output, protocol::framing());
    let must_wait = engine.is_durable() && !cluster.replicates_in_background;
    while let Some((stamp, position, replies)) = lined_up.recv().await {
        if must_wait && !engine.is_synced(position) {
            SinkExt::<Bytes>::flush(&mut output).await?;
            engine.synced(position).await.map_err(io::Error::other)?;
        }
        for reply in replies {
            output.feed(protocol::encode(&(stamp, reply))).await?;
        }
        if lined_up.is_empty() {
            SinkExt::<Bytes>::flush(&mut output).await?;
        }
    }
    Ok(())
}
