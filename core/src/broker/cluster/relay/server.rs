//! The leader's side of a relay. It reads requests, and sends each reply once the changes behind it are committed.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, Sink, SinkExt, Stream, StreamExt};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::Instant;
use tokio_util::codec::{FramedRead, FramedWrite};
use tokio_util::sync::CancellationToken;

use super::peer_session::{PeerSession, Replies};
use super::protocol::{Hello, ReplyFrame, RequestFrame, SentAt};
use super::wire::Frames;
use crate::broker::BrokerState;
use crate::broker::cluster::Cluster;
use crate::broker::cluster::membership::{MAX_NODES, NodeId};
use crate::engine::Engine;
use crate::types::peer::Transport;
use crate::types::shard_id::ShardId;

/// How long a peer may wait for this node to begin leading.
const LEADER_TIMEOUT: Duration = Duration::from_secs(1);

/// How many requests are handled before their replies are queued.
const MAX_BATCH: usize = 64;

/// A shard that this node leads.
pub(crate) struct LeaderHandle {
    pub engine: Arc<Engine>,
    pub ended: CancellationToken,
    /// Indexed by node id. Each node has one stream at a time.
    peers: Vec<PeerSlot>,
}

#[derive(Default)]
struct PeerSlot {
    /// Held by the running stream, so that a new one starts only after the old one has cleaned up.
    in_use: Mutex<()>,
    generation: watch::Sender<u64>,
}

impl LeaderHandle {
    pub(crate) fn new(engine: Arc<Engine>) -> Arc<Self> {
        let peers = (0..=MAX_NODES).map(|_| PeerSlot::default()).collect();
        Arc::new(Self { engine, ended: CancellationToken::new(), peers })
    }

    /// Ends a node's stream, which requeues what its consumers hold. Returns the generation of its next stream.
    pub(crate) fn fence(&self, node: NodeId) -> u64 {
        let mut next = 0;
        self.peers[usize::from(node)].generation.send_modify(|generation| {
            *generation += 1;
            next = *generation;
        });
        next
    }
}

pub(crate) async fn serve_remote(
    shared: Arc<BrokerState>,
    cluster: Arc<Cluster>,
    shard: ShardId,
    peer: NodeId,
    transport: Box<dyn Transport>,
) -> io::Result<()> {
    let (input, output) = tokio::io::split(transport);
    let mut input = FramedRead::new(input, Frames::<Hello>::default());
    let hello = input.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
    let budget = shared.environment.budget.clone();
    let requests = input.map_decoder(|_| Frames::<RequestFrame>::default()).map(move |frame| match frame {
        Ok((_, request)) if !request.is_well_formed() => Err(io::ErrorKind::InvalidData.into()),
        frame => frame.map(|(header, request)| (header, request.charged(&budget))),
    });
    serve(shared, cluster, shard, (peer, hello), (requests, FramedWrite::new(output, Frames::<()>::default()))).await
}

pub(super) async fn serve(
    shared: Arc<BrokerState>,
    cluster: Arc<Cluster>,
    shard: ShardId,
    (peer, hello): (NodeId, Hello),
    (requests, replies): (
        impl Stream<Item = io::Result<RequestFrame>> + Unpin,
        impl Sink<ReplyFrame, Error = io::Error> + Unpin,
    ),
) -> io::Result<()> {
    let leader = tokio::time::timeout(LEADER_TIMEOUT, cluster.await_leader_handle(shard)).await?;
    let leader = leader.ok_or(io::ErrorKind::NotFound)?;
    let slot = leader.peers.get(usize::from(peer)).ok_or(io::ErrorKind::InvalidInput)?;
    let generation = leader.fence(peer);
    let mut generations = slot.generation.subscribe();
    let run = async {
        let _in_use = slot.in_use.lock().await;
        let session = PeerSession::open(shared, leader.engine.clone(), peer, hello).await?;
        // The channel is bounded in effect by the peer's unanswered requests and by its clients' windows.
        let (outgoing, queued) = mpsc::unbounded_channel();
        tokio::select! {
            outcome = read(&cluster, session, requests, outgoing) => outcome,
            outcome = write(&cluster, &leader.engine, queued, replies) => outcome,
        }
    };
    tokio::select! {
        biased;
        () = leader.ended.cancelled() => Ok(()),
        _ = generations.wait_for(|&latest| latest != generation) => Ok(()),
        outcome = run => outcome,
    }
}

async fn read(
    cluster: &Cluster,
    mut session: PeerSession,
    mut requests: impl Stream<Item = io::Result<RequestFrame>> + Unpin,
    outgoing: mpsc::UnboundedSender<(SentAt, Replies)>,
) -> io::Result<()> {
    let began = Instant::now();
    loop {
        let is_congested = session.is_congested();
        let mut next = tokio::select! {
            frame = requests.next(), if !is_congested => Some(frame),
            () = session.ready() => None,
        };
        let mut handled = 0;
        while let Some(frame) = next {
            let (header, request) = frame.ok_or(io::ErrorKind::UnexpectedEof)??;
            cluster.await_applied(header.catalog).await;
            session.handle(header.number, request);
            handled += 1;
            next = if handled < MAX_BATCH && !session.is_congested() { requests.next().now_or_never() } else { None };
        }
        if let Some(replies) = session.take_replies() {
            let _ = outgoing.send((SentAt(began.elapsed().as_micros() as u64), replies));
        }
        tokio::task::coop::consume_budget().await;
    }
}

async fn write(
    cluster: &Cluster,
    engine: &Engine,
    mut queued: mpsc::UnboundedReceiver<(SentAt, Replies)>,
    mut output: impl Sink<ReplyFrame, Error = io::Error> + Unpin,
) -> io::Result<()> {
    while let Some((sent_at, Replies { list, end_of_log, needs_commit })) = queued.recv().await {
        let must_wait = engine.is_durable() && (needs_commit || !cluster.replicates_in_background);
        if must_wait && !engine.is_synced(end_of_log) {
            output.flush().await?;
            engine.synced(end_of_log).await.map_err(io::Error::other)?;
        }
        for reply in list {
            output.feed((sent_at, reply)).await?;
        }
        if queued.is_empty() {
            output.flush().await?;
        }
    }
    Ok(())
}
