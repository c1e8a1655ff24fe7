//! The leader's side of a relay. It reads requests, and sends each reply once the changes behind it are committed.

pub(super) mod absence;
mod attendance;
mod consumers;
mod session;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use futures_util::{FutureExt, Sink, SinkExt, Stream, StreamExt};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::{Instant, timeout};
use tokio_util::codec::{FramedRead, FramedWrite};
use tokio_util::sync::CancellationToken;

use self::absence::Absences;
use self::session::{PeerSession, Replies};
use super::protocol::{Hello, RelayReply, ReplyFrame, RequestFrame, StreamTime};
use super::wire::Frames;
use crate::broker::BrokerState;
use crate::broker::cluster::Cluster;
use crate::broker::cluster::membership::{MAX_NODES, NodeId};
use crate::engine::Engine;
use crate::shard::Position;
use crate::types::peer::Transport;
use crate::types::planted::Planted;
use crate::types::shard_id::ShardId;
use crate::types::time::millis;

/// How long a peer may wait for this node to begin leading.
const LEADER_TIMEOUT: Duration = Duration::from_secs(1);

/// How long a leader that hands over waits for a peer to read its last replies.
const GOODBYE_TIMEOUT: Duration = Duration::from_millis(500);

/// With background replication, replies wait once a commit has taken this long. That bounds what a failure can lose.
const MAX_BACKGROUND_LAG: Duration = Duration::from_millis(200);

/// How many requests are handled before their replies are queued.
const MAX_BATCH: usize = 64;

/// A shard that this node leads.
pub(crate) struct LeaderHandle {
    pub engine: Arc<Engine>,
    pub ended: CancellationToken,
    /// Cancelled when the shard is to be handed over. Its streams then send their last replies and end.
    handing_over: CancellationToken,
    /// Indexed by node id. Each node has one stream at a time.
    peers: Vec<PeerSlot>,
    absences: Absences,
    next_seniority: AtomicU64,
}

#[derive(Default)]
struct PeerSlot {
    /// Held by the running stream, so that a new one starts only after the old one has cleaned up.
    in_use: Mutex<()>,
    generation: watch::Sender<u64>,
}

impl LeaderHandle {
    pub(crate) fn new(engine: Arc<Engine>, leader_epoch: u64) -> Arc<Self> {
        Arc::new(Self {
            engine,
            ended: CancellationToken::new(),
            handing_over: CancellationToken::new(),
            peers: (0..=MAX_NODES).map(|_| PeerSlot::default()).collect(),
            absences: Absences::default(),
            // A leader commits an entry for every few consumers at least, so it stays below the next one's numbers.
            next_seniority: AtomicU64::new(leader_epoch << 20),
        })
    }

    /// Ends a node's stream. Returns the generation of its next one.
    pub(crate) fn fence(&self, node: NodeId) -> u64 {
        let mut next = 0;
        self.peers[usize::from(node)].generation.send_modify(|generation| {
            *generation += 1;
            next = *generation;
        });
        next
    }

    /// Stops serving, and waits until every node has its replies and all that was done is committed.
    pub(crate) async fn drain(&self) {
        self.engine.with(|shard| shard.replica().stop_serving());
        self.handing_over.cancel();
        let streams_ended = futures_util::future::join_all(self.peers.iter().map(|slot| slot.in_use.lock()));
        let _ = timeout(2 * GOODBYE_TIMEOUT, streams_ended).await;
        for node in 0..=MAX_NODES {
            self.fence(node);
        }
        let _ = self.engine.synced(self.engine.with(|shard| shard.log().dispatch_and_close_frame())).await;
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
    let budget = shared.environment.budget.clone();
    let input = async {
        let mut input = FramedRead::new(input, Frames::<Hello>::default());
        let hello = input.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
        let requests = input.map_decoder(|_| Frames::<RequestFrame>::default()).map(move |frame| match frame {
            Ok((_, request)) if !request.is_well_formed() => Err(io::ErrorKind::InvalidData.into()),
            frame => frame.map(|(header, request)| (header, request.charged(&budget))),
        });
        Ok((hello, requests))
    };
    serve(shared, cluster, shard, peer, (input, FramedWrite::new(output, Frames::<()>::default()))).await
}

pub(super) async fn serve<Requests: Stream<Item = io::Result<RequestFrame>> + Unpin>(
    shared: Arc<BrokerState>,
    cluster: Arc<Cluster>,
    shard: ShardId,
    peer: NodeId,
    (input, mut replies): (
        impl Future<Output = io::Result<(Hello, Requests)>>,
        impl Sink<ReplyFrame, Error = io::Error> + Unpin,
    ),
) -> io::Result<()> {
    let leader = timeout(LEADER_TIMEOUT, cluster.await_leader_handle(shard)).await?;
    let leader = leader.filter(|leader| !leader.handing_over.is_cancelled()).ok_or(io::ErrorKind::NotFound)?;
    let slot = leader.peers.get(usize::from(peer)).ok_or(io::ErrorKind::InvalidInput)?;
    let generation = leader.fence(peer);
    let mut generations = slot.generation.subscribe();
    let run = async {
        replies.send((StreamTime(0), RelayReply::Ready)).await?;
        let (hello, mut requests) = input.await?;
        timeout(LEADER_TIMEOUT, cluster.await_applied(hello.catalog)).await?;
        check_session(&cluster, hello.session)?;
        let _in_use = slot.in_use.lock().await;
        if leader.handing_over.is_cancelled() {
            return Ok(());
        }
        let began = Instant::now();
        let session = PeerSession::open(shared, leader.clone(), peer, hello);
        // The channel is bounded in effect by the peer's unanswered requests and by its clients' windows.
        let (outgoing, queued) = mpsc::unbounded_channel();
        tokio::try_join!(
            read(&cluster, &leader, began, session, &mut requests, outgoing),
            write(&cluster, &leader.engine, began, queued, replies)
        )?;
        // Closing a socket with unread requests would reset it, and the peer could lose the last replies.
        let _ = timeout(GOODBYE_TIMEOUT, async { while let Some(Ok(_)) = requests.next().await {} }).await;
        Ok(())
    };
    tokio::select! {
        biased;
        () = leader.ended.cancelled() => Ok(()),
        _ = generations.wait_for(|&latest| latest != generation) => Ok(()),
        outcome = run => outcome,
    }
}

fn check_session(cluster: &Cluster, session: u64) -> io::Result<()> {
    if cluster.has_ended(session) && !Planted::NoFencing.is_on() {
        return Err(io::Error::other("the node's session has ended"));
    }
    Ok(())
}

fn time_since(began: Instant) -> StreamTime {
    StreamTime(millis(began.elapsed()))
}

/// Returns without an error once the shard is handed over.
async fn read(
    cluster: &Cluster,
    leader: &LeaderHandle,
    began: Instant,
    mut session: PeerSession,
    mut requests: impl Stream<Item = io::Result<RequestFrame>> + Unpin,
    outgoing: mpsc::UnboundedSender<Replies>,
) -> io::Result<()> {
    let mut handing_over = std::pin::pin!(leader.handing_over.cancelled());
    let mut checked_at_catalog = 0;
    loop {
        if let Some(replies) = session.take_replies() {
            let _ = outgoing.send(replies);
        }
        tokio::task::coop::consume_budget().await;
        let is_congested = session.is_congested();
        let mut next = tokio::select! {
            frame = requests.next(), if !is_congested => Some(frame),
            () = session.ready() => None,
            () = &mut handing_over => break,
        };
        let mut handled = 0;
        while let Some(frame) = next {
            let (header, request) = frame.ok_or(io::ErrorKind::UnexpectedEof)??;
            let applied = cluster.await_applied(header.catalog).await;
            if std::mem::replace(&mut checked_at_catalog, applied) != applied {
                check_session(cluster, session.epoch)?;
            }
            let is_late = header.deadline.is_some_and(|deadline| time_since(began) > deadline);
            session.handle(header, request, is_late);
            handled += 1;
            next = if handled < MAX_BATCH && !session.is_congested() { requests.next().now_or_never() } else { None };
        }
    }
    session.end_calls().await;
    let mut last = session.take_replies().unwrap_or_default();
    last.list.push(RelayReply::Goodbye);
    let _ = outgoing.send(last);
    Ok(())
}

async fn write(
    cluster: &Cluster,
    engine: &Engine,
    began: Instant,
    mut queued: mpsc::UnboundedReceiver<Replies>,
    mut output: impl Sink<ReplyFrame, Error = io::Error> + Unpin,
) -> io::Result<()> {
    // The replies that went out before their commit: where the log ended, and when.
    let mut early = VecDeque::<(Position, Instant)>::new();
    while let Some(Replies { list, end_of_log, needs_commit }) = queued.recv().await {
        let mut awaited = Some(end_of_log).filter(|_| engine.is_durable());
        if cluster.replicates_in_background && !needs_commit && awaited.is_some() {
            while early.pop_front_if(|(end, _)| engine.is_synced(*end)).is_some() {}
            awaited = early.iter().take_while(|(_, at)| at.elapsed() > MAX_BACKGROUND_LAG).last().map(|&(end, _)| end);
            early.push_back((end_of_log, Instant::now()));
        }
        if let Some(awaited) = awaited.filter(|&awaited| !engine.is_synced(awaited)) {
            output.flush().await?;
            engine.synced(awaited).await.map_err(io::Error::other)?;
        }
        let time = time_since(began);
        for reply in list {
            output.feed((time, reply)).await?;
        }
        if queued.is_empty() {
            output.flush().await?;
        }
    }
    Ok(())
}
