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

use super::protocol::{self, Heading, Hello, Reply, Request, Stamp};
use super::session::Session;
use crate::adapter::Transport;
use crate::broker::Shared;
use crate::cluster::{Cluster, MAX_NODES, NodeId};
use crate::codec;
use crate::engine::Engine;
use crate::shard::Position;

/// How long a guest may wait for this node to begin serving.
const GRACE: std::time::Duration = std::time::Duration::from_secs(1);

/// Requests that are handled before their replies are put in line.
const BURST: usize = 64;

type Input = FramedRead<ReadHalf<Box<dyn Transport>>, LengthDelimitedCodec>;

/// A shard that this node serves.
pub(crate) struct Hosting {
    pub engine: Arc<Engine>,
    pub ended: CancellationToken,
    /// By node. Each has one stream at a time.
    seats: Vec<Seat>,
}

#[derive(Default)]
struct Seat {
    taken: Mutex<()>,
    claims: watch::Sender<u64>,
}

impl Hosting {
    pub(crate) fn new(engine: Arc<Engine>) -> Arc<Self> {
        let seats = (0..=MAX_NODES).map(|_| Seat::default()).collect();
        Arc::new(Self { engine, ended: CancellationToken::new(), seats })
    }

    /// Ends a node's stream, which returns all that its consumers hold. Returns the number of this claim.
    pub(crate) fn unseat(&self, node: NodeId) -> u64 {
        let mut claim = 0;
        self.seats[usize::from(node)].claims.send_modify(|claims| {
            *claims += 1;
            claim = *claims;
        });
        claim
    }
}

pub(crate) async fn serve(
    shared: Arc<Shared>,
    cluster: Arc<Cluster>,
    shard: u8,
    guest: NodeId,
    transport: Box<dyn Transport>,
) -> io::Result<()> {
    let (input, output) = tokio::io::split(transport);
    let mut input = FramedRead::new(input, protocol::framing());
    let hello: Hello = codec::decode(&input.next().await.ok_or(io::ErrorKind::UnexpectedEof)??)?;
    let hosting = tokio::time::timeout(GRACE, cluster.await_hosting(shard)).await?;
    let hosting = hosting.ok_or(io::ErrorKind::NotFound)?;
    let seat = hosting.seats.get(usize::from(guest)).ok_or(io::ErrorKind::InvalidInput)?;
    let (claim, mut claims) = (hosting.unseat(guest), seat.claims.subscribe());
    let converse = async {
        let _taken = seat.taken.lock().await;
        let session = Session::open(shared, hosting.engine.clone(), guest, hello).await?;
        // What is in it is bounded by the guest's unanswered requests and by its clients' windows.
        let (outgoing, lined_up) = mpsc::unbounded_channel();
        tokio::select! {
            outcome = read(&cluster, session, input, outgoing) => outcome,
            outcome = write(&cluster, &hosting.engine, lined_up, output) => outcome,
        }
    };
    tokio::select! {
        biased;
        () = hosting.ended.cancelled() => Ok(()),
        _ = claims.wait_for(|&latest| latest != claim) => Ok(()),
        outcome = converse => outcome,
    }
}

async fn read(
    cluster: &Cluster,
    mut session: Session,
    mut input: Input,
    outgoing: mpsc::UnboundedSender<(Stamp, Position, Vec<Reply>)>,
) -> io::Result<()> {
    let began = Instant::now();
    loop {
        let is_congested = session.is_congested();
        let mut next = tokio::select! {
            frame = input.next(), if !is_congested => Some(frame),
            () = session.news() => None,
        };
        let mut handled = 0;
        while let Some(frame) = next {
            let (heading, request): (Heading, Request) = codec::decode(&frame.ok_or(io::ErrorKind::UnexpectedEof)??)?;
            cluster.await_applied(heading.catalog).await;
            session.handle(heading.number, request)?;
            handled += 1;
            next = if handled < BURST && !session.is_congested() { input.next().now_or_never() } else { None };
        }
        if let Some((position, replies)) = session.take_replies() {
            let _ = outgoing.send((Stamp(began.elapsed().as_micros() as u64), position, replies));
        }
        tokio::task::coop::consume_budget().await;
    }
}

async fn write(
    cluster: &Cluster,
    engine: &Engine,
    mut lined_up: mpsc::UnboundedReceiver<(Stamp, Position, Vec<Reply>)>,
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
